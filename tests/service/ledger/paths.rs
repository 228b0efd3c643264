//! Paths that are spelled differently and reach one handler.

use super::vocabulary::*;

on_every_store!(
    a_used_key_does_not_run_again_on_a_respelled_path,
    records_made_under_exact_paths_stay_in_force,
    a_new_alias_never_gives_a_key_two_holders,
    a_takeover_fences_the_attempts_of_all_the_records_that_an_alias_joined,
);

const RESPELLED: [&str; 7] = [
    "/payments/",
    "/PAYMENTS",
    "//payments",
    "/p%61yments",
    "/payments;v=1",
    "/payments.json",
    "/a/../payments",
];

fn on(key: &str, path: &str) -> ReserveRequest {
    request(key).route(&format!("POST {path}"))
}

async fn a_used_key_does_not_run_again_on_a_respelled_path(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let id = semel.complete(&request("done"), response("paid")).await.record_id;
    semel.abandon(&request("lost")).await;
    for path in RESPELLED {
        for call in [on("done", path), on("lost", path).resuming()] {
            let reply = semel.reserve(&call).await;
            assert_eq!(reply.outcome(), Conflict, "{path}");
            assert_eq!(reply.refusal.unwrap().differs, ["endpoint"]);
        }
        assert_eq!(semel.get(&on("done", path)).await.unwrap().id, id);
        // This is what a client does after a redirect to the right spelling.
        semel.release(&semel.acquire(&on(path, path)).await.token, true).await.unwrap();
        semel.acquire(&request(path)).await;
    }
    for path in ["/payments/1", "/payments2", "/payments.cancel"] {
        semel.acquire(&on("done", path)).await;
    }
}

async fn records_made_under_exact_paths_stay_in_force(store: Store) {
    let semel = Cluster::start(store, 1, "namespace.default.paths = 'exact'").await;
    for path in RESPELLED {
        semel.complete(&on("k", path), response(path)).await;
    }
    change_policy(&semel, PLAIN).await;
    for path in RESPELLED {
        assert_eq!(replayed(&semel.reserve(&on("k", path)).await), path);
    }
    assert_eq!(semel.outcome(&request("k")).await, Conflict);
}

#[tokio::test]
async fn a_respelled_path_meets_the_limits_and_ceilings_and_is_not_exempt() {
    let policy = "[namespace.default]
        exempt = ['POST /payments']
        limit.none = { max = 0, window = '1h', routes = ['PUT /payments'] }
        ceiling.most = { routes = ['PATCH /payments'], attribute = 'amount', max = '1' }";
    let semel = Cluster::start(Store::Embedded, 1, policy).await;
    assert_eq!(semel.outcome(&request("")).await, Exempt);
    for path in RESPELLED {
        assert_eq!(refused(&semel.reserve(&on("", path)).await).2, "idempotency_key_required");
        assert_eq!(semel.outcome(&request("k").route(&format!("PUT {path}"))).await, RateLimited);
        let call = AdmitRequest { method: "PUT".into(), path: path.into(), ..admit() };
        assert!(!semel.admit(&call).await.admitted, "{path}");
        let call = request("k").route(&format!("PATCH {path}")).attribute("amount", "2");
        assert_eq!(refused(&semel.reserve(&call).await).2, "ceiling_exceeded");
    }
}

async fn a_new_alias_never_gives_a_key_two_holders(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let mut abandoned = Vec::new();
    let cases = [("1", "/a", "/b", "{}"), ("2", "/b", "/a", "{}"), ("3", "/a", "/b", "[]")];
    for (key, lost, held, held_body) in cases {
        abandoned.push(semel.abandon(&on(key, lost)).await);
        semel.acquire(&on(key, held).json(held_body)).await;
    }
    for setting in ["aliases = { '/a' = '/b' }", "key.per = 'scope'"] {
        change_policy(&semel, &format!("{PLAIN}\n{setting}")).await;
        for ((key, lost, ..), reservation) in cases.iter().zip(&abandoned) {
            for call in [on(key, lost), on(key, lost).resuming()] {
                assert_eq!(semel.outcome(&call).await, InProgress, "{setting}: {key}");
            }
            let call = ResolveRequest {
                record_id: reservation.record_id.clone(),
                attempt: 1,
                verdict: Some(resolve_request::Verdict::TakeOver(true)),
            };
            let taken = patiently(|| async { semel.admin().resolve(call.clone()).await }).await;
            assert_eq!(reason(&taken.unwrap_err()), ErrorReason::WrongState);
        }
    }
}

async fn a_takeover_fences_the_attempts_of_all_the_records_that_an_alias_joined(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let calls = ["/a", "/b"].map(|path| on("k", path).hold_seconds(1).attempt_id(path));
    let slow = join_all(calls.iter().map(|call| semel.acquire(call))).await;
    join_all(calls.iter().map(|call| semel.lapse(call))).await;

    change_policy(&semel, &format!("{PLAIN}\naliases = {{ '/a' = '/b' }}")).await;
    assert_eq!(semel.acquire(&on("k", "/a").resuming()).await.attempt, 2);
    for (reservation, resend) in slow.iter().zip(&calls) {
        let extended = semel.extend(extension(&reservation.token, 60)).await;
        assert_fails(extended, ErrorReason::ReservationLost);
        assert_eq!(semel.outcome(resend).await, InProgress);
    }
}
