//! Replies that are lost, callers that give up, and a ledger that cannot take a Commit yet.

use std::{net::SocketAddr, time::Duration};

use etcd_client::{AlarmAction, AlarmOptions, AlarmType};
use semel::{
    client::{Attempt, Client, Error, reason},
    proto::{ErrorReason, Outcome, State},
};
use tokio::{
    io::{AsyncWriteExt, copy, copy_bidirectional, sink},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinSet, yield_now},
    time::timeout,
};

use super::{DEFAULT_POLICY, Worked, done, must_not_run, start, state};
use crate::{
    gateway::rig::read_through,
    support::{BuildReserve, Cluster, Store, admit, eventually, request, response},
};

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Up,
    /// Calls arrive, and their replies do not.
    OneWay,
    Down,
    /// The Reserve of the key `scolded` gets HTTP/2's ENHANCE_YOUR_CALM, and then the link is up.
    Scolding,
}

/// An empty SETTINGS frame, and a GOAWAY with the error 11.
const SETTINGS_AND_GOAWAY: &[u8] = b"\0\0\0\x04\0\0\0\0\0\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\x0b";

/// A client whose way to the ledger can be changed. Each change breaks the open connections.
async fn behind_link(ledger: SocketAddr, link: Link) -> (Client, watch::Sender<Link>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new([format!("http://{}", listener.local_addr().unwrap())]).unwrap();
    let (control, link) = watch::channel(link);
    let own_control = control.clone();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut link, scolded) = (link.clone(), own_control.clone());
            let now = *link.borrow_and_update();
            let mut far = TcpStream::connect(ledger).await.unwrap();
            let carry = async move {
                if now == Link::Up {
                    let _ = copy_bidirectional(&mut near, &mut far).await;
                } else if now == Link::Scolding {
                    read_through(&mut near, "scolded").await;
                    near.write_all(SETTINGS_AND_GOAWAY).await.unwrap();
                    scolded.send_replace(Link::Up);
                } else if now == Link::OneWay {
                    let ((mut replies, mut calls), mut nowhere) = (far.split(), sink());
                    let _ =
                        tokio::join!(copy(&mut near, &mut calls), copy(&mut replies, &mut nowhere));
                }
            };
            tokio::spawn(async move {
                tokio::select! { () = carry => {}, _ = link.changed() => {} }
            });
        }
    });
    (client, control)
}

#[tokio::test]
async fn the_work_is_told_when_its_hold_is_lost() {
    let (ledger, _) = start("[namespace.default]\nhold = '2s'").await;
    let (client, link) = behind_link(ledger.address, Link::Up).await;
    let get_cut_off = async |attempt: Attempt| -> Worked {
        link.send_replace(Link::Down);
        attempt.lost().await;
        eventually("it lapses", async || state(&ledger).await == Some(State::Abandoned)).await;
        ledger.complete(&request("k").resuming(), response("taken over")).await;
        link.send_replace(Link::Up);
        assert!(attempt.checkpoint(1, "late").await.is_err() && attempt.is_lost());
        Ok(response("late"))
    };
    let Err(Error::NotCommitted { response, status }) =
        client.once(request("k"), get_cut_off).await
    else {
        panic!("the Commit is refused")
    };
    assert_eq!((&response.body[..], reason(&status)), (&b"late"[..], ErrorReason::ReservationLost));
}

#[tokio::test]
async fn a_reserve_whose_reply_was_lost_gets_its_own_reservation() {
    let (ledger, _) = start("[namespace.default.limit.calls]\nmax = 9\nwindow = '24h'").await;
    let (client, link) = behind_link(ledger.address, Link::OneWay).await;
    let client = client.resend_for(crate::support::PATIENCE);
    let (answer, ()) = tokio::join!(client.once(request("k"), done), async {
        eventually("the Reserve applies", async || state(&ledger).await.is_some()).await;
        link.send_replace(Link::Up);
    });
    assert_eq!(answer.unwrap().outcome, Outcome::Acquired);
    assert_eq!(client.admit(admit()).await.unwrap().usage[0].used, 2);
}

