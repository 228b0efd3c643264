//! Each size limit: the largest value passes, and the next is refused by name.

use super::vocabulary::*;

on_every_store!(
    each_field_of_reserve_has_a_limit,
    other_calls_have_the_same_limits,
    a_checkpoint_has_at_most_64_kib,
    a_message_has_at_most_4_mib,
    the_largest_response_replays,
    a_request_matches_at_most_16_rules,
    a_batch_has_at_most_1000_items,
    a_key_has_at_most_64_endpoints,
    json_deeper_than_128_levels_is_compared_as_bytes,
);

const PROJECTS: &str = "namespace.default.quota.projects = { max = 100, per = ['account'] }";

fn text(length: usize) -> String {
    "x".repeat(length)
}

fn projects(count: usize) -> impl Iterator<Item = Claim> {
    (0..count).map(|index| expiring(claim("projects", &index.to_string()), 3600))
}

#[track_caller]
fn assert_too_large(result: Result<impl std::fmt::Debug, Status>, field: &str, limit: usize) {
    let message = assert_bad_request(result, field).replace(',', "");
    let in_kib = format!("{} KiB", limit / 1024);
    assert!(message.contains(&limit.to_string()) || message.contains(&in_kib), "{message}");
}

async fn each_field_of_reserve_has_a_limit(store: Store) {
    type Grow = fn(ReserveRequest, usize) -> ReserveRequest;
    let fields: [(&str, usize, Grow); 10] = [
        ("scope", 512, |it, size| it.scope(&text(size))),
        ("method", 512, |it, size| it.route(&format!("{} /", text(size)))),
        ("path", 8192, |it, size| it.route(&format!("POST /a?{}", text(size - 3)))),
        ("attempt_id", 512, |it, size| it.attempt_id(&text(size))),
        ("attributes", 512, |it, size| it.attribute(&text(size), "value")),
        ("attributes", 512, |it, size| it.attribute("name", &text(size))),
        ("attributes", 32, |it, size| (1..size).fold(it, |it, n| it.attribute(&text(n), "v"))),
        ("labels", 2048, |it, size| it.label("a", &text(1023)).label("b", &text(size - 1025))),
        ("resource", 512, |it, size| it.claiming(claim("projects", &text(size)))),
        ("claims", 16, |it, size| projects(size).fold(it, BuildReserve::claiming)),
    ];
    let semel = Cluster::start(store, 1, PROJECTS).await;
    for (index, (field, limit, grow)) in fields.into_iter().enumerate() {
        let request = Owner::account("acme").request(&index.to_string());
        assert_too_large(semel.try_reserve(&grow(request.clone(), limit + 1)).await, field, limit);
        semel.complete(&grow(request, limit), response("done")).await;
    }
    let in_bytes = request("k").scope(&"é".repeat(257));
    assert_too_large(semel.try_reserve(&in_bytes).await, "scope", 512);
}

async fn other_calls_have_the_same_limits(store: Store) {
    let semel = Cluster::start(store, 1, PROJECTS).await;
    let (acme, long) = (Owner::account("acme"), Owner::account(&text(513)));
    for (field, limit, call) in [
        ("scope", 512, AdmitRequest { scope: text(513), ..admit() }),
        ("method", 512, AdmitRequest { method: text(513), ..admit() }),
        ("path", 8192, AdmitRequest { path: text(8193), ..admit() }),
        ("attributes", 512, AdmitRequest { attributes: long.attributes.clone(), ..admit() }),
    ] {
        assert_too_large(semel.try_admit(&call).await, field, limit);
    }
    for (field, limit, call) in [
        ("attributes", 512, long.take(projects(1))),
        ("resource", 512, acme.take([claim("projects", &text(513))])),
        ("take", 16, acme.take(projects(17))),
        ("give_back", 16, acme.give_back(projects(17))),
    ] {
        assert_too_large(semel.try_update(call).await, field, limit);
    }
    assert!(semel.update(acme.take(projects(16))).await.applied);
    assert_too_large(semel.get(&request("k").scope(&text(513))).await, "scope", 512);
    assert_too_large(semel.list_claims(long.listing("projects")).await, "attributes", 512);
}

