use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use super::{is_exempt, namespace};

fn exempted(old: &str, new: &str) -> String {
    namespace(new).routes_exempted_since(&namespace(old)).join(", ")
}

#[test]
fn a_route_is_named_if_it_exempts_more_than_the_old_list() {
    for (old, new, expected) in [
        ("'GET *'", "'GET *', 'post /a'", "POST /a"),
        ("'GET /a'", "'* /a'", "* /a"),
        ("'GET /{*rest}', 'GET /'", "'GET *'", "GET *"),
        ("'PUT /a/7'", "'PUT /a/{id}'", "PUT /a/{id} (such as PUT /a/*)"),
        ("'PUT /{id}:stop'", "'PUT /{id}p'", "PUT /{id}p (such as PUT /*p)"),
        ("'PUT /a/{id}'", "'PUT /a/{*rest}'", "PUT /a/{*rest} (such as PUT /a//*)"),
        ("'PUT /a'", "'PUT /A', 'PUT /a/'", "PUT /A, PUT /a/"),
        ("'PUT /a', 'PUT /b'", "'PUT /b', 'put  /a'", ""),
        ("'PUT /{x}/{*rest}'", "'PUT /a/{id}', 'PUT /{y}/b/{*more}'", ""),
        ("'* *'", "'POST /a', 'GET *'", ""),
        ("'GET *'", "", ""),
    ] {
        let found = exempted(&format!("exempt = [{old}]"), &format!("exempt = [{new}]"));
        assert_eq!(found, expected, "from {old} to {new}");
    }
    assert_eq!(exempted("exempt = ['GET *']", ""), "HEAD *, OPTIONS *");
}

#[test]
fn other_settings_can_widen_a_route_that_stays_as_it_was() {
    let route = "exempt = ['PUT /a/{id}']";
    for (old, new, example) in [
        ("", "paths = 'exact'", Some("/a/*;*")),
        ("paths = 'exact'", "", None),
        ("", "aliases = { '/b' = '/a' }", Some("/b/*")),
        ("", "aliases = { '/a' = '/b' }", Some("/b/*")),
        ("aliases = { '/b' = '/a' }", "", None),
        ("aliases = { '/a/7' = '/b' }", "", Some("/a/7")),
        ("", "aliases = { '/b' = '/c' }", None),
    ] {
        let expected = example.map(|path| format!("PUT /a/{{id}} (such as PUT {path})"));
        let found = exempted(&format!("{route}\n{old}"), &format!("{route}\n{new}"));
        assert_eq!(found, expected.unwrap_or_default(), "from {old} to {new}");
    }
}

#[test]
fn keys_become_optional_once() {
    let (required, optional) = (namespace(""), namespace("key.required = false"));
    assert!(optional.makes_keys_optional_since(&required));
    assert!(!optional.makes_keys_optional_since(&optional));
    assert!(!required.makes_keys_optional_since(&optional));
    assert!(!optional.makes_keys_optional_since(&namespace("exempt = ['* *']")));
}

fn route() -> impl Strategy<Value = String> {
    let segments = vec(select(&["/a", "/b", "/", "/{x}", "/a{x}"][..]), 1..3);
    (segments, select(&["", "/{*rest}"][..]))
        .prop_map(|(segments, rest)| format!("'PUT {}{rest}'", segments.concat()))
}

fn other_settings() -> impl Strategy<Value = String> {
    let aliases = ["", "'/a' = '/b'", "'/b' = '/a'", "'/a/b' = '/b'", "'/b' = '/a/a'"];
    (select(aliases.to_vec()), select(&["loose", "exact"][..]))
        .prop_map(|(aliases, paths)| format!("aliases = {{ {aliases} }}\npaths = '{paths}'"))
}

/// Every path of up to four segments, of which only the last may be ambiguous.
fn short_paths() -> Vec<String> {
    let (mut all, mut stems) = (Vec::new(), vec![String::new()]);
    for _ in 0..4 {
        all.extend(stems.iter().map(|stem| format!("{stem}/a;z")));
        let longer = |stem: &String| ["a", "b", "", "az"].map(|last| format!("{stem}/{last}"));
        stems = stems.iter().flat_map(longer).collect();
        all.extend(stems.iter().cloned());
    }
    all
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn no_request_becomes_exempt_unnoticed(
        old_routes in vec(route(), 1..8),
        new_route in option::of(route()),
        (old, new) in (other_settings(), other_settings()),
    ) {
        let new_route = new_route.as_ref().unwrap_or(&old_routes[0]);
        let old = namespace(&format!("{old}\nexempt = [{}]", old_routes.join(", ")));
        let new = namespace(&format!("{new}\nexempt = [{new_route}]"));
        if new.routes_exempted_since(&old).is_empty() {
            for path in short_paths() {
                let [was, is] = [&old, &new].map(|it| is_exempt(it, "PUT", &path));
                prop_assert!(was || !is, "{}", path);
            }
        }
    }
}
