//! The ledger that the fuzz targets start from, and the calls that they make to it.

use std::{collections::BTreeMap, sync::Arc, sync::LazyLock, time::Duration};

use futures_util::{FutureExt, future::LocalBoxFuture};
use rand::{Rng, SeedableRng, rngs::Xoshiro256PlusPlus};
use tokio::time::sleep;

use crate::{
    engine::{Context, Engine, Settings},
    ledger::Error,
    policy::Policy,
    proto::{self, get_request, resolve_request::Verdict},
    store::Store,
    testing::memory_store::MemoryStore,
};

const POLICY: &str = r#"
    [namespace.default]
    limit.sliding = { max = 3, window = "1m" }
    limit.fixed = { max = 3, window = "1m", algorithm = "fixed" }
    limit.bucket = { max = 3, window = "1m", algorithm = "bucket" }
    limit.tokens = { max = 90, period = "month", time_zone = "Asia/Tokyo", cost = "tokens" }
    limit.refill = { max = 90, window = "1h", algorithm = "bucket", cost = "tokens" }
    limit.running = { max = 3, algorithm = "concurrent" }
    quota.things = { max = 3, per = [] }
"#;
pub const SECOND: Duration = Duration::from_secs(1);
/// The keys of three records: one has a large response, one a compressed one, and one is abandoned.
pub const KEYS: [&str; 3] = ["large", "compressed", "abandoned"];

/// A real engine over a store that has one of each kind of value.
pub struct Ledger {
    pub store: Arc<dyn Store>,
    pub engine: Engine,
    pub context: Context,
    /// One for each of [`KEYS`].
    pub reservations: Vec<proto::Reservation>,
    pub ticket: String,
}

type Call<'a> = LocalBoxFuture<'a, Result<(), Error>>;

pub fn with_ledger(check: impl AsyncFnOnce(&Ledger)) {
    on_a_paused_clock(async { check(&Ledger::filled().await.unwrap()).await });
}

pub fn on_a_paused_clock<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(future)
}

impl Ledger {
    async fn filled() -> Result<Self, Error> {
        static PARSED: LazyLock<Policy> = LazyLock::new(|| Policy::parse(POLICY).unwrap());
        let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
        let began = tokio::time::Instant::now();
        let clock = Arc::new(move || 1_800_000_000_000 + began.elapsed().as_millis() as u64);
        let settings = Settings { clock, tick: 12 * SECOND, ..Settings::default() };
        let engine = Engine::start(store.clone(), PARSED.clone(), settings);
        let (context, reservations, ticket) = Default::default();
        let mut ledger = Self { store, engine, context, reservations, ticket };

        for key in KEYS {
            ledger.reservations.push(ledger.reserve(key).await?.reservation.unwrap());
        }
        let mut noise = vec![0; 4200];
        Xoshiro256PlusPlus::seed_from_u64(0).fill_bytes(&mut noise);
        ledger.commit(ledger.reservations[0].token.clone(), noise).await?;
        ledger.commit(ledger.reservations[1].token.clone(), vec![b'a'; 200]).await?;
        ledger.raise_limits().await?;
        let admit =
            proto::AdmitRequest { scope: "scope".into(), costs: costs(9), ..<_>::default() };
        ledger.ticket = ledger.engine.admit(admit, &ledger.context).await?.response.ticket;
        // Wait until the last hold has lapsed.
        sleep(4 * SECOND).await;
        Ok(ledger)
    }