#[tokio::test]
async fn a_reserve_that_applied_but_failed_frees_its_key_later() {
    let (ledger, _) = start(DEFAULT_POLICY).await;
    let (client, link) = behind_link(ledger.address, Link::OneWay).await;
    let client = client.resend_for(Duration::ZERO);
    let (answer, ()) = tokio::join!(client.once(request("k"), must_not_run), async {
        eventually("the Reserve applies", async || state(&ledger).await.is_some()).await;
        link.send_replace(Link::Down);
    });
    assert!(matches!(answer, Err(Error::Ledger(_))));
    link.send_replace(Link::Up);
    eventually("the key is free", async || state(&ledger).await.is_none()).await;
}

#[tokio::test]
async fn a_call_is_resent_when_its_connection_is_ended_for_sending_too_much() {
    let (ledger, _) = start(DEFAULT_POLICY).await;
    let (client, _link) = behind_link(ledger.address, Link::Scolding).await;
    assert_eq!(client.once(request("scolded"), done).await.unwrap().outcome, Outcome::Acquired);
}

#[tokio::test]
async fn a_call_that_is_dropped_during_its_reserve_frees_its_key() {
    let (ledger, _) = start(DEFAULT_POLICY).await;
    let (client, link) = behind_link(ledger.address, Link::OneWay).await;
    tokio::select! {
        _ = client.once(request("k"), must_not_run) => panic!("no reply can arrive"),
        () = eventually("the Reserve applies", async || state(&ledger).await.is_some()) => {}
    }
    link.send_replace(Link::Up);
    eventually("the key is free", async || state(&ledger).await.is_none()).await;
}

#[tokio::test]
async fn a_call_that_is_dropped_while_it_waits_takes_no_key() {
    let (ledger, client) = start("[namespace.default]\nwait = '50s'").await;
    let holder = ledger.acquire(&request("k")).await;
    let waiting = client.once(request("k"), must_not_run);
    assert!(timeout(Duration::from_millis(200), waiting).await.is_err());
    ledger.release(&holder.token, true).await.unwrap();
    client.withdrawn().await;
    assert_eq!(state(&ledger).await, None);
}

#[tokio::test]
async fn duplicates_that_wait_keep_out_neither_other_keys_nor_the_commit() {
    // Together, two replicas would let more duplicates wait than a client has places.
    let ledger = Cluster::start(Store::Etcd, 2, "[namespace.default]\nwait = '60s'").await;
    let urls = ledger.replicas.iter().map(|replica| format!("http://{}", replica.address));
    let client = Client::new(urls).unwrap();
    // The Commit gets one round of tries, which ends long before the duplicates stop waiting.
    let client = client.commit_for(Duration::ZERO);
    let mut duplicates = JoinSet::new();
    let gather_duplicates = async |_| -> Worked {
        for _ in 0..3000 {
            let client = client.clone();
            duplicates.spawn(async move { client.once(request("k"), must_not_run).await });
        }
        // The duplicates go first.
        yield_now().await;
        let other = client.once(request("other"), done);
        timeout(Duration::from_secs(40), other).await.unwrap().unwrap();
        Ok(response("done"))
    };
    client.once(request("k"), gather_duplicates).await.unwrap();
}

#[tokio::test]
async fn a_commit_is_resent_until_a_full_store_has_room() {
    let ledger = Cluster::start(Store::Etcd, 1, DEFAULT_POLICY).await;
    let client = Client::new([format!("http://{}", ledger.address)]).unwrap();
    let mut etcd = etcd_client::Client::connect(ledger.etcd().urls(), None).await.unwrap();
    let mut member = AlarmOptions::new();
    member.with_member(etcd.status().await.unwrap().header().unwrap().member_id());
    let alarm = async |action| {
        etcd.clone().alarm(action, AlarmType::Nospace, Some(member.clone())).await.unwrap();
    };

    let (filled, is_full) = tokio::sync::oneshot::channel();
    let fill_the_store = async |_| -> Worked {
        alarm(AlarmAction::Activate).await;
        filled.send(()).unwrap();
        Ok(response("done"))
    };
    let (answer, ()) = tokio::join!(client.once(request("k"), fill_the_store), async {
        is_full.await.unwrap();
        eventually("the Commit is refused", async || {
            ledger.ops_get("/metrics").await.unwrap().1.contains("LEDGER_FULL")
        })
        .await;
        alarm(AlarmAction::Deactivate).await;
    });
    assert_eq!(answer.unwrap().outcome, Outcome::Acquired);
    assert_eq!(state(&ledger).await, Some(State::Committed));
}
