use super::{FORM, JSON, MULTIPART, assert_groups};
use crate::{
    ledger::request::fingerprint::{Content, Digest, of_pruned_payload, of_pruned_query},
    policy::{Ignored, Policy},
};

fn ignoring(list: &str) -> Ignored {
    let policy = Policy::parse(&format!("namespace.n.fingerprint_ignores = {list}")).unwrap();
    policy.namespace("n").unwrap().fingerprint_ignores.clone()
}

fn pruned(content_type: &str, body: &str, ignored: &Ignored) -> Option<Digest> {
    of_pruned_payload(content_type, Content::Body(body.as_bytes()), ignored)
}

#[test]
fn a_pointer_ignores_one_value_and_whether_it_is_there() {
    let ignored = ignoring("['/n', '/data/at', '/items/1', '/items/2/at', '/a~1b~0']");
    let groups: &[&[&str]] = &[
        &["{}", r#"{"n":1}"#, r#"{"\u006e":{"n":[{},[]]}}"#, r#"{"n":[],"a/b~":2}"#],
        &[r#"{"id":1}"#, r#"{"n":{},"id":1}"#, r#"{"id":1,"n":[1,{"id":2}]}"#],
        &[r#"{"id":2,"n":1}"#],
        &[r#"{"at":1}"#],
        &[r#"{"data":{}}"#, r#"{"data":{"at":1}}"#],
        &[r#"{"data":{"n":1}}"#],
        &[r#"{"data":1,"x":{"at":1}}"#],
        &[r#"{"data":1,"x":{"at":2}}"#],
        &[r#"{"data":{},"x":{"at":1}}"#],
        &[r#"{"data":{},"x":{"at":2}}"#],
        &[r#"{"items":[0,1,{"at":1},3]}"#, r#"{"items":[0,[2],{},3]}"#],
        &[r#"{"items":[0,1,{"at":1},4]}"#],
        &[r#"{"items":[9,1,{"at":1},3]}"#],
        &[r#"[{"n":1}]"#],
        &[r#"[{"n":2}]"#],
    ];
    assert_groups(groups, |body| pruned(JSON, body, &ignored).unwrap());
    for unreadable in [r#"{"n":[}"#, r#"{"n":1,"id":1,"id":2}"#] {
        assert_eq!(pruned(JSON, unreadable, &ignored), None, "{unreadable}");
    }
}

#[test]
fn fields_are_ignored_only_in_the_part_that_is_named() {
    let ignored = ignoring("['query:sent at', 'form:sig']");
    let queries: &[&[&str]] =
        &[&["", "sent+at=1"], &["a=1", "sent%20at=1&a=1&sent+at"], &["a=2"], &["sig=1"]];
    assert_groups(queries, |query| of_pruned_query(query, &ignored).unwrap());
    let forms: &[&[&str]] = &[&["", "sig=1"], &["a=1", "a=1&sig=2"], &["sig2=1"], &["sent+at=1"]];
    assert_groups(forms, |body| pruned(FORM, body, &ignored).unwrap());

    let parts: &[&[&str]] = &[
        &["name=sig|1", r#"name="sig"|2"#],
        &["name=a; filename=sig|1"],
        &["name=a; filename=sig|2"],
    ];
    assert_groups(parts, |part| {
        let part = part.replace('|', "\r\n\r\n");
        let body = format!("--B\r\nContent-Disposition: form-data; {part}\r\n--B--");
        pruned(MULTIPART, &body, &ignored).unwrap()
    });
}
