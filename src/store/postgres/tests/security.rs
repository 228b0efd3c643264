use std::fs;

use test_servers::postgres::{PASSWORD, Postgres as Server, Schema};

use super::{Postgres, open_at, settings};
use crate::store::Error;
use crate::store::conformance::{authority::Authority, shorthand::*};

/// Waits for a read to be turned away with these words.
async fn assert_refused(url: &str, schema: &Schema, words: &str) {
    let store = open_at(url, schema).await;
    eventually(async || match store.read(key("k")).await {
        Err(Error::Unavailable(reason)) => {
            assert!(!reason.contains(PASSWORD));
            reason.contains(words)
        }
        other => panic!("{url}: {other:?}"),
    })
    .await;
}

#[tokio::test]
async fn each_tls_mode_checks_what_it_promises() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let schema = Schema::on(&Server::start());
    let with = |parameters: &str| format!("{}?{parameters}", schema.url);
    assert_refused(&with("sslmode=require"), &schema, "does not support TLS").await;

    let (certificate, key) = authority.issue("postgres");
    let server = &schema.server;
    for (name, path) in [("server.crt", certificate), ("server.key", key)] {
        server.install(name, &fs::read_to_string(path).unwrap());
    }
    server.install("ca.crt", &fs::read_to_string(authority.certificate()).unwrap());
    server.configure(&["ssl = on", "ssl_ca_file = 'ca.crt'"]);
    server.restart();
    server.sql(&format!(
        "create role guarded login password '{PASSWORD}' in role semel;
         create role certified login in role semel"
    ));

    let [ours, theirs] =
        [&authority, &stranger].map(|it| format!("sslrootcert={}", it.certificate().display()));
    let (certificate, key) = authority.issue("certified");
    let identity = format!("sslcert={}&sslkey={}", certificate.display(), key.display());
    for accepted in [
        "sslmode=disable".into(),
        format!("host={}&port={}", server.folder().display(), server.port()),
        "user=guarded&channel_binding=require".into(),
        format!("sslmode=verify-full&{ours}&user=certified&{identity}"),
        format!("sslmode=verify-ca&{ours}&host=localhost&port={}", server.port()),
    ] {
        open_at(&with(&accepted), &schema).await.await_writable().await;
    }
    for (refused, words) in [
        (
            format!("sslmode=verify-full&{ours}&host=localhost&port={}", server.port()),
            "not valid for",
        ),
        (format!("sslmode=verify-ca&{theirs}"), "invalid peer certificate"),
        (format!("sslmode=require&{theirs}"), "invalid peer certificate"),
        ("sslmode=verify-full".into(), "invalid peer certificate"),
        ("user=certified".into(), "client certificate"),
        (format!("user=guarded&password=not-{PASSWORD}"), "password authentication failed"),
    ] {
        assert_refused(&with(&refused), &schema, words).await;
    }

    let missing = Postgres::open(settings(&with("sslrootcert=/no/such.pem"), &schema)).await;
    assert!(missing.err().unwrap().to_string().contains("/no/such.pem"));
}
