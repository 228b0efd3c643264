use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use proptest::{collection::vec, option, prelude::*, sample::Index};

use super::{DAY, Ledger, START, seeded};
use crate::{
    ledger::{
        ClaimsListing, ClearStranded, Commit, Keyring, Millis, Reap, Release, Reserve, Try,
        UpdateClaims, keys::Subject, proto_time,
    },
    proto::{self, Claim},
    store::Read,
};

const MAX: usize = 4;

fn quota(max: usize) -> Ledger {
    Ledger::new(&format!("[namespace.default.quota.seats]\nmax={max}"))
}

fn claim(resource: u32, expiry: Option<Millis>) -> Claim {
    let expire_time = expiry.map(proto_time);
    Claim { quota: "seats".into(), resource: resource.to_string(), expire_time }
}

impl Ledger {
    fn update(&mut self, take: Vec<Claim>, give_back: Vec<Claim>) -> bool {
        let request = proto::UpdateClaimsRequest { take, give_back, ..Default::default() };
        self.decide(UpdateClaims::new(&self.namespaces, request).unwrap()).unwrap().applied
    }

    /// The token of a new key, unless the quota refuses it.
    fn reserve(&mut self, claims: Vec<Claim>) -> Option<String> {
        let value = self.revision.to_string();
        let key = Some(proto::Key { scope: "acme".into(), value, ..Default::default() });
        let request = proto::ReserveRequest { key, claims, ..Default::default() };
        let nonce = i128::from(self.revision).to_be_bytes();
        let reserve =
            Arc::new(Reserve::new(&self.namespaces, request, nonce, Bytes::new()).unwrap());
        let first_try = Try { reserve, waited: Duration::ZERO, patient: false, may_acquire: true };
        Some(self.decide(first_try).unwrap().answer.reservation?.token)
    }

    /// Both ways of saying that a request created nothing.
    fn fail(&mut self, token: String, by_commit: bool) {
        if by_commit {
            let request =
                proto::CommitRequest { token, give_back_claims: true, ..Default::default() };
            self.decide(Commit::new(&self.namespaces, request).unwrap()).unwrap();
        } else {
            let request = proto::ReleaseRequest {
                token,
                no_effect: true,
                reason: String::new(),
                ..Default::default()
            };
            self.decide(Release::new(&request).unwrap()).unwrap();
        }
    }

    /// What the counter says, and the resources whose claims are stored and live.
    fn holdings(&mut self) -> (usize, BTreeSet<u32>) {
        let request = proto::ListClaimsRequest { quota: "seats".into(), ..Default::default() };
        let listing = ClaimsListing::new(&self.namespaces, &request).unwrap();
        let used = self.decide(listing.clone()).unwrap().0.used;
        let stored = self.read(Read::prefix(listing.prefix(), usize::MAX));
        let live = |entry| listing.claim(&Keyring::default(), entry, self.now).unwrap();
        let resources = stored.iter().filter_map(live).map(|claim| claim.resource.parse().unwrap());
        (used as usize, resources.collect())
    }

    fn take_many(&mut self, count: u32, expiry: Millis) {
        for resource in 0..count {
            assert!(self.update(vec![claim(resource, Some(expiry))], vec![]));
        }
    }
}

#[test]
fn a_claim_costs_the_same_with_10_000_held_as_with_10() {
    let costs = [10, 10_000].map(|held| {
        let mut ledger = quota(20_000);
        ledger.take_many(held, START + DAY);
        assert!(ledger.update(vec![claim(held, Some(START + DAY))], vec![claim(0, None)]));
        ledger.keys_touched
    });
    assert_eq!(costs[0], costs[1]);
}

#[test]
fn more_claims_than_fit_one_step_expire_at_once_and_leave_nothing() {
    let mut ledger = quota(500);
    ledger.take_many(500, START + DAY);
    ledger.now = START + DAY - 1;
    assert!(!ledger.update(vec![claim(500, None)], vec![]));
    ledger.now = START + DAY;
    assert_eq!(ledger.holdings(), (0, BTreeSet::new()));
    assert_eq!(ledger.entries.len(), 1, "only the counter is left");
}

#[test]
fn thousands_of_claims_stop_counting_in_a_few_steps_and_are_deleted_later() {
    let mut ledger = quota(3002);
    ledger.take_many(3000, START + DAY);
    let later = vec![claim(5000, Some(START + 2 * DAY)), claim(5001, None)];
    assert!(ledger.update(later, vec![]));

    ledger.now = START + DAY;
    let before = ledger.revision;
    assert_eq!(ledger.holdings(), (2, [5000, 5001].into()));
    assert!(ledger.revision - before <= 3, "it took {} steps", ledger.revision - before);

    // A claim that has expired and is still stored counts as new, and gives nothing back.
    assert!(ledger.update(vec![claim(7, Some(START + 3 * DAY))], vec![claim(8, None)]));
    assert_eq!(ledger.holdings(), (3, [7, 5000, 5001].into()));
    ledger.now = START + 2 * DAY;
    assert_eq!(ledger.holdings(), (2, [7, 5001].into()));

    let reap = Reap(Subject::of("default", "seats", []));
    while ledger.decide(reap).unwrap() {
        assert_eq!(ledger.holdings().0, 2);
    }
    assert_eq!(ledger.entries.len(), 4, "the counter, two claims and one expiry are left");
    ledger.now = START + 3 * DAY;
    assert_eq!(ledger.holdings(), (1, [5001].into()));
}

