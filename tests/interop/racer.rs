//! The Rust racer. test_race.py says what a racer does.

use std::env;

use anyhow::{Context, Result};
use semel::{
    client::{Client, Failure},
    proto::{Header, Key, Payload, ReserveRequest, Response, payload::Content},
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::new(env::var("REPLICAS")?.split(','))?;
    let mut payouts = JoinSet::new();
    for order in std::io::stdin().lines() {
        let (client, order) = (client.clone(), order?);
        payouts.spawn(async move {
            let report = pay(&client, &order).await;
            println!("{}", report.unwrap_or_else(|error| json!({ "error": format!("{error:#}") })));
        });
    }
    payouts.join_all().await;
    Ok(())
}

async fn pay(client: &Client, order: &str) -> Result<serde_json::Value> {
    let (key, amount) = order.split_once(' ').context("an order is a key and an amount")?;
    let sent = json!({ "amount": amount.parse::<f64>()?, "to": "Zoë" }).to_string();
    let request = ReserveRequest {
        key: Some(Key { scope: "interop".into(), value: key.into(), ..Key::default() }),
        payload: Some(Payload {
            content_type: "application/json".into(),
            content: Some(Content::Body(sent.clone().into())),
        }),
        wait: Some(prost_types::Duration { seconds: 60, nanos: 0 }),
        ..ReserveRequest::default()
    };
    let answer = client.once(request, async |_| call_bank(key).await).await?;
    let Response { status, headers, body, .. } = answer.response;
    Ok(json!({
        "key": key,
        "sent": sent,
        "outcome": answer.outcome as i32,
        "status": status,
        "headers": headers.iter().map(|header| [&header.name, &header.value]).collect::<Vec<_>>(),
        "body": hex::encode(body),
    }))
}

async fn call_bank(key: &str) -> Result<Response, Failure<std::io::Error>> {
    let mut bank = TcpStream::connect(env::var("BANK").unwrap_or_default()).await?;
    bank.write_all(format!("rust {key}\n").as_bytes()).await?;
    let mut receipt = Vec::new();
    bank.read_to_end(&mut receipt).await?;
    let headers = vec![Header { name: "Paid-By".into(), value: "rust".into() }];
    Ok(Response { status: 201, headers, body: receipt.into(), ..Response::default() })
}
