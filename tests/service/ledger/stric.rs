//! Stric's published rules, from its unchanged policy, on three replicas.

use super::vocabulary::*;

on_every_store!(
    a_key_has_8_to_64_characters,
    a_retry_replays_and_another_body_conflicts,
    a_key_belongs_to_one_api_key_and_one_endpoint,
    get_and_delete_take_no_key,
);

async fn start(store: Store) -> Cluster {
    Cluster::start(store, 3, include_str!("../../../examples/policies/stric.toml")).await
}

fn pix(key: &str) -> ReserveRequest {
    request(key).namespace("stric").scope("api-key-1").route("POST /pix").json(r#"{"amount":100}"#)
}

async fn a_key_has_8_to_64_characters(store: Store) {
    let semel = start(store).await;
    for (length, expected) in
        [(0, Invalid), (7, Invalid), (8, Acquired), (64, Acquired), (65, Invalid)]
    {
        for (index, character) in ["k", "ç", "😀"].into_iter().enumerate() {
            let key = character.repeat(length);
            assert_eq!(semel.replica(index).outcome(&pix(&key)).await, expected, "{key}");
        }
    }
}

async fn a_retry_replays_and_another_body_conflicts(store: Store) {
    let semel = start(store).await;
    let transfer = pix("transfer-1");
    let token = semel.replica(0).acquire(&transfer).await.token;
    let early = semel.replica(1).reserve(&transfer.clone().wait_seconds(0)).await;
    assert_eq!(refused(&early), (InProgress, 503, "IDEMPOTENCY_IN_PROGRESS"));

    semel.replica(2).commit(&token, response("sent")).await.unwrap();
    for replica in &semel.replicas {
        assert_eq!(replayed(&replica.reserve(&transfer).await), "sent");
        let changed = replica.reserve(&transfer.clone().json(r#"{"amount":101}"#)).await;
        assert_eq!(refused(&changed), (Conflict, 409, "IDEMPOTENCY_CONFLICT"));
    }

    semel.abandon(&pix("transfer-2")).await;
    let unknown = semel.replica(1).reserve(&pix("transfer-2")).await;
    assert_eq!(refused(&unknown), (Unresolved, 503, "IDEMPOTENCY_UNRESOLVED"));
}

async fn a_key_belongs_to_one_api_key_and_one_endpoint(store: Store) {
    let semel = start(store).await;
    let first = pix("transfer-1");
    let requests = [first.clone().scope("api-key-2"), first.clone().route("POST /charges"), first];
    for (index, request) in requests.iter().enumerate() {
        semel.replica(index).complete(request, response(index.to_string())).await;
    }
    for (index, request) in requests.iter().enumerate() {
        assert_eq!(replayed(&semel.replica(index + 1).reserve(request).await), index.to_string());
    }
}

async fn get_and_delete_take_no_key(store: Store) {
    let semel = start(store).await;
    for replica in &semel.replicas {
        for key in ["", "short", "transfer-1"] {
            assert_eq!(replica.outcome(&pix(key).route("GET /pix/1")).await, Exempt);
            assert_eq!(replica.outcome(&pix(key).route("DELETE /pix/keys/1")).await, Exempt);
        }
        assert_eq!(replica.outcome(&pix("").route("PATCH /pix/1")).await, Invalid);
    }
}
