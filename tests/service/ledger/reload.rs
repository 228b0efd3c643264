//! Changing the policy of a running service.

use std::{fs, os::unix::fs::symlink};

use tempfile::TempDir;

use super::vocabulary::*;

on_every_store!(
    a_new_max_keeps_the_counts,
    a_new_window_starts_from_zero_and_says_so,
    a_bad_file_is_logged_and_the_old_policy_stays,
    a_new_alias_never_makes_a_committed_key_run_again,
    a_new_key_per_never_makes_a_committed_key_run_again,
    a_record_is_compared_under_the_fingerprint_that_made_it,
);

async fn a_new_max_keeps_the_counts(store: Store) {
    let policy = |max| {
        format!(
            "[namespace.default]
             limit.sliding = {{ max = {max}, window = '30d' }}
             limit.bucket = {{ max = {max}, window = '30d', algorithm = 'bucket' }}
             quota.projects = {{ max = {max}, per = ['account'] }}"
        )
    };
    let semel = Cluster::start(store, 2, &policy(3)).await;
    let acme = Owner::account("acme");
    let creation = |key| acme.request(key).claiming(claim("projects", key));
    for key in ["a", "b", "c"] {
        semel.acquire(&creation(key)).await;
    }

    for (max, remaining) in [(10, 7), (2, 0)] {
        change_policy(&semel, &policy(max)).await;
        let other = semel.replica(1);
        let quota = other.list_claims(acme.listing("projects")).await.unwrap().usage.unwrap();
        for usage in [other.usage("sliding").await, other.usage("bucket").await, quota] {
            assert_eq!((usage.max, usage.used, usage.remaining), (max, 3, remaining), "{usage:?}");
        }
    }
    assert_eq!(semel.outcome(&creation("d")).await, RateLimited);
}

async fn a_new_window_starts_from_zero_and_says_so(store: Store) {
    let policy = |window| {
        format!(
            "[namespace.default]
             limit.reshaped = {{ max = 9, window = '{window}' }}
             limit.untouched = {{ max = 9, window = '1h' }}"
        )
    };
    let semel = Cluster::start(store, 1, &policy("1h")).await;
    assert_eq!(semel.admitted_of(2, &admit()).await, 2);

    change_policy(&semel, &policy("2h")).await;
    assert_eq!(semel.usage("reshaped").await.used, 0);
    assert_eq!(semel.usage("untouched").await.used, 2);
    semel.process.prints("reshaped").await;
    assert!(!semel.process.output().contains("untouched"));
}

async fn a_bad_file_is_logged_and_the_old_policy_stays(store: Store) {
    let semel = Cluster::start(store, 1, "namespace.default.key.min = 3").await;
    semel.write_policy("[namespace.default]\nretension = '1h'");
    semel.process.prints("retension").await;
    assert_eq!(semel.outcome(&request("k")).await, Invalid);
    assert_eq!(semel.ops_get("/readyz").await.unwrap().0, 200);

    change_policy(&semel, PLAIN).await;
    semel.acquire(&request("k")).await;
}

async fn a_new_alias_never_makes_a_committed_key_run_again(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let on = |key, path| request(key).route(&format!("POST {path}/1"));
    let other = semel.replica(1);
    for (key, path) in [("a", "/old"), ("b", "/new"), ("both", "/old"), ("both", "/new")] {
        semel.complete(&on(key, path), response(path)).await;
    }
    let held = semel.acquire(&on("held", "/old")).await;

    change_policy(&semel, "namespace.default.aliases = { '/old' = '/new' }").await;
    for path in ["/old", "/new"] {
        assert_eq!(replayed(&other.reserve(&on("a", path)).await), "/old");
        assert_eq!(replayed(&other.reserve(&on("b", path)).await), "/new");
        assert_eq!(other.outcome(&on("both", path)).await, Replayed);
        assert_eq!(other.outcome(&on("held", path)).await, InProgress);
    }
    other.commit(&held.token, response("/old")).await.unwrap();
    semel.complete(&on("aliased", "/old"), response("/old")).await;

    change_policy(&semel, PLAIN).await;
    for key in ["a", "held", "aliased"] {
        assert_eq!(replayed(&other.reserve(&on(key, "/old")).await), "/old", "without the alias");
    }
}

async fn a_new_key_per_never_makes_a_committed_key_run_again(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let other = semel.replica(1);
    let refund = request("k").route("POST /refunds");
    semel.complete(&request("k"), response("paid")).await;
    semel.complete(&refund, response("refunded")).await;

    change_policy(&semel, "namespace.default.key.per = 'scope'").await;
    assert_eq!(replayed(&other.reserve(&request("k")).await), "paid");
    assert_eq!(replayed(&other.reserve(&refund).await), "refunded");
    assert_eq!(other.outcome(&request("k").route("POST /payouts")).await, Conflict);
    semel.complete(&request("per scope"), response("paid")).await;

    change_policy(&semel, PLAIN).await;
    assert_eq!(replayed(&other.reserve(&request("per scope")).await), "paid");
}

async fn a_record_is_compared_under_the_fingerprint_that_made_it(store: Store) {
    let policy = |mode| format!("namespace.default.fingerprint = '{mode}'");
    let semel = Cluster::start(store, 1, &policy("content")).await;
    // What the same bytes, the same content and other content get, under each mode.
    let modes = [
        ("content", [Replayed, Replayed, Conflict]),
        ("bytes", [Replayed, Conflict, Conflict]),
        ("none", [Replayed, Replayed, Replayed]),
    ];
    for made in 0..=modes.len() {
        let today = modes[made % modes.len()].0;
        if made > 0 {
            change_policy(&semel, &policy(today)).await;
        }
        for (mode, expected) in &modes[..made] {
            for (body, expected) in ["[1]", "[ 1 ]", "[2]"].into_iter().zip(expected) {
                let outcome = semel.outcome(&request(mode).json(body)).await;
                assert_eq!(outcome, *expected, "{body}, made under {mode}, asked under {today}");
            }
        }
        if made < modes.len() {
            semel.complete(&request(today).json("[1]"), response("paid")).await;
        }
    }
}

#[tokio::test]
async fn a_config_maps_swapped_link_is_followed_each_time() {
    let volume = TempDir::new().unwrap();
    let path = |name: &str| volume.path().join(name);
    // As the kubelet does: write a new folder, swap `..data` to it, and remove the old one.
    let publish = |version: &str| {
        let old = fs::read_link(path("..data"));
        fs::create_dir(path(version)).unwrap();
        fs::write(path(version).join("policy.toml"), format!("[namespace.{version}]")).unwrap();
        symlink(version, path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
        if let Ok(old) = old {
            fs::remove_dir_all(volume.path().join(old)).unwrap();
        }
    };
    publish("v1");
    symlink("..data/policy.toml", path("policy.toml")).unwrap();
    let serve = Launch::new("serve").flag("--policy", path("policy.toml"));
    let semel = Replica::start(serve.flag("--data-dir", path("store"))).await;

    for version in ["v2", "v3"] {
        publish(version);
        learns_namespace(&semel, version).await;
    }
    let retired = request("k").namespace("v1");
    assert_fails(semel.try_reserve(&retired).await, ErrorReason::UnknownNamespace);
}
