//! Going back to the release once its replicas are gone and newer settings have been used.

use super::release;
use crate::{
    faults::formats::{OPENED, WRITTEN, metered},
    ledger::vocabulary::*,
    operations::fixtures::{Files, Run},
};

/// The name that `docs/upgrading.md` lists, and a use of it.
const NEW_SETTINGS: [(&str, &str); 10] = [
    ("paths", "paths = 'exact'"),
    ("fingerprint_ignores", "fingerprint_ignores = ['/sent']"),
    ("type", "errors = { format = 'problem', type = 'urn:problems' }"),
    ("retry_header", "errors.retry_header = 'X-Should-Retry'"),
    ("max_for", "quota.a = { max = 1, per = ['account'], max_for.tier.gold = 2 }"),
    ("period", "limit.a = { max = 1, period = 'day' }"),
    ("time_zone", "limit.a = { max = 1, period = 'day', time_zone = 'Asia/Tokyo' }"),
    ("billing_day", "limit.a = { max = 1, period = 'month', billing_day = 'renews' }"),
    ("cost", "limit.a = { max = 1, window = '1m', cost = 'tokens' }"),
    ("algorithm = \"concurrent\"", "limit.a = { max = 1, algorithm = 'concurrent' }"),
];

#[tokio::test]
#[ignore = "needs the release: make test-upgrade"]
async fn the_release_refuses_each_setting_that_closes_the_way_back() {
    let files = Files::new();
    for (name, setting) in NEW_SETTINGS {
        assert!(include_str!("../../../docs/upgrading.md").contains(&format!("`{name}`")));
        let policy = files.write("policy.toml", format!("[namespace.default]\n{setting}"));
        let check = Launch::new("check").arg(policy);
        Run::of(check.clone()).await.text();
        assert_eq!(Run::of(release(check)).await.code, 1, "{setting}");
    }
}

#[tokio::test]
#[ignore = "needs the release: make test-upgrade"]
async fn without_those_settings_the_release_knows_every_key() {
    for store in [Store::Etcd, Store::Embedded] {
        let mut semel = Cluster::on(store, &[metered::POLICY, metered::REMOVED].concat());
        semel.add(semel.serve().clock(WRITTEN)).await;
        let tokens = metered::write(&semel, "scope").await;
        semel.replicas.clear();

        let limits = ["month", "sliding", "running"]
            .map(|name| format!("limit.{name} = {{ max = 1000, window = '24h' }}"));
        semel.write_policy(&format!("[namespace.metered]\n{}", limits.join("\n")));
        semel.add(release(semel.serve()).clock(OPENED)).await;
        metered::check_on_the_first_release(&semel, "scope", &tokens).await;
    }
}
