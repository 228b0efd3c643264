/*
 * One idempotency key, its rate limit and its receipt, for the model checker Spin.
 * docs/internals/model.md maps each part to the code, and scripts/model runs it.
 *
 * Any process may stop for ever between two lines, which stands for a crash.
 */

/* The only defect that is planted, if any. scripts/model tries each of these. */
mtype:Defect = {
    NONE,
    UNGUARDED_WRITE, UNGUARDED_MARKER, NO_TOMBSTONE, TAKEOVER_WHILE_HELD, STALE_TOKEN,
    FREES_AFTER_TAKEOVER, SETTLES_AGAIN, RECEIPT_NOT_UNIQUE, FREES_WITHOUT_BAR
};
#define planted(defect) (DEFECT == defect)

#define ATTEMPTS 2
#define ESTIMATE 2
#define TRUE_COST 3

/* ---- The store ---- */

mtype:Stage = { ABSENT, BEGUN, RELEASED, COMMITTED, FREED };

/* `nonce` is the attempt that may end the record, and `serial` is the attempt that created it. */
typedef Record { mtype:Stage stage = ABSENT; byte nonce; byte serial; byte attempt; byte lease }
Record record;
byte revision; /* Of the record. It is 0 while the record is absent. */
byte last_revision;
byte used;     /* The limit's counter. */

/* Each attempt has two leases: one for its Reserve, and one for its Extend. */
bool marker[2 * ATTEMPTS];
#define is_held (record.stage == BEGUN && marker[record.lease])

/* A step that was sent. The store may apply it at any later time, any number of times, or never. */
typedef Step { bool is_sent; byte guard; Record next; byte charge }
#define RESERVE(a) (4 * a)
#define EXTEND(a) (4 * a + 1)
#define END(a, try) (4 * a + 2 + try)
#define RESOLVE (4 * ATTEMPTS)
Step steps[RESOLVE + 1];

/* ---- The caller's database ---- */

bool has_receipt;
byte receipt_serial;
byte bar[ATTEMPTS]; /* For each serial, the highest attempt that may not write a receipt. */

/* ---- What the checks remember. The protocol never reads these. ---- */

byte payments;
bool has_begun[ATTEMPTS];
byte owed;

inline copy(to, from) {
    to.stage = from.stage; to.nonce = from.nonce; to.serial = from.serial;
    to.attempt = from.attempt; to.lease = from.lease
}

/* Sends a step that is guarded by the record as it is now. The caller then fills in the rest. */
inline send(slot, new_stage, amount) {
    steps[slot].is_sent = true; steps[slot].guard = revision; steps[slot].charge = amount;
    copy(steps[slot].next, record); steps[slot].next.stage = new_stage
}

#define step steps[slot]
#define guards_hold ( \
    (step.guard == revision || (planted(UNGUARDED_WRITE) && slot % 4 > 1)) && \
    (step.next.stage != BEGUN || marker[step.next.lease] || planted(UNGUARDED_MARKER)))

inline check_write() {
    /* A committed response never changes. */
    assert(record.stage != COMMITTED);
    if
    :: step.next.stage == BEGUN && slot == RESERVE(step.next.nonce) ->
        assert(!is_held);                    /* A key has one holder at a time. */
        assert(!has_begun[step.next.nonce]); /* An attempt that has ended never comes back. */
        has_begun[step.next.nonce] = true;
        owed = owed + ESTIMATE
    :: else ->
        /* Only the latest attempt changes its record. */
        assert(slot == RESOLVE || slot / 4 == record.nonce);
        owed = owed + (record.stage == BEGUN && slot != RESOLVE && step.next.stage != BEGUN
                       -> TRUE_COST - ESTIMATE : 0)
    fi
}

active [RESOLVE + 1] proctype Store() {
    byte slot = _pid;
    do
    :: d_step {
        step.is_sent && guards_hold ->
        check_write();
        copy(record, step.next);
        last_revision++; revision = last_revision;
        used = used + step.charge;
        assert(used == owed); /* Each attempt is charged once, and settled once. */
        if
        :: record.stage == FREED && planted(NO_TOMBSTONE) -> record.stage = ABSENT; revision = 0
        :: else
        fi
    }
    od
}