async fn a_checkpoint_has_at_most_64_kib(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let token = semel.acquire(&request("k")).await.token;

    semel.extend(saving(&token, 1, &text(65_536))).await.unwrap();
    assert_too_large(semel.extend(saving(&token, 2, &text(65_537))).await, "checkpoint", 65_536);
    assert!(semel.get(&request("k")).await.unwrap().checkpoint == checkpoint(1, &text(65_536)));
}

async fn a_message_has_at_most_4_mib(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let upload = |size| request("k").body("application/octet-stream", text(size));

    assert_eq!(semel.try_reserve(&upload(4 << 20)).await.unwrap_err().code(), Code::OutOfRange);
    semel.acquire(&upload((4 << 20) - 1024)).await;
}

async fn the_largest_response_replays(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let mut incompressible = vec![0_u8; 1 << 20];
    rand::fill(&mut incompressible[..]);
    let token = semel.acquire(&request("k").label("a", &text(2047))).await.token;
    semel.extend(saving(&token, 1, &text(65_536))).await.unwrap();

    assert!(!semel.commit(&token, response(&incompressible)).await.unwrap().body_omitted);
    assert!(semel.replica(1).reserve(&request("k")).await.response.unwrap().body == incompressible);

    let token = semel.acquire(&request("larger")).await.token;
    assert!(semel.commit(&token, response(text((1 << 20) + 1))).await.unwrap().body_omitted);
}

async fn a_request_matches_at_most_16_rules(store: Store) {
    let limit = |name: &str, when| {
        format!("namespace.default.limit.{name} = {{ max = 9, window = '1h', when = {when} }}\n")
    };
    let sixteen: String = (1..=16).map(|length| limit(&text(length), "{}")).collect();
    let semel = Cluster::start(store, 1, &(sixteen + &limit("extra", "{ plan = 'free' }"))).await;

    assert_too_large(semel.try_reserve(&request("k").attribute("plan", "free")).await, "", 16);
    let usage = semel.reserve(&request("k")).await.usage;
    assert_eq!(usage.iter().map(|usage| usage.used).collect::<Vec<_>>(), [1; 16]);
}

async fn a_batch_has_at_most_1000_items(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let requests = |count| (0..count).map(|index: u32| request(&index.to_string()));

    let too_many = semel.batch(requests(1001).map(batch_request::item::Call::Reserve)).await;
    assert_too_large(too_many, "items", 1000);
    let replies = semel.reserve_all(requests(1000)).await;
    assert!(replies.iter().all(|reply| reply.outcome() == Acquired));
}

async fn a_key_has_at_most_64_endpoints(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let on_endpoint = |index| request("k").route(&format!("POST /orders/{index}"));
    let replies = semel.reserve_all((0..64).map(on_endpoint)).await;
    assert!(replies.iter().all(|reply| reply.outcome() == Acquired));

    assert_eq!(semel.replica(1).outcome(&on_endpoint(64)).await, Conflict);
    assert_eq!(semel.replica(1).outcome(&on_endpoint(63)).await, InProgress);
}

async fn json_deeper_than_128_levels_is_compared_as_bytes(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    for (levels, respaced) in [(128, Replayed), (129, Conflict), (100_000, Conflict)] {
        let nested = |core| {
            let body = format!("{}{core}{}", "[".repeat(levels), "]".repeat(levels));
            request(&levels.to_string()).json(&body)
        };
        semel.complete(&nested("1"), response("done")).await;
        assert_eq!(semel.outcome(&nested("1")).await, Replayed);
        assert_eq!(semel.outcome(&nested(" 1 ")).await, respaced, "{levels} levels");
    }
}
