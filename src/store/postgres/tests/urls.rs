use tokio_postgres::config::{ChannelBinding, SslMode};

use crate::store::PostgresSettings;

fn parse(url: &str) -> PostgresSettings {
    PostgresSettings::new(url, "semel", None).unwrap()
}

#[test]
fn urls_are_read_as_providers_give_them() {
    for (url, place) in [
        ("postgres://u:p@db/shop", "db:5432, database shop"),
        ("\u{feff}postgresql://u:p@db:6543/shop?pgbouncer=true\r\n", "db:6543, database shop"),
        (
            "postgres://u@a:1,b,[::1]:3,[::2]?target_session_attrs=any",
            "a:1,b:5432,[::1]:3,[::2]:5432",
        ),
        ("postgres:///shop?port=7&host=a,b&user=u", "a:7,b:7, database shop"),
        ("postgres://u@:6432/shop?host=/run/pooler", "/run/pooler:6432, database shop"),
        ("postgres://u:p@/shop?host=/cloudsql/a:b:c", "[/cloudsql/a:b:c]:5432, database shop"),
        ("postgres://%2Frun%2Fpostgresql/my%20shop", "/run/postgresql:5432, database my shop"),
    ] {
        assert_eq!(parse(url).to_string(), format!("PostgreSQL at {place}, schema semel"));
    }

    let neon = parse("postgresql://u:p@db/d?sslmode=require&channel_binding=require&options=a%3Db");
    assert_eq!(neon.tls.negotiation(), SslMode::Require);
    assert_eq!(neon.login.get_channel_binding(), ChannelBinding::Require);
    assert_eq!(neon.login.get_options(), Some("a=b"));

    let jdbc = parse("postgres://db/d?sslmode=disable&ssl=true");
    assert_eq!(jdbc.tls.negotiation(), SslMode::Require);

    let azure = parse("postgres://me@server:p@ss%2F+:#@db/d");
    assert_eq!(azure.login.get_user(), Some("me@server"));
    assert_eq!(azure.login.get_password(), Some(&b"p@ss/+:#"[..]));
    let azure = parse("postgres://db/d?user=me@server&password=p@ss");
    assert_eq!(azure.login.get_user(), Some("me@server"));
    assert_eq!(azure.login.get_password(), Some(&b"p@ss"[..]));
}

#[test]
fn a_wrong_url_is_explained_without_its_password() {
    for (url, cause) in [
        ("host=db password=hunter2", "is not like postgres://"),
        ("postgres://u:hunter2/x@db/shop", "percent-encode"),
        ("postgres://u:12/hunter2@db/shop", "percent-encode"),
        ("postgres://u:12?hunter2@db/shop", "percent-encode"),
        ("postgres://u:a@hunter2?b@db/shop", "percent-encode"),
        ("postgres://u:a@b?hunter2@db:1/shop?sslmode=require", "an @ after the host"),
        ("postgres://u:a@b?hunter=2@db/shop", "percent-encode"),
        ("postgres://db?password=a&hunter2=b", "percent-encode"),
        ("postgres://u:hunter2/shop", "a port is not a number"),
        ("postgres://db?password=a&hunter2", "has no value"),
        ("postgres://u:hunter2@/shop", "names no host"),
        ("postgres://u:hunter2@:5432/shop", "names no host"),
        ("postgres://u:hunter2@db?sslmode=always", "its sslmode is not"),
        ("postgres://u:hunter2@db?ssl_mode=require", "\"ssl_mode\""),
    ] {
        let error = format!("{:#}", PostgresSettings::new(url, "semel", None).err().expect(url));
        assert!(error.contains(cause) && !error.contains("hunter"), "{url}: {error}");
    }
}

#[test]
fn a_schemas_name_cannot_carry_sql() {
    for name in ["", "a\"b", "a'b", "a.b", "$statements$", &"a".repeat(64)] {
        assert!(PostgresSettings::new("postgres://db", name, None).is_err(), "{name}");
    }
}
