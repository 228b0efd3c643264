use super::{attributes, namespace};

fn is_limited(settings: &str, request: &str) -> bool {
    let namespace = namespace(&format!("{settings}\nlimit.l.max = 1\nlimit.l.window = '1s'"));
    let (method, path) = request.split_once(' ').unwrap();
    namespace.limits[0].applies(&namespace.paths.target(method, path), &attributes(&[]))
}

#[test]
fn a_rule_covers_every_spelling_that_reaches_its_handler() {
    for (route, request) in [
        ("POST /payouts", "POST /Payouts/"),
        ("POST /Payouts/", "POST /payouts"),
        ("POST /payouts", "POST ///payouts//"),
        ("POST /payouts", "POST /p%41youts"),
        ("POST /payouts", "POST /payouts#x"),
        ("POST /payouts", "POST /payouts%0A"),
        ("POST /payouts/", "POST /payouts/%0A"),
        ("POST /payouts.json", "POST /payouts.json%0A"),
        ("POST /payouts", "POST HTTP://api.example/payouts"),
        ("POST /payouts", "POST /payouts.anything/"),
        ("POST /payouts.json", "POST /payouts.xml"),
        ("POST /payouts", "POST /;a/payouts;b=1"),
        ("POST /payouts", "POST /a/%2e%2E/./payouts"),
        ("POST /payouts", "POST /a/..;/payouts"),
        ("POST /payouts", "POST /a//../payouts"),
        ("POST /payouts", "POST /payouts//.."),
        ("POST /café", "POST /CAF%C3%89"),
        ("POST /caf%C3%A9", "POST /café"),
        ("POST /shops/{id}/pay", r"POST /shops\7%5Cpay"),
        ("POST /shops/{id}/pay", "POST /shops%2F7%2fpay"),
        ("POST /shops/{id}/pay", "POST /Shops/a%2Fb/pay"),
        ("POST /shops/{id}/pay", "POST /Shops/../pay"),
        ("POST /shops/{id}/pay", r"POST /shops%2F..\/pay"),
        ("POST /shops/{id}/pay", "POST /shops/%3Ba/pay;b"),
        ("POST /orders/{id}:Cancel", "POST /orders/7%3Acancel.json"),
        ("POST /auth/{*rest}", "POST //AUTH/start"),
        ("POST /new", "POST /Old.json"),
        ("POST /Old/{id}", "POST /new/7"),
        ("GET /statements", "HEAD /statements"),
    ] {
        let settings = format!("aliases = {{ '/old' = '/new' }}\nlimit.l.routes = ['{route}']");
        assert!(is_limited(&settings, request), "{route} misses {request}");
        let exact = format!("paths = 'exact'\n{settings}");
        assert!(!is_limited(&exact, request), "{route} is not exact for {request}");
    }
}

#[test]
fn a_rule_leaves_other_handlers_alone() {
    for (route, request) in [
        ("POST /payouts", "PUT /payouts"),
        ("POST /payouts", "HEAD /payouts"),
        ("POST /payouts", "POST /payouts2"),
        ("POST /payouts", "POST /payouts/7"),
        ("POST /payouts", "POST /p%2561youts"),
        ("POST /payouts", "POST payouts"),
        ("POST /chat.post", "POST /chat.delete"),
        ("POST /v1/pay", "POST /v1.1/pay"),
        ("POST /auth/{*rest}", "POST /auth/"),
        ("* /", " "),
    ] {
        assert!(!is_limited(&format!("limit.l.routes = ['{route}']"), request), "{request}");
    }
}

#[test]
fn an_exception_covers_only_its_own_spelling() {
    let settings = "limit.l.except = ['GET /health', 'GET /public/{*rest}', 'GET /a;b', 'PUT *']";
    for request in ["GET /health", "GET /public/A.css", "GET /a;b", "PUT /a/../b"] {
        assert!(!is_limited(settings, request), "{request}");
    }
    for request in ["GET /health/", "GET /Health", "HEAD /health", "GET /public/../payouts"] {
        assert!(is_limited(settings, request), "{request}");
    }
}

#[test]
fn a_whole_number_has_one_spelling_for_keys() {
    let paths = ["/a/007/b", "/a/+7.json", "/a/00", "/a/70", "/a/07x", "/a/+"];
    let expected = ["/a/7/b", "/a/7", "/a/0", "/a/70", "/a/07x", "/a/+"];
    assert_eq!(paths.map(crate::policy::spelling::canonical), expected);
}

#[test]
fn a_parameter_has_one_value_for_each_shop_that_a_server_may_take_it_for() {
    let shops = |settings: &str, route: &str, path: &str| {
        let rule = format!("max = 1, window = '1s', per = ['shopId'], routes = ['POST {route}']");
        let namespace = namespace(&format!("{settings}\nlimit.l = {{ {rule} }}"));
        let (target, none) = (namespace.paths.target("POST", path), attributes(&[]));
        let found = namespace.limits[0].with_parameters(&namespace.paths, &target, &none);
        let mut shops: Vec<_> = found.map(|it| it["shopId"].clone()).collect();
        shops.sort();
        shops.dedup();
        shops.join(" ")
    };
    for (route, path, expected) in [
        ("/{region}/{shopId}/orders", "/eu/007/orders.rss", "7"),
        ("/shops/{shopId}", "/shops/a.com", "a.com"),
        ("/shops/{shopId}", "/shops/A.json", "a"),
        ("/shops/{shopId}", "/shops/a%23b", "a#b"),
        ("/shops/s-{shopId}:close", "/shops/S-caf%C3%89:close", "café"),
        ("/files/{*shopId}", "/files/a//B/", "a/b"),
        ("/shops/{shopId}/orders", "/shops/a%2Fb/orders", "a/b"),
        ("/s/{shopId}/o", "/s/a/o/x%2f..%2f..%2f..%2fz%2fo%2fy/..", "a z"),
    ] {
        assert_eq!(shops("", route, path), expected, "{path}");
    }
    assert_eq!(shops("aliases = { '/old' = '/shops' }", "/shops/{shopId}", "/old/a"), "a");
    assert_eq!(shops("paths = 'exact'", "/shops/{shopId}", "/shops/%41b"), "Ab");
}