#[derive(Clone, Debug)]
enum Action {
    /// Each resource, and how long its claim lasts.
    Reserve(BTreeMap<u32, Option<Millis>>),
    Update(BTreeMap<u32, Option<Millis>>, BTreeSet<u32>),
    Fail(Index, bool),
    Wait(Millis),
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let take = || prop::collection::btree_map(0..7u32, option::of(1..50u64), 0..3);
    let give_back = prop::collection::btree_set(0..7u32, 0..3);
    let action = prop_oneof![
        take().prop_map(Action::Reserve),
        (take(), give_back).prop_map(|(take, give_back)| Action::Update(take, give_back)),
        any::<(Index, bool)>().prop_map(|(which, by_commit)| Action::Fail(which, by_commit)),
        (0..20u64).prop_map(Action::Wait),
    ];
    vec(action, 1..60)
}

#[derive(Clone)]
struct Held {
    until: Millis,
    /// The token of the request that took it, while no other call has.
    taken_only_by: Option<String>,
}

/// Does the action on the ledger, and what the contract says of it on `held`.
fn act(
    ledger: &mut Ledger,
    held: &mut BTreeMap<u32, Held>,
    open: &mut Vec<String>,
    action: Action,
) {
    let now = ledger.now;
    let claims = |take: &BTreeMap<u32, Option<Millis>>| {
        take.iter().map(|(resource, life)| claim(*resource, life.map(|life| now + life))).collect()
    };
    let end = |life: Option<Millis>| life.map_or(Millis::MAX, |life| now + life);
    let mut after = held.clone();
    let applied = match action {
        Action::Reserve(take) => {
            let token = ledger.reserve(claims(&take));
            for (resource, life) in take {
                let until = held.get(&resource).map_or(0, |held| held.until).max(end(life));
                let taken_only_by = token.clone().filter(|_| !held.contains_key(&resource));
                after.insert(resource, Held { until, taken_only_by });
            }
            open.extend(token.clone());
            token.is_some()
        }
        Action::Update(take, give_back) => {
            after.retain(|resource, _| !give_back.contains(resource));
            for (resource, life) in &take {
                after.insert(*resource, Held { until: end(*life), taken_only_by: None });
            }
            ledger.update(claims(&take), give_back.iter().map(|it| claim(*it, None)).collect())
        }
        Action::Fail(_, _) if open.is_empty() => true,
        Action::Fail(which, by_commit) => {
            let token = open.swap_remove(which.index(open.len()));
            after.retain(|_, held| held.taken_only_by.as_ref() != Some(&token));
            ledger.fail(token, by_commit);
            true
        }
        Action::Wait(millis) => {
            ledger.now += millis;
            after.retain(|_, held| held.until > ledger.now);
            true
        }
    };
    assert_eq!(applied, after.len() <= MAX);
    if applied {
        *held = after;
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_counter_equals_the_live_claims_and_a_failure_gives_back_only_its_own(
        actions in actions(),
    ) {
        let (mut ledger, mut held, mut open) = (quota(MAX), BTreeMap::new(), Vec::new());
        for action in actions {
            act(&mut ledger, &mut held, &mut open, action);
            prop_assert_eq!(ledger.holdings(), (held.len(), held.keys().copied().collect()));
        }
    }
}

#[test]
fn clearing_stranded_claims_can_stop_after_any_step_and_leaves_only_the_counter() {
    const POLICY: &str = "namespace.default.quota.seats.max = 9999";
    let mut ledger = Ledger::new(POLICY);
    for resource in 0..700 {
        let expiry = [Some(START + 1), Some(START + DAY), None][resource as usize % 3];
        assert!(ledger.update(vec![claim(resource, expiry)], Vec::new()));
    }
    ledger.now += 2;
    let subject = Subject::of("default", "seats", []);
    let (quota, subject_id) = ("seats".into(), hex::encode(subject.0));
    let request = proto::ClearStrandedClaimsRequest { quota, subject_id, ..Default::default() };
    let listing = proto::ListClaimsRequest { quota: "seats".into(), ..Default::default() };
    loop {
        ledger.set_policy(POLICY);
        let listing = ClaimsListing::new(&ledger.namespaces, &listing).unwrap();
        let used = ledger.decide(listing.clone()).unwrap().0.used;
        let stored = ledger.read(Read::prefix(subject.claims(), 9999));
        let live = stored.iter().map(|it| listing.claim(&Keyring::default(), it, ledger.now));
        assert_eq!(used, live.filter_map(Result::unwrap).count() as u64);

        ledger.set_policy("[namespace.default]");
        let step =
            ledger.decide(ClearStranded::new(&ledger.namespaces, &request).unwrap()).unwrap();
        assert!(step.cleared > 0 && step.cleared + step.remaining == stored.len() as u64);
        if step.remaining == 0 {
            break;
        }
    }
    let left: Vec<_> = ledger.entries.values().map(|it| (&it.key, it.lease.is_some())).collect();
    assert_eq!(left, [(&subject.counter(), true)]);
}