    pub fn every_call(&self) -> Vec<Call<'_>> {
        let Self { engine, context, .. } = self;
        let claims = proto::ListClaimsRequest { quota: "things".into(), ..<_>::default() };
        let usage = proto::GetUsageRequest { scope: "scope".into(), ..<_>::default() };
        let mut calls = vec![
            call(engine.get_usage(usage, context)),
            call(self.reserve("new")),
            call(self.raise_limits()),
            call(self.list(String::new())),
            call(engine.list_claims(claims, context)),
            call(engine.list_overrides(<_>::default(), context)),
        ];
        for (key, it) in KEYS.iter().zip(&self.reservations) {
            calls.push(call(self.reserve(key)));
            calls.extend(self.calls_on(&it.token, &it.record_id));
        }
        calls.extend(self.calls_on_ticket(self.ticket.clone()));
        calls
    }

    pub fn calls_on_ticket(&self, ticket: String) -> [Call<'_>; 2] {
        let extend = proto::ExtendRequest { ticket: ticket.clone(), ..<_>::default() };
        let settle = proto::SettleRequest { ticket, costs: costs(20) };
        [
            call(self.engine.extend(extend, &self.context)),
            call(self.engine.settle(settle, &self.context)),
        ]
    }

    pub fn calls_on(&self, token: &str, id: &str) -> Vec<Call<'_>> {
        let Self { engine, context, .. } = self;
        let (token, id) = (|| token.to_owned(), || id.to_owned());
        let verdict = Some(Verdict::TakeOver(true));
        let resolve = proto::ResolveRequest { record_id: id(), attempt: 1, verdict };
        vec![
            call(self.get(get_request::Record::RecordId(id()))),
            call(engine.extend(proto::ExtendRequest { token: token(), ..<_>::default() }, context)),
            call(self.commit(token(), Vec::new())),
            call(engine.release(
                proto::ReleaseRequest {
                    token: token(),
                    no_effect: true,
                    reason: String::new(),
                    ..Default::default()
                },
                context,
            )),
            call(engine.resolve(resolve, context)),
            call(engine.redact(proto::RedactRequest { record_id: id() }, context)),
            call(engine.forget(proto::ForgetRequest { record_id: id() }, context)),
        ]
    }

    pub async fn reserve(&self, key: &str) -> Result<proto::ReserveResponse, Error> {
        let expire_time = Some(prost_types::Timestamp { seconds: 1_800_000_060, nanos: 0 });
        let request = proto::ReserveRequest {
            key: Some(named(key)),
            hold: SECOND.try_into().ok(),
            wait: Some(<_>::default()),
            resume: Some(true),
            costs: costs(9),
            claims: vec![proto::Claim {
                quota: "things".into(),
                resource: key.into(),
                expire_time,
            }],
            ..<_>::default()
        };
        Ok(self.engine.reserve(request, &self.context).await?.response)
    }

    async fn commit(&self, token: String, body: Vec<u8>) -> Result<proto::CommitResponse, Error> {
        let response = Some(proto::Response { body: body.into(), ..<_>::default() });
        let request = proto::CommitRequest { token, response, costs: costs(5), ..<_>::default() };
        self.engine.commit(request, &self.context).await
    }

    pub async fn get(&self, record: get_request::Record) -> Result<proto::GetResponse, Error> {
        self.engine.get(proto::GetRequest { record: Some(record) }, &self.context).await
    }

    pub async fn list(&self, page_token: String) -> Result<proto::ListRecordsResponse, Error> {
        let request = proto::ListRecordsRequest { page_size: 1, page_token, ..<_>::default() };
        self.engine.list_records(request, &self.context).await
    }

    pub async fn tokens_used(&self) -> u64 {
        let request = proto::GetUsageRequest { scope: "scope".into(), ..<_>::default() };
        let usage = self.engine.get_usage(request, &self.context).await.unwrap().usage;
        usage.iter().find(|usage| usage.rule == "tokens").unwrap().used
    }

    async fn raise_limits(&self) -> Result<(), Error> {
        for rule in ["sliding", "fixed", "bucket"] {
            let subject = [("scope".into(), "scope".into())].into();
            let wanted =
                proto::Override { rule: rule.into(), subject, max: Some(5), ..Default::default() };
            let request = proto::SetOverrideRequest { r#override: Some(wanted), ..<_>::default() };
            self.engine.set_override(request, &self.context).await?;
        }
        Ok(())
    }
}

fn call<'a, T>(future: impl Future<Output = Result<T, Error>> + 'a) -> Call<'a> {
    future.map(|result| result.map(drop)).boxed_local()
}

fn costs(tokens: u64) -> BTreeMap<String, u64> {
    [("tokens".into(), tokens)].into()
}

pub fn named(key: &str) -> proto::Key {
    proto::Key { scope: "scope".into(), value: key.into(), ..<_>::default() }
}
