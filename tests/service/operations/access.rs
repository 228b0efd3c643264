//! Who may call, and in which namespaces.

use envoy_types::pb::envoy::service::ratelimit::v3::{
    RateLimitRequest, rate_limit_service_client::RateLimitServiceClient,
};
use semel::proto::{batch_request::item::Call, batch_response::item, *};
use tonic::{Code, Status};

use super::fixtures::{
    Client, Files, POLICY, Run, is_serving, log, metric, on_any_port, operator, reloads, semel,
    serve,
};
use crate::support::{
    BuildReserve, Cluster, admit, eventually, patiently, reason, request, response,
};

async fn serve_to(files: &Files, clients: &[&Client]) -> Cluster {
    let entries: String = clients.iter().map(|client| client.entry.as_str()).collect();
    serve(POLICY, |launch| launch.flag("--clients", files.write("clients.toml", entries))).await
}

async fn reserve(cluster: &Cluster, client: &Client, key: &str) -> Result<Reservation, Status> {
    let call = request(key).attempt_id("attempt");
    let reply = patiently(|| async { cluster.ledger().reserve(client.sends(call.clone())).await });
    Ok(reply.await?.reservation.unwrap())
}

#[tokio::test]
async fn without_clients_it_serves_only_on_loopback_unless_told_otherwise() {
    let files = Files::new();
    let exposed = semel("serve --listen 0.0.0.0:0 --ops-listen 127.0.0.1:0")
        .flag("--data-dir", files.path("data"));
    Run::of(exposed.clone()).await.fails(1, "--allow-anonymous");
    Run::of(exposed.clone().env("SEMEL_ALLOW_ANONYMOUS", "false")).await.fails(1, "--clients");
    exposed.arg("--allow-anonymous").spawn().prints("Listening for gRPC on 0.0.0.0:").await;
}

#[tokio::test]
async fn a_bad_clients_file_stops_start_up() {
    let files = Files::new();
    let clients = files.write("clients.toml", "[[client]]\nname = 'shop'\nnamespace = 'a'\n");
    let launch = semel("serve").flag("--data-dir", files.path("data")).flag("--clients", clients);
    Run::of(on_any_port(launch)).await.fails(1, "clients.toml: line 3: unknown field `namespace`");
}

#[tokio::test]
async fn token_keeps_the_secret_out_of_the_entry() {
    let made = Run::of(semel("token shop --namespace live,test --admin")).await;
    let token = made.stderr.lines().last().unwrap();
    assert!(token.starts_with("semel_") && !made.stdout.contains(token));
    let file: toml::Table = made.stdout.parse().unwrap();
    let hash = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(token));
    let expected = toml::toml! {
        [[client]]
        name = "shop"
        token_sha256 = hash
        namespaces = ["live", "test"]
        admin = true
    };
    assert_eq!(file, expected);
}

#[tokio::test]
async fn only_health_is_answered_without_a_known_token() {
    let (files, shop) = (Files::new(), Client::new("shop").await);
    let cluster = serve_to(&files, &[&shop]).await;
    let stranger = Client::new("shop").await;

    let none = cluster.try_reserve(&request("key")).await.unwrap_err();
    let unknown = reserve(&cluster, &stranger, "key").await.unwrap_err();
    let admin = cluster.admin().list_records(ListRecordsRequest::default()).await.unwrap_err();
    for status in [none, unknown, admin] {
        assert_eq!(status.code(), Code::Unauthenticated);
        assert_eq!(reason(&status), ErrorReason::BadCredentials);
    }
    assert_eq!(metric(&cluster, "semel_rejections_total", &["BAD_CREDENTIALS"]).await, Some(3.0));
    eventually("health", async || is_serving(cluster.channel()).await.unwrap()).await;
    assert_eq!(reserve(&cluster, &shop, "key").await.unwrap().attempt, 1);
}

