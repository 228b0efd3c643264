use std::path::Path;
use std::time::Duration;

use super::{attributes, is_exempt};
use crate::policy::{Algorithm, Counts, FingerprintMode, KeyUnit, Policy};

fn example(name: &str) -> Policy {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/policies").join(name);
    Policy::parse(&std::fs::read_to_string(path).unwrap()).unwrap()
}

#[test]
fn the_reference_states_the_defaults() {
    let (reference, default) = (example("reference.toml"), Policy::default());
    assert_eq!(default.namespaces().collect::<Vec<_>>(), [reference.namespace("default").unwrap()]);
    assert_eq!(Policy::parse("[namespace.default]").unwrap(), default);
}

#[test]
fn the_reference_s_rules_load() {
    let policy = example("reference.toml");
    let example = policy.namespace("example").unwrap();

    let limit = &example.limits[0];
    assert_eq!((limit.name.as_str(), limit.max, limit.window.as_secs()), ("searches", 100, 60));
    assert_eq!((limit.algorithm, limit.counts), (Algorithm::Sliding, Counts::Accepted));
    assert_eq!(limit.retry_after, Some(Duration::from_secs(60)));

    let quota = &example.quotas[0];
    assert_eq!((quota.max, quota.wording.code.as_str()), (10, "project_limit_reached"));
    assert_eq!(quota.per, ["account"]);

    let ceiling = &example.ceilings[0];
    assert_eq!((ceiling.attribute.as_str(), &ceiling.max), ("amount", &"2500".parse().unwrap()));
    assert_eq!(ceiling.when, attributes(&[("currency", "EUR")]));
    assert!(ceiling.routes.may_match(&example.paths.target("POST", "/transfers")));
}

#[test]
fn stric_s_rules_load() {
    let policy = example("stric.toml");
    assert!(policy.namespace("default").is_none());
    let stric = policy.namespace("stric").unwrap();
    assert_eq!((stric.key.min, stric.key.max, stric.key.unit), (8, 64, KeyUnit::Characters));
    assert!(stric.errors.key_invalid.message.contains("8 to 64 characters"));
    assert_eq!(stric.errors.conflict.code, "IDEMPOTENCY_CONFLICT");
    assert_eq!(stric.errors.in_progress.status, 503);
    assert!(is_exempt(stric, "DELETE", "/v1/keys/1"));
    assert!(!is_exempt(stric, "POST", "/v1/keys"));
}

#[test]
fn invoise_s_rules_load_in_file_order() {
    let policy = example("invoise.toml");
    let invoise = policy.namespace("invoise").unwrap();
    assert_eq!(invoise.paths.alias("/projects/7/invoices"), "/shops/7/invoices");
    assert!(is_exempt(invoise, "POST", "/auth/email/challenge"));
    assert_eq!(invoise.errors.conflict.message, "idempotency_conflict");

    let applying = |method| {
        invoise
            .limits
            .iter()
            .filter(|limit| {
                limit.applies(&invoise.paths.target(method, "/shops"), &attributes(&[]))
            })
            .count()
    };
    assert_eq!((applying("GET"), applying("POST")), (1, 2));
    assert_eq!(invoise.quotas.len(), 7);
    assert_eq!(invoise.quotas[0].per, ["environment", "merchant"]);
    let ceilings: Vec<_> = invoise.ceilings.iter().map(|ceiling| &ceiling.name).collect();
    assert_eq!(ceilings, ["sandbox_amount", "invoice_amount", "allowed_ips"]);

    let webhooks = policy.namespace("invoise-webhooks").unwrap();
    assert_eq!((webhooks.fingerprint, webhooks.resume), (FingerprintMode::None, true));
    assert!(webhooks.limits.is_empty() && !webhooks.require_json, "no namespace inherits");
}

#[test]
fn a_file_saved_on_windows_is_like_a_clean_one() {
    let on_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let invoise = include_str!("../../../examples/policies/invoise.toml");
    for text in [invoise, "oops = 1", "[namespace.n]\n\nhold = 5\n"] {
        assert_eq!(Policy::parse(&on_windows(text)), Policy::parse(text));
    }
}

#[test]
fn the_policies_in_the_manual_load() {
    let blocks: Vec<_> =
        include_str!("../../../docs/reference/policy.md").split("```toml\n").skip(1).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        let (text, _) = block.split_once("```").unwrap();
        assert_eq!(Policy::parse(text).err(), None, "{text}");
    }
}
