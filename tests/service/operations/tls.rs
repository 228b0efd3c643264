//! TLS and certificates, from callers and to etcd.

use semel::proto::{ListRecordsRequest, Outcome, admin_client::AdminClient};
use tonic::{
    Code,
    transport::{self, Certificate, Channel, ClientTlsConfig, Endpoint},
};

use super::fixtures::{
    Authority, Client, Files, Identity, POLICY, Run, etcdctl, is_serving, on_any_port, reloads,
    semel, serve,
};
use crate::support::{Cluster, Etcd, Launch, Replica, request, response};

/// Writes the server's files, and gives the flags that name them.
fn with_tls(launch: Launch, files: &Files, authority: &Authority) -> Launch {
    let server = authority.issue("semel", &["127.0.0.1"]);
    launch
        .flag("--tls-cert", files.write("server.pem", server.certificate))
        .flag("--tls-key", files.write("server-key.pem", server.key))
        .flag("--tls-client-ca", files.write("ca.pem", authority.pem()))
}

fn connect(replica: &Replica, authority: &Authority, identity: Option<&Identity>) -> Channel {
    let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority.pem()));
    if let Some(Identity { certificate, key }) = identity {
        tls = tls.identity(transport::Identity::from_pem(certificate, key));
    }
    let endpoint = Endpoint::from_shared(format!("https://{}", replica.address)).unwrap();
    endpoint.tls_config(tls).unwrap().connect_lazy()
}