#[tokio::test]
async fn tokens_and_record_ids_are_useless_to_a_client_of_another_namespace() {
    let (shop, other) = (Client::new("shop").await, Client::new("other -n other --admin").await);
    let files = Files::new();
    let cluster = serve_to(&files, &[&shop, &other]).await;
    let Reservation { token, record_id, .. } = reserve(&cluster, &shop, "key").await.unwrap();

    let commit = CommitRequest { token: token.clone(), ..Default::default() };
    let extend = ExtendRequest { token: token.clone(), ..Default::default() };
    let release = ReleaseRequest {
        token: token.clone(),
        no_effect: true,
        reason: String::new(),
        ..Default::default()
    };
    let get = |record| other.sends(GetRequest { record: Some(record) });
    let verdict = Some(resolve_request::Verdict::NoEffect(true));
    let resolve = ResolveRequest { record_id: record_id.clone(), attempt: 1, verdict };
    let change = SetOverrideRequest { r#override: Some(Override::default()), ..Default::default() };
    let (mut ledger, mut admin) = (cluster.ledger(), cluster.admin());
    let admitted = patiently(|| async { cluster.ledger().admit(shop.sends(admit())).await }).await;
    let ticket = admitted.unwrap().ticket;
    let mut envoy = RateLimitServiceClient::new(cluster.channel());
    let refusals = [
        envoy.should_rate_limit(other.sends(RateLimitRequest::default())).await.err(),
        ledger.reserve(other.sends(request("key"))).await.err(),
        ledger.reserve(other.sends(request("key").namespace("unknown"))).await.err(),
        ledger.commit(other.sends(commit.clone())).await.err(),
        ledger.extend(other.sends(extend.clone())).await.err(),
        ledger.release(other.sends(release.clone())).await.err(),
        ledger.get(get(get_request::Record::Key(request("key").key.unwrap()))).await.err(),
        ledger.get(get(get_request::Record::RecordId(record_id.clone()))).await.err(),
        ledger.admit(other.sends(admit())).await.err(),
        ledger
            .settle(other.sends(SettleRequest { ticket: ticket.clone(), ..<_>::default() }))
            .await
            .err(),
        ledger.extend(other.sends(ExtendRequest { ticket, ..Default::default() })).await.err(),
        ledger.get_usage(other.sends(GetUsageRequest::default())).await.err(),
        admin.reset_usage(other.sends(ResetUsageRequest::default())).await.err(),
        admin.reset_usage(shop.sends(ResetUsageRequest::default())).await.err(),
        ledger.update_claims(other.sends(UpdateClaimsRequest::default())).await.err(),
        admin.list_records(other.sends(ListRecordsRequest::default())).await.err(),
        admin.resolve(other.sends(resolve)).await.err(),
        admin.forget(other.sends(ForgetRequest { record_id: record_id.clone() })).await.err(),
        admin.redact(other.sends(RedactRequest { record_id })).await.err(),
        admin.set_override(other.sends(change)).await.err(),
        admin.list_overrides(other.sends(ListOverridesRequest::default())).await.err(),
        admin.list_claims(other.sends(ListClaimsRequest::default())).await.err(),
        admin.list_stranded_claims(other.sends(ListStrandedClaimsRequest::default())).await.err(),
        admin.list_stranded_claims(shop.sends(ListStrandedClaimsRequest::default())).await.err(),
        admin.clear_stranded_claims(other.sends(ClearStrandedClaimsRequest::default())).await.err(),
        admin.clear_stranded_claims(shop.sends(ClearStrandedClaimsRequest::default())).await.err(),
    ];
    for (index, refusal) in refusals.iter().enumerate() {
        assert_eq!(refusal.as_ref().map(reason), Some(ErrorReason::NotAllowed), "call {index}");
    }

    let calls = [
        Call::Reserve(request("new")),
        Call::Commit(commit),
        Call::Extend(extend),
        Call::Release(release),
        Call::Reserve(request("key").namespace("other").attempt_id("attempt")),
    ];
    let items = calls.map(|call| batch_request::Item { call: Some(call) }).into();
    let answers = ledger.batch(other.sends(BatchRequest { items })).await.unwrap().into_inner();
    let denied = answers.items.iter().map(|answer| match &answer.result {
        Some(item::Result::Failure(failure)) => failure.reason() == ErrorReason::NotAllowed,
        _ => false,
    });
    assert_eq!(denied.collect::<Vec<_>>(), [true, true, true, true, false]);

    let commit = CommitRequest { token, response: Some(response("paid")), ..Default::default() };
    patiently(|| async { cluster.ledger().commit(shop.sends(commit.clone())).await })
        .await
        .unwrap();
}

#[tokio::test]
async fn admin_is_for_admins_and_the_audit_log_names_them() {
    let (shop, staff) = (Client::new("shop").await, Client::new("maria -n * --admin").await);
    let files = Files::new();
    let cluster = serve_to(&files, &[&shop, &staff]).await;
    let Reservation { token, record_id, .. } = reserve(&cluster, &shop, "key").await.unwrap();
    let commit = CommitRequest { token, ..Default::default() };
    patiently(|| async { cluster.ledger().commit(shop.sends(commit.clone())).await })
        .await
        .unwrap();

    let redact = operator(&cluster, "redact").arg(&record_id);
    Run::of(redact.clone()).await.fails(4, "BAD_CREDENTIALS");
    Run::of(redact.clone().env("SEMEL_TOKEN", &shop.token)).await.fails(4, "NOT_ALLOWED");
    Run::of(operator(&cluster, "list").env("SEMEL_TOKEN", &shop.token))
        .await
        .fails(4, "NOT_ALLOWED");
    Run::of(redact.env("SEMEL_TOKEN", format!("{}\n", staff.token))).await.text();

    let audit: Vec<_> =
        log(&cluster).into_iter().filter(|line| line["target"] == "audit").collect();
    let line = audit.last().unwrap();
    assert_eq!((&line["client"], &line["record_id"]), (&"maria".into(), &record_id.into()));
}

#[tokio::test]
async fn a_token_is_rotated_without_a_restart_or_a_new_connection() {
    let (old, new) = (Client::new("shop").await, Client::new("shop").await);
    let files = Files::new();
    let cluster = serve_to(&files, &[&old]).await;

    files.write("clients.toml", format!("{}{}", old.entry, new.entry));
    reloads(&cluster, "clients", "applied", 1).await;
    files.write("clients.toml", "");
    reloads(&cluster, "clients", "rejected", 1).await;
    reserve(&cluster, &old, "first").await.unwrap();
    reserve(&cluster, &new, "second").await.unwrap();

    files.write("clients.toml", &new.entry);
    reloads(&cluster, "clients", "applied", 2).await;
    assert_eq!(reserve(&cluster, &old, "third").await.unwrap_err().code(), Code::Unauthenticated);
    reserve(&cluster, &new, "third").await.unwrap();
}

#[tokio::test]
async fn a_mistyped_namespace_lists_only_the_names_that_the_caller_may_use() {
    let (shop, all) = (Client::new("shop -n other,retired").await, Client::new("all -n *").await);
    let files = Files::new();
    let cluster = serve_to(&files, &[&shop, &all]).await;
    let refusal = async |client: &Client, namespace| {
        let call = client.sends(request("key").namespace(namespace));
        let status = cluster.ledger().reserve(call).await.unwrap_err();
        (reason(&status), status.message().rsplit("may use: ").next().unwrap().to_owned())
    };
    assert_eq!(
        refusal(&all, "othr").await,
        (ErrorReason::UnknownNamespace, "default, other".into())
    );
    assert_eq!(refusal(&shop, "retired").await, (ErrorReason::UnknownNamespace, "other".into()));
    for hidden in ["othr", "default"] {
        assert_eq!(refusal(&shop, hidden).await, (ErrorReason::NotAllowed, "other".into()));
    }
}
