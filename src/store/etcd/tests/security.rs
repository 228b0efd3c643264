use std::fs;
use std::time::Duration;

use etcd_client::Permission;

use super::{Etcd, EtcdSettings, connect, plain_client, settings};
use crate::store::conformance::{authority::Authority, shorthand::*};
use crate::store::{Error, Seen, Store};

impl Authority {
    fn start_etcd(&self, more_flags: &[&str]) -> test_servers::etcd::Etcd {
        let (certificate, key) = self.issue("etcd");
        let certificate = format!("--cert-file={}", certificate.display());
        let key = format!("--key-file={}", key.display());
        test_servers::etcd::Etcd::start_with(1, &[&[&*certificate, &*key], more_flags].concat())
    }
}

/// Waits for a write to be turned away, unapplied, with these words.
async fn assert_refused(settings: EtcdSettings, words: &str) {
    let store: &dyn Store = &Etcd::new(settings).unwrap();
    eventually(async || match store.step(writing([put("k", "")])).await {
        Err(Error::Unavailable(reason)) => reason.contains(words),
        other => panic!("{other:?}"),
    })
    .await;
}

#[tokio::test]
async fn tls_trusts_only_the_given_authority() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let etcd = authority.start_etcd(&[]);
    let from_windows = format!("\u{feff}{}", authority.issuer.pem().replace('\n', "\r\n"));
    let trusting = |ca| EtcdSettings { ca: Some(ca), ..settings(&etcd) };
    let store: &dyn Store = &connect(trusting(authority.save("ca.crt", from_windows))).await;
    store.write([put("k", "")]).await;
    let endpoints = vec![etcd.urls()[0].replace("https", "http")];
    tokio::join!(
        assert_refused(trusting(stranger.certificate()), "invalid peer certificate"),
        assert_refused(EtcdSettings { endpoints, ..settings(&etcd) }, "https://"),
    );
}

#[tokio::test]
async fn a_client_certificate_is_presented_and_reread() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let trusted = format!("--trusted-ca-file={}", authority.certificate().display());
    let etcd = authority.start_etcd(&["--client-cert-auth", &trusted]);
    let anonymous = EtcdSettings { ca: Some(authority.certificate()), ..settings(&etcd) };
    let (certificate, key) = stranger.issue("semel");
    let identity = Some((certificate.clone(), key.clone()));
    let store: &dyn Store = &Etcd::new(EtcdSettings { identity, ..anonymous.clone() }).unwrap();
    let (refused, ()) =
        tokio::join!(store.grant(5), assert_refused(anonymous, "client certificate"));
    assert!(matches!(refused, Err(Error::Unavailable(_))));

    let renewed = authority.issue("semel");
    fs::copy(renewed.0, certificate).unwrap();
    fs::copy(renewed.1, key).unwrap();
    store.await_writable().await;
}

#[test]
fn bad_certificates_are_refused_by_name() {
    let authority = Authority::new();
    let (ca, missing) = (authority.certificate(), authority.dir.path().join("missing.pem"));
    let ((certificate, key), (_, other_key)) = (authority.issue("a"), authority.issue("b"));
    for (url, ca, identity, words) in [
        ("http://a:1", &ca, None, "must be https://"),
        ("a:1", &missing, None, "missing.pem"),
        ("a:1", &key, None, "a.key\" holds no PEM certificate"),
        ("a:1", &ca, Some((certificate.clone(), missing.clone())), "missing.pem"),
        ("a:1", &ca, Some((certificate.clone(), other_key)), "b.key"),
        ("a:1", &ca, Some((key.clone(), certificate.clone())), "a.pem"),
    ] {
        let (endpoints, ca) = (vec![url.into()], Some(ca.clone()));
        let error = Etcd::new(EtcdSettings { endpoints, ca, identity, ..Default::default() }).err();
        let message = format!("{:#}", error.expect(words));
        assert!(message.contains(words), "{message}");
    }
}

/// Turns auth on, with a user `semel` whose role reaches only `/semel/`.
async fn enable_auth(etcd: &test_servers::etcd::Etcd) {
    let mut root = plain_client(etcd).await;
    for name in ["root", "semel"] {
        root.role_add(name).await.unwrap();
        root.user_add(name, "secret", None).await.unwrap();
        root.user_grant_role(name, name).await.unwrap();
    }
    let prefix = Permission::read_write("/semel/").with_prefix();
    root.role_grant_permission("semel", prefix).await.unwrap();
    root.auth_enable().await.unwrap();
}

fn logging_in(etcd: &test_servers::etcd::Etcd, password: &str) -> EtcdSettings {
    EtcdSettings { login: Some(("semel".into(), password.into())), ..settings(etcd) }
}

#[tokio::test]
async fn a_role_limited_to_the_prefix_can_do_everything() {
    let etcd = test_servers::etcd::Etcd::start_with(1, &["--bcrypt-cost=4"]);
    // The login is given before etcd asks for one.
    let connected = connect(logging_in(&etcd, "secret")).await;
    let store: &dyn Store = &connected;
    store.write([put("k", "")]).await;
    enable_auth(&etcd).await;

    let lease = store.grant(3600).await.unwrap();
    store.apply(&[writing([put_on(lease, "a")]), writing([put("b", "")])]).await.unwrap();
    let prefix = crate::store::Guard::NothingNewer { prefix: bytes("z"), revision: 0 };
    assert!(store.passes([prefix]).await);
    let revision = store.get("a").await.unwrap().revision;
    let revoking = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        store.revoke(lease).await
    };
    assert_eq!(
        tokio::join!(connected.watch(bytes("a"), Seen::At(revision)), revoking),
        (Some(()), Ok(()))
    );
    assert!(!store.fullness().await.unwrap().exhausted);
    assert!(connected.inspect().await.unwrap().accepts_widest_txn);
}

#[tokio::test]
async fn a_token_is_renewed_when_it_expires_and_when_etcd_restarts() {
    let etcd = test_servers::etcd::Etcd::start_with(1, &["--bcrypt-cost=4", "--auth-token-ttl=1"]);
    enable_auth(&etcd).await;
    let connected = connect(logging_in(&etcd, "secret")).await;
    let store: &dyn Store = &connected;

    let first = connected.cluster.session().await.unwrap();
    while !first.ended.is_cancelled() {
        // Every use extends the token, and etcd drops idle ones once a second.
        tokio::time::sleep(Duration::from_millis(2500)).await;
        store.write([put("k", "")]).await;
    }
    etcd.restart(0);
    store.await_writable().await;
}

#[tokio::test]
async fn a_refused_login_names_its_cause() {
    let etcd = test_servers::etcd::Etcd::start_with(1, &["--bcrypt-cost=4"]);
    enable_auth(&etcd).await;
    let elsewhere = EtcdSettings { prefix: "/other".into(), ..logging_in(&etcd, "secret") };
    tokio::join!(
        assert_refused(logging_in(&etcd, "wrong"), "invalid user ID or password"),
        assert_refused(settings(&etcd), "user name is empty"),
        assert_refused(elsewhere, "permission denied"),
    );
}
