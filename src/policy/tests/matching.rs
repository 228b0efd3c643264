use super::{attributes, is_exempt, namespace};

#[test]
fn routes_match_whole_segments() {
    for (route, method, path, expected) in [
        ("* *", "POST", "/a", true),
        ("* *", "", "", true),
        ("GET *", "", "", false),
        ("* /{*rest}", "", "", false),
        ("* /", "", "", false),
        ("* /", "GET", "/", true),
        ("get *", "GET", "/a", true),
        ("GET *", "POST", "/a", false),
        ("POST /a", "POST", "/a", true),
        ("POST /a", "POST", "/A", false),
        ("POST /a", "POST", "/ab", false),
        ("POST /a", "POST", "/a/", false),
        ("POST /a", "POST", "/a/b", false),
        ("POST /a/b", "POST", "/a", false),
        ("* /a/{id}/b", "PUT", "/a/é%201/b", true),
        ("* /a/{id}/b", "PUT", "/a//b", false),
        ("* /a/{id}/b", "PUT", "/a/1/2/b", false),
        ("* /a/{*rest}", "PUT", "/a/1", true),
        ("* /a/{*rest}", "PUT", "/a/1/2/", true),
        ("* /a/{*rest}", "PUT", "/a/", false),
        ("* /a/{*rest}", "PUT", "/a", false),
        ("* /v{n}/{id}:cancel", "POST", "/v1/7:cancel", true),
        ("* /v{n}/{id}:cancel", "POST", "/v1/:cancel", false),
        ("* /v{n}/{id}:cancel", "POST", "/v1/7:refund", false),
        ("* /pay.v1.Payments/{method}", "", "/pay.v1.Payments/Create", true),
    ] {
        let matches = is_exempt(&namespace(&format!("exempt = [{route:?}]")), method, path);
        assert_eq!(matches, expected, "{route} against {method} {path}");
    }
}

#[test]
fn routes_in_one_list_may_overlap() {
    let routes = r#"exempt = ["PUT /a/{x}", "PUT /a/{y}", "* /a/{*rest}", "PUT /{z}/b"]"#;
    let namespace = namespace(routes);
    assert!(["/a/b", "/a/b/c", "/c/b"].iter().all(|path| is_exempt(&namespace, "PUT", path)));
    assert!(!is_exempt(&namespace, "PUT", "/c/c"));
}

#[test]
fn the_longest_alias_of_whole_leading_segments_applies() {
    let namespace = namespace(
        r#"[namespace.n.aliases]
        "/old" = "/new"
        "/old/archive" = "/vault"
        "/api/v1" = "/api"
        "/api/v2" = "/api""#,
    );
    for (path, expected) in [
        ("/old", "/new"),
        ("/old/", "/new/"),
        ("/old/1/old", "/new/1/old"),
        ("/old/archive/1", "/vault/1"),
        ("/old/archives", "/new/archives"),
        ("/api/v2/orders", "/api/orders"),
        ("/older", "/older"),
        ("/x/old", "/x/old"),
        ("", ""),
    ] {
        assert_eq!(namespace.paths.alias(path), expected);
    }
}

#[test]
fn an_ambiguous_path_is_settled_by_its_own_alias() {
    let namespace = namespace(r#"aliases = { "/a" = "/b", "/b/x" = "/c", "/a/x" = "/c" }"#);
    assert_eq!(
        [namespace.paths.alias("/a/x/1"), namespace.paths.alias("/b/x/1")],
        ["/c/1", "/c/1"]
    );
}

#[test]
fn a_route_under_an_old_name_covers_both_names() {
    let namespace = namespace(
        r#"exempt = ["POST /old/{id}"]
        aliases = { "/old" = "/new" }"#,
    );
    for path in ["/old/1", "/new/1"] {
        assert!(is_exempt(&namespace, "POST", path));
    }
}

#[test]
fn a_limit_applies_on_its_routes_less_exceptions_when_attributes_agree() {
    let namespace = namespace(
        r#"limit.all = { max = 1, window = "1s" }
        [namespace.n.limit.some]
        max = 1
        window = "1s"
        routes = ["* /a/{*rest}"]
        except = ["GET *"]
        when = { plan = "free", region = "eu" }"#,
    );
    let [all, some] = &namespace.limits[..] else { panic!("two limits") };
    assert!(all.applies(&namespace.paths.target("", ""), &attributes(&[])));

    let agreeing = attributes(&[("plan", "free"), ("region", "eu"), ("other", "x")]);
    assert!(some.applies(&namespace.paths.target("POST", "/a/1"), &agreeing));
    assert!(!some.applies(&namespace.paths.target("GET", "/a/1"), &agreeing));
    assert!(!some.applies(&namespace.paths.target("POST", "/b/1"), &agreeing));
    assert!(!some.applies(
        &namespace.paths.target("POST", "/a/1"),
        &attributes(&[("plan", "paid"), ("region", "eu")])
    ));
    assert!(
        !some.applies(&namespace.paths.target("POST", "/a/1"), &attributes(&[("plan", "free")]))
    );
}
