use std::time::Duration;

use super::{is_exempt, namespace, policy};
use crate::policy::{Algorithm, Counts, ErrorFormat, FingerprintMode, KeyPer, Policy, Wording};

#[test]
fn every_namespace_setting_can_be_changed() {
    let changed = namespace(
        r#"retention = "400d"
        abandoned_retention = "1s"
        hold = "1h"
        wait = "1500ms"
        resume = true
        fingerprint = "bytes"
        require_json = true
        max_response_bytes = 0x400
        exempt = []
        replay_header = "X-Replay"
        key = { required = false, min = 36, max = 36, per = "scope" }
        errors.format = "problem""#,
    );
    assert_eq!(changed.retention.as_secs(), 400 * 86_400);
    assert_eq!(changed.abandoned_retention.as_secs(), 1);
    assert_eq!((changed.hold.as_secs(), changed.wait.as_millis()), (3_600, 1_500));
    assert!(changed.resume && changed.require_json && !changed.key.required);
    assert_eq!((changed.fingerprint, changed.max_response_bytes), (FingerprintMode::Bytes, 1024));
    assert!(!is_exempt(&changed, "GET", "/"));
    assert_eq!(changed.replay_header, "X-Replay");
    assert_eq!((changed.key.per, changed.errors.format), (KeyPer::Scope, ErrorFormat::Problem));
    assert!(changed.errors.key_invalid.message.contains("exactly 36 bytes"));
}

#[test]
fn a_partial_error_keeps_the_other_defaults() {
    let mut expected = namespace("").errors.clone();
    expected.conflict.status = 422;
    expected.not_json.message = "JSON only.".to_owned();
    let changed = namespace("errors.conflict.status = 422\nerrors.not_json.message = 'JSON only.'");
    assert_eq!(changed.errors, expected);
}

#[test]
fn rules_have_defaults() {
    let namespace = namespace(
        r#"limit.l = { max = 0, window = "1s" }
        quota.q = { max = 0 }
        ceiling.c = { routes = ["* *"], attribute = "amount", max = "9.50" }"#,
    );
    let (limit, quota, ceiling) =
        (&namespace.limits[0], &namespace.quotas[0], &namespace.ceilings[0]);
    assert_eq!((limit.algorithm, limit.counts), (Algorithm::Sliding, Counts::Accepted));
    assert_eq!((limit.shadow, limit.retry_after), (false, None));
    assert_eq!(limit.per, ["scope"]);
    assert!(quota.per.is_empty() && ceiling.when.is_empty());
    let summary = |wording: &Wording| format!("{} {}", wording.status, wording.code);
    assert_eq!(
        [&limit.wording, &quota.wording, &ceiling.wording].map(summary),
        ["429 rate_limited", "400 quota_exceeded", "400 ceiling_exceeded"]
    );
    assert_eq!(ceiling.wording.message, "Send amount as a decimal number of at most 9.50.");
}

#[test]
fn every_limit_setting_can_be_changed() {
    let namespace = namespace(
        r#"[namespace.n.limit.l]
        max = 1_000_000
        window = "1h 30m"
        algorithm = "bucket"
        burst = 5
        per = ["scope", "ip"]
        counts = "all"
        shadow = true
        retry_after = "2m"
        status = 503
        code = "slow_down"
        message = "Slow down.""#,
    );
    let limit = &namespace.limits[0];
    assert_eq!((limit.max, limit.window.as_secs()), (1_000_000, 5_400));
    assert_eq!(limit.algorithm, Algorithm::Bucket { burst: Some(5) });
    assert_eq!(limit.per, ["ip", "scope"]);
    assert_eq!((limit.counts, limit.shadow), (Counts::All, true));
    assert_eq!(limit.retry_after, Some(Duration::from_secs(120)));
    assert_eq!(limit.wording, Wording::new(503, "slow_down", "Slow down."));
}

#[test]
fn only_a_change_to_what_is_counted_restarts_a_rule() {
    let text = r#"limit.l = { max = 5, window = "1m", per = ["a", "b"], algorithm = "bucket" }
        quota.q = { max = 7, per = ["c"] }"#;
    let old = policy(text);
    for (from, to, restarted) in [
        ("max = 5", "max = 50, burst = 9, shadow = true, routes = ['GET *']", &[][..]),
        ("max = 7", "max = 70, code = 'full'", &[]),
        ("1m", "60s", &[]),
        (r#""a", "b""#, r#""b", "a""#, &[]),
        (r#""a", "b""#, r#""a""#, &["n.l"]),
        ("1m", "2m", &["n.l"]),
        ("bucket", "fixed", &["n.l"]),
        ("limit.l", "limit.renamed", &["n.renamed"]),
        (r#""c""#, r#""d""#, &["n.q"]),
        ("quota.q = {", "limit.q = { window = '1m',", &["n.q"]),
        ("quota.q", "# quota.q", &[]),
    ] {
        assert_eq!(policy(&text.replace(from, to)).rules_restarted_since(&old), restarted, "{to}");
    }
    assert_eq!(old.rules_restarted_since(&Policy::default()), ["n.l", "n.q"]);
}
