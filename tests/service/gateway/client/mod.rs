//! The Rust client.

mod resending;

use semel::{
    client::{Attempt, Client, Error, Failure, SetupError, reason},
    proto::{ErrorReason, Outcome, Response, State, UpdateClaimsRequest},
};

use super::rig::DEFAULT_POLICY;
use crate::support::{
    BuildReserve, Cluster, Store, admit, claim, eventually, free_port, pairs, request, response,
};

type Worked = Result<Response, Failure<&'static str>>;

async fn start(policy: &str) -> (Cluster, Client) {
    let ledger = Cluster::start(Store::Embedded, 1, policy).await;
    let client = Client::new([format!("http://{}", ledger.address)]).unwrap();
    (ledger, client)
}

async fn done(_: Attempt) -> Worked {
    Ok(response("done"))
}

async fn must_not_run(_: Attempt) -> Worked {
    panic!("the work ran")
}

async fn state(ledger: &Cluster) -> Option<State> {
    ledger.get(&request("k")).await.ok().map(|record| record.state())
}

#[tokio::test]
async fn work_runs_once_past_a_dead_replica() {
    let ledger = Cluster::start(Store::Etcd, 1, DEFAULT_POLICY).await;
    let urls = [free_port(), ledger.address.port()].map(|port| format!("http://127.0.0.1:{port}"));
    let first = Client::new(&urls).unwrap().once(request("k"), done).await.unwrap();
    assert_eq!((first.outcome, first.response), (Outcome::Acquired, response("done")));

    // Each new client starts at a replica of its own choosing.
    for _ in 0..8 {
        let replay = Client::new(&urls).unwrap().once(request("k"), must_not_run).await.unwrap();
        assert_eq!((replay.outcome, &replay.response.body[..]), (Outcome::Replayed, &b"done"[..]));
    }
}

#[tokio::test]
async fn every_outcome_is_a_response_to_send() {
    let (_ledger, client) = start("[namespace.default.limit.calls]\nmax = 2\nwindow = '24h'").await;
    let exempt = client.once(request("").route("GET /payments"), done).await.unwrap();
    assert_eq!(exempt.outcome, Outcome::Exempt);
    assert!(exempt.response.headers.iter().any(|it| it.name.eq_ignore_ascii_case("ratelimit")));

    assert!(client.admit(admit()).await.unwrap().admitted);
    let limited = client.once(request("k"), must_not_run).await.unwrap();
    assert_eq!((limited.response.status, &*limited.refusal.unwrap().rule), (429, "calls"));

    let Err(Error::Ledger(status)) = client.once(request("k").namespace("no"), must_not_run).await
    else {
        panic!("an unknown namespace is an error")
    };
    assert_eq!(reason(&status), ErrorReason::UnknownNamespace);
}

#[tokio::test]
async fn a_failure_abandons_the_key_unless_it_had_no_effect() {
    let (ledger, client) = start(DEFAULT_POLICY).await;
    let failed = client.once(request("k"), async |_| Err(Failure::NoEffect("busy"))).await;
    assert!(matches!(failed, Err(Error::Work("busy"))));
    assert_eq!(state(&ledger).await, None);

    let fail_half_way = async |attempt: Attempt| -> Worked {
        attempt.checkpoint(1, "debited").await.unwrap();
        Err("crashed")?
    };
    assert!(matches!(client.once(request("k"), fail_half_way).await, Err(Error::Work("crashed"))));
    assert_eq!(client.once(request("k"), must_not_run).await.unwrap().outcome, Outcome::Unresolved);
    let abandoned = ledger.get(&request("k")).await.unwrap();
    assert_eq!(abandoned.release_reason, "&str");

    let resume = async |attempt: Attempt| -> Worked {
        assert_eq!(attempt.key_id(), abandoned.key_id);
        assert_eq!(attempt.reservation().attempt, 2);
        Ok(response(&attempt.reservation().checkpoint.as_ref().unwrap().data))
    };
    assert_eq!(
        client.once(request("k").resuming(), resume).await.unwrap().response.body,
        "debited"
    );
}

#[tokio::test]
async fn claims_are_kept_unless_the_work_gives_them_back() {
    let (_ledger, client) = start("[namespace.default.quota.seats]\nmax = 1\nper = ['team']").await;
    let seat = |key| request(key).attribute("team", "a").claiming(claim("seats", key));
    let decline = async |attempt: Attempt| -> Worked {
        attempt.give_back_claims();
        Ok(response("declined"))
    };
    client.once(seat("a"), decline).await.unwrap();
    assert_eq!(client.once(seat("b"), done).await.unwrap().outcome, Outcome::Acquired);
    assert_eq!(client.once(seat("c"), must_not_run).await.unwrap().outcome, Outcome::QuotaExceeded);

    let (attributes, give_back) = (pairs(&[("team", "a")]), vec![claim("seats", "b")]);
    let leave = UpdateClaimsRequest { attributes, give_back, ..Default::default() };
    assert!(client.update_claims(leave).await.unwrap().applied);
    assert_eq!(client.once(seat("c"), done).await.unwrap().outcome, Outcome::Acquired);
}

#[tokio::test]
async fn the_hold_is_extended_while_the_work_runs() {
    let (ledger, client) = start("[namespace.default]\nhold = '2s'").await;
    let outlast_another_hold = async |_| -> Worked {
        let other = request("never extended").hold_seconds(4);
        ledger.acquire(&other).await;
        eventually("it lapses", async || ledger.outcome(&other).await == Outcome::Unresolved).await;
        eventually("ours is held", async || state(&ledger).await == Some(State::InProgress)).await;
        Ok(response("done"))
    };
    client.once(request("k"), outlast_another_hold).await.unwrap();
}

#[tokio::test]
async fn a_body_too_large_to_send_is_omitted() {
    let (_ledger, client) = start(DEFAULT_POLICY).await;
    let large = async |_| -> Worked { Ok(response(vec![0; 5 << 20])) };
    assert_eq!(client.once(request("k"), large).await.unwrap().response.body.len(), 5 << 20);
    let retry = client.once(request("k"), must_not_run).await.unwrap();
    assert_eq!(retry.outcome, Outcome::NotReplayable);
}

#[tokio::test]
async fn a_client_that_cannot_work_is_not_made() {
    let tls = tonic::transport::ClientTlsConfig::new();
    assert!(matches!(Client::new([""; 0]), Err(SetupError::NoReplicas)));
    assert!(matches!(Client::new(["127.0.0.1:1"]), Err(SetupError::Scheme(_))));
    assert!(matches!(Client::with_tls(["http://127.0.0.1:1"], tls), Err(SetupError::Scheme(_))));
    let client = Client::new(["http://127.0.0.1:1"]).unwrap();
    assert!(matches!(client.token("two\nlines"), Err(SetupError::Token)));
}
