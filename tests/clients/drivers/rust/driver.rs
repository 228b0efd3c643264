//! The Rust client's driver.

use std::{collections::HashMap, fs, io, time::Duration};

use opentelemetry::{propagation::TextMapPropagator, trace::TracerProvider};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracerProvider};
use semel_client::{
    Attempt, Client, Failure,
    proto::{AdmitResponse, Checkpoint, Outcome, ReserveResponse, Response},
};
use serde_json::json;
use tokio::{sync::mpsc, task::AbortHandle};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tracing::{Instrument, Span, level_filters::LevelFilter};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::prelude::*;

use crate::protocol::{
    Order, Reply, decode, done, encode, ledger_error, other_error, replied, run_error, write,
};

type Inbox = mpsc::UnboundedReceiver<Order>;

#[derive(Default)]
struct Driver {
    clients: HashMap<u64, Client>,
    runs: HashMap<u64, (mpsc::UnboundedSender<Order>, AbortHandle)>,
}

pub fn obey_orders() -> anyhow::Result<()> {
    let tracer = SdkTracerProvider::builder().build().tracer("driver");
    let traces = tracing_opentelemetry::layer().with_tracer(tracer);
    tracing_subscriber::registry().with(traces).with(LevelFilter::INFO).init();

    let mut driver = Driver::default();
    for line in io::stdin().lines() {
        driver.dispatch(serde_json::from_str(&line?)?);
    }
    Ok(())
}

impl Driver {
    fn dispatch(&mut self, order: Order) {
        let id = order.id;
        match (order.r#do.as_str(), order.work) {
            ("cancel", Some(work)) => {
                self.runs[&work].1.abort();
                write(id, done());
            }
            (_, Some(work)) => self.runs[&work].0.send(order).expect("the work has not ended"),
            ("connect", _) => {
                let connected = connect(order).map(|client| self.clients.insert(id, client));
                write(id, connected.map_err(other_error).and_then(|_| done()));
            }
            // Closing consumes a client, so a program that used it again would not compile.
            ("close", _) => {
                let client = self.clients.remove(&order.client);
                self.start(client, order);
            }
            _ => self.start(self.clients.get(&order.client).cloned(), order),
        }
    }

    fn start(&mut self, client: Option<Client>, order: Order) {
        let id = order.id;
        let Some(client) = client else { return write(id, Err(other_error("it is closed"))) };
        let (to_work, inbox) = mpsc::unbounded_channel();
        let span = span_of(&order);
        let task = tokio::spawn(obey(client, order, inbox).instrument(span));
        self.runs.insert(id, (to_work, task.abort_handle()));
        tokio::spawn(async move { write(id, task.await.map_err(other_error).flatten()) });
    }
}

fn connect(order: Order) -> anyhow::Result<Client> {
    let mut tls = None;
    if let Some(ca) = order.ca {
        tls = Some(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs::read(ca)?)));
    }
    if let Some((cert, key)) = order.cert.zip(order.key) {
        let identity = Identity::from_pem(fs::read(cert)?, fs::read(key)?);
        tls = Some(tls.unwrap_or_default().identity(identity));
    }
    let mut client = Client::with_tls(order.urls, tls)?;
    if let Some(token) = order.token {
        client = client.token(&token)?;
    }
    if let Some(millis) = order.resend_for_ms {
        client = client.resend_for(Duration::from_millis(millis));
    }
    if let Some(millis) = order.commit_for_ms {
        client = client.commit_for(Duration::from_millis(millis));
    }
    Ok(client)
}

fn span_of(order: &Order) -> Span {
    if order.traceparent.is_empty() {
        return Span::none();
    }
    let carrier = HashMap::from([("traceparent".to_owned(), order.traceparent.clone())]);
    let span = tracing::info_span!("order");
    span.set_parent(TraceContextPropagator::new().extract(&carrier)).unwrap();
    span
}

async fn obey(client: Client, order: Order, inbox: Inbox) -> Reply {
    let (request, work) = (&order.request, |attempt| work(order.id, attempt, inbox));
    match (order.r#do.as_str(), order.method.as_str()) {
        ("close", _) => {
            client.close().await;
            done()
        }
        ("once", _) => {
            let answer = client.once(decode(request), work).await.map_err(run_error)?;
            replied(Ok(ReserveResponse {
                outcome: answer.outcome.into(),
                response: Some(answer.response),
                refusal: answer.refusal,
                usage: answer.usage,
                ..ReserveResponse::default()
            }))
        }
        ("meter", _) => {
            let answer = client.meter(decode(request), work).await.map_err(run_error)?;
            let admitted = answer.outcome == Outcome::Exempt;
            replied(Ok(AdmitResponse { admitted, ..AdmitResponse::default() }))
        }
        (_, "Admit") => replied(client.admit(decode(request)).await),
        (_, "Settle") => replied(client.settle(decode(request)).await),
        (_, "GetUsage") => replied(client.get_usage(decode(request)).await),
        (_, "UpdateClaims") => replied(client.update_claims(decode(request)).await),
        (_, "Get") => replied(client.get(decode(request)).await),
        (_, "Batch") => replied(client.batch(decode(request)).await),
        unknown => panic!("no such order: {unknown:?}"),
    }
}

async fn work(
    id: u64,
    attempt: Attempt,
    mut inbox: Inbox,
) -> Result<Response, Failure<&'static str>> {
    write(id, Ok(json!({ "began": encode(attempt.reservation()) })));
    loop {
        let order = inbox.recv().await.ok_or("the input has ended")?;
        write(order.id, take_step(&attempt, &order).await);
        match (order.r#do.as_str(), order.how.as_str()) {
            ("return", _) => return Ok(decode(&order.response)),
            ("fail", "no_effect") => return Err(Failure::NoEffect("a secret")),
            ("fail", _) => return Err("a secret".into()),
            _ => {}
        }
    }
}

async fn take_step(attempt: &Attempt, order: &Order) -> Reply {
    match order.r#do.as_str() {
        "checkpoint" => {
            let Checkpoint { step, data } = decode(&order.checkpoint);
            attempt.checkpoint(step, data).await.map_err(ledger_error)?;
        }
        "is_lost" => return Ok(json!({ "lost": attempt.is_lost() })),
        "wait_lost" => attempt.lost().await,
        "give_back_claims" => attempt.give_back_claims(),
        "set_costs" => order.costs.iter().for_each(|(name, cost)| attempt.set_cost(name, *cost)),
        _ => {}
    }
    done()
}
