//! Reading records.

use super::vocabulary::*;

on_every_store!(
    a_record_shows_its_attempt_and_then_its_response,
    a_record_is_found_by_its_id,
    the_endpoint_may_be_left_out_while_there_is_only_one,
);

async fn by_id(semel: &Replica, id: &str) -> Result<Record, Status> {
    let call = GetRequest { record: Some(get_request::Record::RecordId(id.into())) };
    let reply = patiently(|| async { semel.ledger().get(call.clone()).await }).await?;
    Ok(reply.record.unwrap())
}

async fn a_record_shows_its_attempt_and_then_its_response(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let payment = request("k").label("order", "17");
    assert_fails(semel.get(&payment).await, ErrorReason::NoRecord);

    // A second's slack allows for stored times that are rounded down.
    let before = SystemTime::now() - Duration::from_secs(1);
    let held = semel.acquire(&payment).await;
    semel.extend(saving(&held.token, 1, "charged")).await.unwrap();

    let record = semel.replica(1).get(&payment).await.unwrap();
    assert_eq!((record.state(), record.attempt), (State::InProgress, 1));
    assert_eq!((&record.id, &record.labels), (&held.record_id, &payment.labels));
    let key = record.key.unwrap();
    assert_eq!([key.value, key.method, key.path, key.scope], ["k", "POST", "/payments", ""]);
    assert_eq!(record.checkpoint, checkpoint(1, "charged"));
    assert_eq!((record.response, record.commit_time), (None, None));
    for start in [record.create_time, record.attempt_time] {
        assert!((before..SystemTime::now()).contains(&time(start)));
    }
    assert!(time(record.hold_expire_time) >= before + Duration::from_secs(600));
    assert!(time(record.expire_time) >= before + Duration::from_secs(30 * 86_400));

    semel.commit(&held.token, response("paid")).await.unwrap();
    let done = semel.replica(1).get(&payment).await.unwrap();
    assert_eq!((done.state(), done.create_time), (State::Committed, record.create_time));
    assert_eq!((done.response, done.labels), (Some(response("paid")), payment.labels));
    assert!((time(done.create_time)..SystemTime::now()).contains(&time(done.commit_time)));
    let kept = time(done.expire_time).duration_since(time(done.commit_time)).unwrap();
    assert_eq!(kept.as_secs() / 3600, 24);
}

async fn a_record_is_found_by_its_id(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let first = semel.acquire(&request("k")).await;
    let found = by_id(semel.replica(1), &first.record_id).await.unwrap();
    assert_eq!(found, semel.get(&request("k")).await.unwrap());

    semel.release(&first.token, true).await.unwrap();
    let second = semel.acquire(&request("k")).await;
    assert_fails(by_id(&semel, &first.record_id).await, ErrorReason::NoRecord);
    assert_eq!(by_id(&semel, &second.record_id).await.unwrap().id, second.record_id);

    assert_bad_request(by_id(&semel, "not an id").await, "record_id");
    assert_fails(semel.ledger().get(GetRequest::default()).await, ErrorReason::BadRequest);
    assert_bad_request(semel.get(&request("k").scope("")).await, "scope");
    assert_fails(semel.get(&request("k").namespace("other")).await, ErrorReason::UnknownNamespace);
}

async fn the_endpoint_may_be_left_out_while_there_is_only_one(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let (anywhere, refund) = (request("k").route(""), request("k").route("POST /refunds"));
    let paid = semel.complete(&request("k"), response("paid")).await;
    assert_eq!(semel.get(&anywhere).await.unwrap().id, paid.record_id);
    assert_fails(semel.get(&refund).await, ErrorReason::NoRecord);
    assert_fails(semel.get(&request("k").scope("globex")).await, ErrorReason::NoRecord);

    let refunded = semel.complete(&refund, response("refunded")).await;
    assert_fails(semel.get(&anywhere).await, ErrorReason::BadRequest);
    assert_eq!(semel.get(&refund).await.unwrap().id, refunded.record_id);
}
