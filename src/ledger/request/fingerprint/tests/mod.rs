//! Which requests count as the same.

mod forms;
mod ignored;
mod json;
mod json_properties;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Content, Digest, Json, Part, of_payload, of_query};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=B";

fn of_body(content_type: &str, body: impl AsRef<[u8]>) -> (Part, Json) {
    of_payload(content_type, Content::Body(body.as_ref()))
}

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Texts in one group have one digest, which no other group has.
#[track_caller]
fn assert_groups(groups: &[&[&str]], digest: impl Fn(&str) -> Digest) {
    let mut seen = std::collections::HashMap::new();
    for group in groups {
        let expected = digest(group[0]);
        for text in *group {
            assert_eq!(digest(text), expected, "{text} differs from {}", group[0]);
        }
        assert_eq!(seen.insert(expected, group[0]), None, "matches {}", group[0]);
    }
}

/// Records hold these. If this test fails, retries of stored requests would become conflicts.
#[test]
fn digests_are_a_stored_format() {
    let query = of_query("b=x+y&a").unwrap();
    let json = r#"{"b":-10.50,"a":[null,true,false,"é\ud800",{}]}"#;
    let upload = "--B\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\nabc\r\n--B--\r\n";
    for (digest, expected) in [
        (of_body("", "").0.bytes, "47dc540c94ceb704a23875c11273e16b"),
        (of_body("", "abc").0.bytes, "a18bb1cc0780ac9b8a305ebfe1265466"),
        (of_body("", "x".repeat(300)).0.bytes, "a83723ebcbdb66e8ffc3df37c1bc4077"),
        (of_payload("", Content::Digest(b"abc")).0.bytes, "eedc37d796ec5a9810ef2687d06009f1"),
        (query.bytes, "d3fbde4dea6736268e0bf0a5a86e877e"),
        (query.content, "10fb04d0f7595140a243e5d485a900ae"),
        (of_body(FORM, "b=x+y&a").0.content, "9003848205fc47df48142f206f4b1e8f"),
        (of_body(JSON, json).0.content, "51535f001251113c6d043dcb763956ce"),
        (of_body(MULTIPART, upload).0.content, "c4703fd4d57f4ab52d8066871b9f1205"),
    ] {
        assert_eq!(hex::encode(digest), expected);
    }
}

#[test]
fn the_content_type_says_whether_a_body_is_json() {
    let expected = of_body(JSON, "{}");
    for json in
        ["Application/JSON", " application/json ; charset=utf-8", "application/vnd.api+JSON"]
    {
        assert_eq!(of_body(json, "{ }").0.content, expected.0.content, "{json}");
        assert_eq!(of_body(json, "{}"), expected, "{json}");
    }
    let bytes_only = Part { bytes: expected.0.bytes, content: expected.0.bytes };
    for other in ["", "json", "text/plain; a=+json", "application/jsonl", "application/json-seq"] {
        assert_eq!(of_body(other, "{}"), (bytes_only, Json::OtherType), "{other}");
    }
}

#[test]
fn an_empty_body_is_the_same_under_every_type() {
    for content_type in [JSON, FORM, MULTIPART] {
        assert_eq!(of_body(content_type, ""), (of_body("", "").0, Json::Empty));
    }
    assert_eq!(of_query(""), None);
}

#[test]
fn a_caller_s_digest_is_not_read_and_never_equals_a_body() {
    let (part, json) = of_payload(JSON, Content::Digest(b"not json"));
    assert_eq!((part.content, json), (part.bytes, Json::Valid));
    assert_eq!(of_payload(FORM, Content::Digest(b"not json")), (part, Json::OtherType));
    assert_ne!(part.bytes, of_body(JSON, "not json").0.bytes);
    assert_ne!(of_payload("", Content::Digest(b"")).0.bytes, of_body("", "").0.bytes);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_bytes_hash_alike_under_any_type(
        body in prop::collection::vec(any::<u8>(), 0..64),
        odd_type in r#"multipart/x;( |;|=|"|\\|é|boundary=){0,8}"#,
    ) {
        for content_type in [JSON, FORM, MULTIPART, &odd_type] {
            prop_assert_eq!(of_body(content_type, &body).0.bytes, of_body("", &body).0.bytes);
        }
    }
}
