//! In each case `▸` marks where the error must point.

use crate::policy::Policy;

#[track_caller]
fn assert_rejected(marked: &str, cause: &str) {
    let (before, after) = marked.split_once('▸').unwrap();
    let lines: Vec<_> = before.split('\n').collect();
    let position = format!("{}:{}: ", lines.len(), lines.last().unwrap().chars().count() + 1);
    let Err(error) = Policy::parse(&format!("{before}{after}")) else {
        panic!("accepted {marked}")
    };
    let error = error.to_string();
    assert!(error.starts_with(&position) && error.contains(cause), "{marked}\ngave {error}");
    assert!(!error.contains(char::is_control), "{error:?} is not safe in a terminal");
}

#[track_caller]
fn assert_settings_rejected(cases: &[(&str, &str)]) {
    for (settings, cause) in cases {
        assert_rejected(&format!("[namespace.n]\n{settings}"), cause);
    }
}

#[test]
fn a_file_needs_valid_toml_and_a_namespace() {
    assert_rejected("▸", "no namespace");
    assert_rejected("▸# only a comment\n[namespace]", "no namespace");
    assert_rejected("[▸namespaces.n]", r#"unknown setting "namespaces""#);
    assert_rejected("[namespace]\nhold = ▸'5s'", "`hold` must be a table");
    assert_rejected("[namespace.▸'a b']", "ASCII letters");
    assert_rejected("[namespace.▸'']", "1 to 64");
    assert_rejected("[namespace.n]\nwait = '1s'\n▸wait = '2s'", "invalid TOML: duplicate key");
    assert_rejected("[namespace.n]\nwait = ▸5s", "invalid TOML");
}

#[test]
fn unknown_keys_are_rejected_at_every_level() {
    assert_settings_rejected(&[
        ("▸retension = '1h'", r#"unknown setting "retension"; expected one of: retention, "#),
        ("key.▸length = 3", "unknown setting"),
        ("errors.▸missing.status = 400", "unknown setting"),
        ("errors.conflict = { message = 'déjà vu', ▸text = '' }", "unknown setting"),
        ("limit.l = { ▸maximum = 1, window = '1s' }", "unknown setting"),
        ("quota.q = { max = 1, ▸window = '1s' }", "unknown setting"),
        ("ceiling.c = { ▸per = [] }", "unknown setting"),
        (r#"▸"\u001b[2J" = 1"#, "unknown setting"),
    ]);
}

#[test]
fn bad_namespace_settings_are_rejected() {
    assert_settings_rejected(&[
        ("retention = ▸'401d'", "from 1s to 400d"),
        ("retention = ▸'999ms'", "from 1s to 400d"),
        ("abandoned_retention = ▸'0s'", "from 1s to 400d"),
        ("hold = ▸'61m'", "from 1s to 1h"),
        ("hold = ▸30", r#"a duration such as "30s""#),
        ("hold = ▸'soon'", r#"a duration such as "30s""#),
        ("hold = ▸'99999999999999999999999d'", "a duration"),
        ("hold = ▸'18446744073709551615s 1000ms'", "a duration"),
        ("retention = ▸'1M'", "cannot be in months"),
        ("wait = ▸'61s'", "from 0s to 1m"),
        ("resume = ▸'yes'", "true or false, not a string"),
        ("fingerprint = ▸'json'", r#"one of "content", "bytes", "none", not "json""#),
        ("max_response_bytes = ▸1048577", "from 0 to 1048576"),
        ("max_response_bytes = ▸-1", "from 0 to 1048576"),
        ("replay_header = ▸'X Replay'", "an HTTP header name"),
        (r#"replay_header = ▸"X\r\nSet-Cookie""#, "an HTTP header name"),
        ("replay_header = ▸'Content-Length'", "a meaning of its own"),
        ("paths = ▸'strict'", r#"one of "loose", "exact""#),
        ("fingerprint_ignores = [▸'sent_at']", "takes a JSON pointer such as"),
        ("fingerprint_ignores = [▸'query:']", "takes a JSON pointer such as"),
        ("fingerprint_ignores = [▸'/a~b']", "write a `~` as `~0`"),
        (
            "fingerprint = 'bytes'\nfingerprint_ignores = ▸['/a']",
            r#"needs fingerprint = "content""#,
        ),
        ("errors.type = ▸'https://api.example'", r#"needs format = "problem""#),
        ("errors.conflict.type = ▸'a conflict'", "must be a URI"),
        ("errors.retry_header = ▸'Retry-After'", "a meaning of its own"),
        ("key.min = ▸0", "from 1 to 1024"),
        ("key.max = ▸1025", "from 1 to 1024"),
        ("key = { min = ▸9, max = 8 }", "`min` is 9, above `max`, which is 8"),
        ("key.min = ▸256", "which is 255"),
        ("key.unit = ▸'chars'", "one of"),
        ("errors.format = ▸'xml'", "one of"),
        ("errors.conflict = ▸409", "must be a table"),
        ("errors.conflict.status = ▸200", "from 400 to 599"),
        ("errors.conflict.status = ▸65945", "from 400 to 599"),
        ("errors.conflict.code = ▸' '", "must not be blank"),
        (r#"errors.conflict.code = ▸"a\nb""#, "control characters"),
        (&format!("errors.conflict.message = ▸'{}'", "x".repeat(1025)), "at most 1024 bytes"),
    ]);
}

#[test]
fn bad_routes_are_rejected() {
    assert_settings_rejected(&[("exempt = ▸'GET *'", "a list")]);
    for (route, cause) in [
        ("/orders", "a method and a path"),
        ("GET /a /b", "a method and a path"),
        ("GET,PUT /a", "one HTTP method"),
        ("GET orders", "start with `/`"),
        ("GET /a?b=1", "without the query"),
        ("GET /a/*", "`{*rest}` for the rest"),
        ("GET /a/:id", "not `:name`"),
        ("GET /{*rest}/a", "must come last"),
        ("GET /a{*rest}", "a whole segment"),
        ("GET /{id", "placeholder"),
        ("GET /{}", "placeholder"),
        ("GET /{a}{b}", "placeholder"),
    ] {
        assert_settings_rejected(&[(&format!("exempt = ['HEAD *', ▸'{route}']"), cause)]);
    }
}

#[test]
fn bad_aliases_are_rejected() {
    assert_settings_rejected(&[
        ("aliases = { ▸'old' = '/new' }", "whole, literal path segments"),
        ("aliases = { ▸'/old/' = '/new' }", "whole, literal path segments"),
        ("aliases = { '/old' = ▸'/{new}' }", "whole, literal path segments"),
        ("aliases = { '/old' = ▸'/' }", "whole, literal path segments"),
        ("aliases = { '/a' = ▸'/a' }", "a chain or a cycle"),
        ("aliases = { '/a' = ▸'/a/b' }", "a chain or a cycle"),
        ("aliases = { '/a' = ▸'/b', '/b' = '/a' }", "a chain or a cycle"),
        ("aliases = { '/b' = '/c', '/a' = ▸'/b/x' }", "a chain or a cycle"),
        ("aliases = { '/a' = ▸'/b', '/b/x' = '/c' }", r#"leaves "/a/x" ambiguous"#),
    ]);
}

#[test]
fn bad_limits_are_rejected() {
    assert_settings_rejected(&[
        ("[namespace.n.limit.▸l]\nwindow = '1s'", "`max` is required"),
        ("limit.▸l = { max = 1 }", "`window` is required"),
        ("limit.l = { max = ▸-1, window = '1s' }", "a whole number"),
        ("limit.l = { max = ▸1.5, window = '1s' }", "not a float"),
        ("limit.l = { max = ▸99999999999999999999, window = '1s' }", "a whole number"),
        ("limit.l = { max = 1, window = ▸'500ms' }", "from 1s to 400d"),
        ("limit.l = { max = 1, window = ▸'401d' }", "from 1s to 400d"),
        ("limit.l = { max = 1, window = ▸'1500ms' }", "whole number of seconds"),
        (r#"limit.▸'a";q=9' = { max = 1, window = '1s' }"#, "ASCII letters"),
    ]);
    let many: String = (0..32).map(|index| format!("'a{index}', ")).collect();
    for (setting, cause) in [
        ("algorithm = ▸'leaky'", "one of"),
        ("▸burst = 5", r#"needs algorithm = "bucket""#),
        ("algorithm = 'fixed', ▸burst = 5", r#"needs algorithm = "bucket""#),
        ("algorithm = 'bucket', burst = ▸0", "from 1 to"),
        ("per = ['a', 'scope', ▸'a']", r#"names "a" twice"#),
        ("per = [▸'']", "1 to 512 bytes"),
        (&format!("per = ['scope', {many}▸'b']"), "more than 32 attributes"),
        ("routes = ▸[]", "would never apply"),
        ("except = [▸'GET']", "bad route"),
        ("when.paid = ▸true", "a string in quotes"),
        ("when.▸scope = 'a'", "only a limit's `per`"),
        ("counts = ▸'some'", "one of"),
        ("retry_after = ▸'1500ms'", "whole number of seconds"),
        ("status = ▸600", "from 400 to 599"),
        ("max_for = ▸{ pro = 100 }", "as in { plan = { pro = 100 } }"),
        ("max_for = ▸{ plan.pro = 2, tier.gold = 3 }", "must name one attribute"),
        ("max_for.plan.pro = ▸'100'", "a whole number"),
        ("max_for.▸scope.acme = 2", "only a limit's `per`"),
        ("cost = ▸5", r#"a name in quotes, such as "tokens""#),
        ("cost = ▸'input tokens'", "ASCII letters"),
        ("▸time_zone = 'UTC'", "needs a `period`"),
    ] {
        let limit = format!("limit.l = {{ max = 1, window = '1s', {setting} }}");
        assert_settings_rejected(&[(&limit, cause)]);
    }
}

#[test]
fn bad_periods_and_concurrency_are_rejected() {
    for (settings, cause) in [
        ("period = ▸'hour'", r#"one of "day", "week", "month", "year""#),
        ("period = 'day', ▸window = '1d'", "does not go with `period`"),
        ("▸period = 'day', algorithm = 'bucket'", "takes no `algorithm`"),
        ("period = 'day', time_zone = ▸'Tokyo'", r#"such as "Asia/Tokyo", not "Tokyo""#),
        ("period = 'day', time_zone = ▸'Etc/Unknown'", "IANA name"),
        ("period = 'week', ▸billing_day = 'day'", r#"needs period = "month""#),
        ("period = 'month', billing_day = ▸15", "the name of the attribute"),
        ("algorithm = 'concurrent', ▸window = '1m'", "counts work in progress"),
        ("algorithm = 'concurrent', ▸period = 'day'", "counts work in progress"),
        ("algorithm = 'concurrent', ▸cost = 'tokens'", "counts work in progress"),
        ("algorithm = 'concurrent', counts = ▸'all'", "only work can be in progress"),
    ] {
        assert_settings_rejected(&[(&format!("limit.l = {{ max = 1, {settings} }}"), cause)]);
    }
}

#[test]
fn bad_quotas_and_ceilings_are_rejected() {
    assert_settings_rejected(&[
        ("quota.▸q = { per = ['a'] }", "`max` is required"),
        ("quota.q = { max = 1, per = [▸'scope'] }", "only a limit's `per`"),
        ("quota.q = { max = 1, per = ['a', ▸'a'] }", "twice"),
        ("ceiling.▸c = { attribute = 'a', max = '1' }", "`routes` is required"),
        ("ceiling.▸c = { routes = ['* *'], max = '1' }", "`attribute` is required"),
        ("ceiling.c = { routes = ['* *'], attribute = 'a', max = ▸9.5 }", "a decimal in quotes"),
        ("ceiling.c = { routes = ['* *'], attribute = 'a', max = ▸'1e3' }", r#"not "1e3""#),
        ("quota.x.max = 1\nlimit.▸x = { max = 1, window = '1s' }", "already names a quota"),
    ]);
}