async fn list(channel: Channel) -> Code {
    let listed = AdminClient::new(channel).list_records(ListRecordsRequest::default()).await;
    listed.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn a_client_is_known_by_a_name_in_its_certificate_or_by_its_token() {
    let (files, authority, staff) =
        (Files::new(), Authority::new(), Client::new("a --admin").await);
    let entry = |name: &str| {
        format!("[[client]]\nname='b'\ncertificate='{name}'\nnamespaces=['*']\nadmin=true\n")
    };
    let entries = [staff.entry.clone(), entry("shop.example"), entry("spiffe://example/shop")];
    let clients = files.write("clients.toml", entries.concat());
    let cluster =
        serve(POLICY, |launch| with_tls(launch, &files, &authority).flag("--clients", clients))
            .await;

    for (common_name, names, expected) in [
        ("x", &["www.example", "shop.example"][..], Code::Ok),
        ("x", &["spiffe://example/shop"], Code::Ok),
        ("shop.example", &[], Code::Ok),
        ("shop.example", &["other.example"], Code::Unauthenticated),
    ] {
        let identity = authority.issue(common_name, names);
        assert_eq!(
            list(connect(&cluster, &authority, Some(&identity))).await,
            expected,
            "{names:?}"
        );
    }
    let forged = Authority::new().issue("x", &["shop.example"]);
    assert_ne!(list(connect(&cluster, &authority, Some(&forged))).await, Code::Ok);
    assert_ne!(list(cluster.channel()).await, Code::Ok, "plain text");

    let command = semel(&format!("list --ledger https://{}", cluster.address))
        .flag("--ledger-ca", files.path("ca.pem"));
    Run::of(command.clone()).await.fails(4, "BAD_CREDENTIALS");
    Run::of(command.clone().env("SEMEL_TOKEN", &staff.token)).await.text();
    let shop = authority.issue("x", &["shop.example"]);
    let command = command
        .flag("--ledger-cert", files.write("shop.pem", shop.certificate))
        .flag("--ledger-key", files.write("shop-key.pem", shop.key));
    Run::of(command.clone()).await.text();
    Run::of(command.env("SEMEL_TOKEN", "wrong")).await.fails(4, "BAD_CREDENTIALS");
}

#[tokio::test]
async fn without_a_clients_file_a_client_authority_demands_a_certificate_except_for_health() {
    let (files, authority) = (Files::new(), Authority::new());
    let cluster = serve(POLICY, |launch| with_tls(launch, &files, &authority)).await;
    let anonymous = connect(&cluster, &authority, None);
    assert_eq!(list(anonymous.clone()).await, Code::Unauthenticated);
    is_serving(anonymous).await.unwrap();
    let shop = authority.issue("shop", &[]);
    assert_eq!(list(connect(&cluster, &authority, Some(&shop))).await, Code::Ok);
}

#[tokio::test]
async fn certificates_are_replaced_without_a_restart_and_never_by_half() {
    let (files, old, new) = (Files::new(), Authority::new(), Authority::new());
    let cluster = serve(POLICY, |launch| with_tls(launch, &files, &old)).await;
    let (old_shop, new_shop) = (old.issue("shop", &[]), new.issue("shop", &[]));

    let server = new.issue("semel", &["127.0.0.1"]);
    files.write("server.pem", format!("\u{feff}{}", server.certificate.replace('\n', "\r\n")));
    reloads(&cluster, "tls", "rejected", 1).await;
    let open = connect(&cluster, &old, Some(&old_shop));
    assert_eq!(list(open.clone()).await, Code::Ok);

    files.write("server-key.pem", server.key);
    reloads(&cluster, "tls", "applied", 1).await;
    files.write("ca.pem", new.pem());
    reloads(&cluster, "tls", "applied", 2).await;
    assert_eq!(list(connect(&cluster, &new, Some(&new_shop))).await, Code::Ok);
    assert_ne!(list(connect(&cluster, &new, Some(&old_shop))).await, Code::Ok);
    assert_eq!(list(open).await, Code::Ok);
}

#[tokio::test]
async fn a_key_that_is_not_the_certificates_stops_start_up() {
    let (files, authority) = (Files::new(), Authority::new());
    let launch = on_any_port(semel("serve")).flag("--data-dir", files.path("data"));
    let launch = with_tls(launch, &files, &authority);
    files.write("server-key.pem", authority.issue("other", &[]).key);
    Run::of(launch.clone()).await.fails(1, "do not make a pair");
    files.write("server-key.pem", "");
    Run::of(launch).await.fails(1, "no unencrypted PEM private key");
}

#[tokio::test]
async fn etcd_is_reached_with_a_certificate_and_a_user_limited_to_the_prefix() {
    let (files, authority) = (Files::new(), Authority::new());
    let identity = authority.issue("", &["127.0.0.1"]);
    let [ca, cert, key] =
        [("ca", authority.pem()), ("cert", identity.certificate), ("key", identity.key)]
            .map(|(name, pem)| files.write(name, pem).to_str().unwrap().to_owned());
    let tls = ["--trusted-ca-file", &ca, "--cert-file", &cert, "--key-file", &key];
    let auth = ["--client-cert-auth", "--enable-grpc-gateway=false", "--bcrypt-cost=4"];
    let etcd = Etcd::start_with(1, &[&tls[..], &auth].concat());
    for command in [
        "user add root:root-password",
        "user grant-role root root",
        "user add semel:semel-password",
        "role add semel",
        "role grant-permission semel --prefix readwrite /payments/",
        "user grant-role semel semel",
        "auth enable",
    ] {
        let tls = ["--cacert", &ca, "--cert", &cert, "--key", &key];
        etcdctl(&etcd, &tls.into_iter().chain(command.split(' ')).collect::<Vec<_>>());
    }
    let flags = |launch: Launch, password: &str| {
        (launch.flag("--etcd-ca", &ca).flag("--etcd-cert", &cert).flag("--etcd-key", &key))
            .flag("--etcd-prefix", "/payments")
            .flag("--etcd-user", "semel")
            .env("SEMEL_ETCD_PASSWORD", password)
    };

    let mut cluster = Cluster::without_replicas(Some(etcd), POLICY);
    cluster.add(flags(cluster.serve(), "semel-password").env("SEMEL_LOG", "trace")).await;
    cluster.complete(&request("key"), response("paid")).await;
    // A restart makes etcd forget the tokens that it gave out.
    cluster.etcd().restart(0);
    assert_eq!(cluster.outcome(&request("key")).await, Outcome::Replayed);
    assert!(!cluster.process.output().contains("semel-password"));

    let doctor = semel("doctor").flag("--etcd", &cluster.etcd().urls()[0]);
    assert!(Run::of(flags(doctor.clone(), "semel-password")).await.text().contains("the leader"));
    let denied = Run::of(flags(doctor, "wrong")).await;
    assert!(denied.code == 1 && denied.stdout.contains("password"), "{denied:?}");
}
