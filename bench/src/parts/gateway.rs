//! What the gateway adds to an upstream that does no work.

use anyhow::{Result, ensure};
use axum::{Router, body::Bytes, http::StatusCode, routing::post};
use tokio::net::TcpListener;

use super::CLIENTS;
use crate::{
    Bench,
    load::{self, RESPONSE_BYTES, Run, Sample},
    peers::etcd::Etcd,
    report::{Rounds, Table},
    semel::Semel,
};

const BARE_RATE: &str = "Bare upstream, requests a second";
const RATE: &str = "Gateway, requests a second";
const BARE_LATENCY: &str = "Bare upstream, one client's median ms";
const LATENCY: &str = "Gateway, one client's median ms";

pub async fn beside_upstream(bench: &Bench) -> Result<Table> {
    let upstream = serve_upstream().await?;
    let mut rounds = Rounds::default();
    for _ in 0..bench.rounds {
        let etcd = Etcd::start(1).await?;
        let semel = Semel::on_etcd(bench, &etcd, 1).await?;
        let (_gateway, url) = semel.gateway(&upstream, "").await?;
        for (url, latency, rate) in [(&upstream, BARE_LATENCY, BARE_RATE), (&url, LATENCY, RATE)] {
            rounds.note(latency, pay(url, 1, bench).await?.median_ms);
            rounds.note(rate, pay(url, CLIENTS, bench).await?.per_second);
        }
    }
    Ok(rounds.compare("Figure", &[(LATENCY, BARE_LATENCY), (RATE, BARE_RATE)]))
}

/// Returns the upstream's URL.
pub async fn serve_upstream() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let paid = async |_: Bytes| (StatusCode::CREATED, Sample::new().response);
    tokio::spawn(axum::serve(listener, Router::new().route("/payments", post(paid))).into_future());
    Ok(url)
}

pub async fn pay(url: &str, clients: usize, bench: &Bench) -> Result<Run> {
    let payer = Payer { client: reqwest::Client::new(), url: format!("{url}/payments") };
    load::run(vec![payer; clients], bench.duration()).await
}

/// Posts a payment under a new key.
#[derive(Clone)]
struct Payer {
    client: reqwest::Client,
    url: String,
}

impl load::Client for Payer {
    async fn operate(&mut self) -> Result<()> {
        let Sample { scope, key, .. } = Sample::new();
        let request = (self.client.post(&self.url))
            .header("Account", scope)
            .header("Idempotency-Key", key)
            .header("Content-Type", "application/json")
            .body(r#"{"amount":"1250.00","currency":"EUR"}"#);
        let response = request.send().await?;
        let (status, body) = (response.status(), response.bytes().await?);
        ensure!((status, body.len()) == (StatusCode::CREATED, RESPONSE_BYTES), "got {status}");
        Ok(())
    }
}