/* A tombstone lasts for longer than any hold, so it outlives the markers that existed before it. */
active proctype TombstoneExpiry() {
    byte lease;
    do
    :: atomic {
        record.stage == FREED ->
        for (lease : 0 .. 2 * ATTEMPTS - 1) { marker[lease] = false }
        record.stage = ABSENT; revision = 0
    }
    od
}

proctype Lease(byte lease) {
    marker[lease] = false
}

/* ---- The callers ---- */

#define is_own (record.nonce == a || planted(STALE_TOKEN))

inline hold(slot, new_lease) {
    marker[new_lease] = true; run Lease(new_lease); steps[slot].next.lease = new_lease
}

/* Commit or Release. A caller that gets no answer sends the call again, so it is decided twice. */
inline end_attempt(new_stage) {
    for (try : 0 .. 1) {
        atomic {
            if
            :: is_own && (record.stage == BEGUN || (record.stage == RELEASED && planted(SETTLES_AGAIN))) ->
                send(END(a, try), new_stage, TRUE_COST - ESTIMATE)
            :: else
            fi
        }
    }
}

proctype Attempt(byte a) {
    byte serial, attempt, try;
    bool is_done;

    /* Reserve. Callers set `resume` only if they write receipts. */
    atomic {
        if
        :: record.stage == ABSENT || record.stage == FREED -> serial = a; attempt = 1
        :: RECEIPTS && (record.stage == BEGUN || record.stage == RELEASED) &&
           (!is_held || planted(TAKEOVER_WHILE_HELD)) ->
            serial = record.serial; attempt = record.attempt + 1
        fi;
        send(RESERVE(a), BEGUN, ESTIMATE);
        steps[RESERVE(a)].next.nonce = a;
        steps[RESERVE(a)].next.serial = serial;
        steps[RESERVE(a)].next.attempt = attempt;
        hold(RESERVE(a), 2 * a)
    }
    /* The answer is ACQUIRED. It can arrive at any later time, even after a takeover. */
    record.stage == BEGUN && record.nonce == a;

    if
    :: atomic {
        is_own && record.stage == BEGUN -> send(EXTEND(a), BEGUN, 0); hold(EXTEND(a), 2 * a + 1)
    }
    :: skip
    fi;

    if
    :: /* The work fails before it has any effect, and the caller says so. */
        end_attempt((attempt == 1 || planted(FREES_AFTER_TAKEOVER) -> FREED : RELEASED))
    :: is_done = RECEIPTS && has_receipt;
        atomic {
            /* The work's transaction. */
            if
            :: is_done || (RECEIPTS && has_receipt && !planted(RECEIPT_NOT_UNIQUE)) -> skip
            :: else ->
                bar[serial] < attempt;
                has_receipt = RECEIPTS; receipt_serial = serial;
                payments++;
                assert(payments == 1) /* Never twice. */
            fi
        }
        if
        :: end_attempt(COMMITTED)
        :: end_attempt(RELEASED)
        fi
    fi
}

/* Frees an abandoned record that has no receipt, or commits the receipt that it has. */
proctype Reconciler() {
    byte serial, attempt;
    mtype:Stage verdict;
    atomic {
        (record.stage == BEGUN && !is_held) || record.stage == RELEASED ->
        serial = record.serial; attempt = record.attempt
    }
    atomic {
        if
        :: has_receipt -> verdict = COMMITTED
        :: else -> bar[serial] = (planted(FREES_WITHOUT_BAR) -> 0 : attempt); verdict = FREED
        fi
    }
    atomic {
        ((record.stage == BEGUN && !is_held) || record.stage == RELEASED) &&
        record.serial == serial && record.attempt == attempt ->
        send(RESOLVE, verdict, 0)
    }
}

/* A key is free only if its record's work has not happened. Freeing gives its claims back. */
active proctype FreedWorkNeverHappens() {
    atomic { record.stage == FREED && has_receipt && receipt_serial == record.serial -> assert(false) }
}

init {
    byte a;
    atomic {
        for (a : 0 .. ATTEMPTS - 1) { run Attempt(a) }
        if
        :: RECEIPTS -> run Reconciler()
        :: else
        fi
    }
}
