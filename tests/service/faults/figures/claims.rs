//! How long a subject's next call takes when all its claims expire together.

use futures_util::{StreamExt, stream};

use crate::ledger::vocabulary::*;

const CLAIMS: u64 = 50_000;
const BOUND: Duration = Duration::from_secs(1);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement: make measure-faults"]
async fn the_call_after_a_mass_expiry() {
    let policy = format!("[namespace.default.quota.seats]\nmax = {CLAIMS}\nper = ['account']");
    let owner = Owner::account("acme");
    for store in [Store::Etcd, Store::Embedded] {
        let mut semel = Cluster::start(store, 1, &policy).await;
        let take = |first: u64| {
            let claims = (first..first + 16).map(|seat| claim("seats", &seat.to_string()));
            let call = owner.take(claims.map(|claim| expiring(claim, 3600)));
            let semel = &semel;
            async move { patiently(|| async { semel.ledger().update_claims(call.clone()).await }).await }
        };
        let mut taken = stream::iter((0..CLAIMS).step_by(16)).map(take).buffer_unordered(4);
        while let Some(reply) = taken.next().await {
            assert!(reply.unwrap().applied);
        }
        drop(taken);

        semel.replicas.clear();
        semel.add(semel.serve().clock("+1d")).await;
        let began = Instant::now();
        let reply = semel.ledger().update_claims(owner.take([claim("seats", "new")])).await;
        let took = began.elapsed();
        assert_eq!(usage_of(&reply.unwrap().get_ref().usage, "seats").used, 1);
        println!("\n{store:?}: the call after {CLAIMS} claims expired took {took:.2?}");
        assert!(took <= BOUND);
    }
}
