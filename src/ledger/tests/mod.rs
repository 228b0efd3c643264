//! Decisions under a clock that jumps. What needs a real store is in `tests/service`.

mod calendars;
mod envoy;
mod limits;
mod places;
mod quotas;
mod settling;

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use proptest::test_runner::{Config, RngSeed};

use super::{
    Admit, Decision, Draft, Error, Keyring, Marker, Millis, Moment, Namespaces, ReadUsage,
    SetOverride, Snapshot, Stop, Surroundings, proto_time,
};
use crate::{
    policy::Policy,
    proto,
    store::{Entry, LeaseId, Read, Revision, Step, Write},
};

/// Midnight UTC, and so the start of every fixed window.
const START: Millis = 20_000 * DAY;
const DAY: Millis = 24 * 3600 * 1000;

fn seeded() -> Config {
    Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// An Admit for the scope "acme".
fn call(attributes: &[(&str, &str)], costs: &[(&str, u64)]) -> proto::AdmitRequest {
    proto::AdmitRequest {
        scope: "acme".into(),
        attributes: attributes.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        costs: costs.iter().map(|&(name, cost)| (name.into(), cost)).collect(),
        ..Default::default()
    }
}

/// Decides one call at a time against a map, on leases that never end.
struct Ledger {
    namespaces: Namespaces,
    now: Millis,
    entries: BTreeMap<Bytes, Entry>,
    revision: Revision,
    /// The keys that the last call read or wrote, once for each time.
    keys_touched: usize,
    hold_lease: LeaseId,
}

impl Ledger {
    fn new(policy: &str) -> Self {
        let namespaces = Namespaces::new(&Policy::parse(policy).unwrap());
        Self {
            namespaces,
            now: START,
            entries: BTreeMap::new(),
            revision: 0,
            keys_touched: 0,
            hold_lease: LeaseId(1),
        }
    }

    /// A ledger whose one limit, "calls", has these settings.
    fn with_limit(settings: &str) -> Self {
        Self::new(&format!("[namespace.default.limit.calls]\n{settings}"))
    }

    fn try_admit(&mut self, request: proto::AdmitRequest) -> Result<proto::AdmitResponse, Error> {
        Ok(self.decide(Admit::new(&self.namespaces, &request, rand::random())?)?.response)
    }

    /// What the scope "acme" has used of the first limit.
    fn used(&mut self) -> u64 {
        let request = proto::GetUsageRequest { scope: "acme".into(), ..Default::default() };
        self.decide(ReadUsage::all(&self.namespaces, &request).unwrap().remove(0)).unwrap().used
    }

    fn set_override(&mut self, max: Option<u64>, expiry: Option<Millis>) -> Result<(), Error> {
        let (rule, subject) = ("calls".into(), [("scope".into(), "acme".into())].into());
        let wanted = proto::Override { rule, subject, max, expire_time: expiry.map(proto_time) };
        let request = proto::SetOverrideRequest { r#override: Some(wanted), ..Default::default() };
        self.decide(SetOverride::new(&self.namespaces, request)?).map(drop)
    }

    fn set_policy(&mut self, policy: &str) {
        self.namespaces = Self::new(policy).namespaces;
    }

    fn decide<D: Decision>(&mut self, decision: D) -> Result<D::Answer, Error> {
        let (mut roots, mut snapshot) = (decision.roots(), Snapshot::default());
        let (keyring, mut leases) = (Keyring::default(), EndlessLeases(self.hold_lease));
        self.keys_touched = 0;
        loop {
            let mut draft = Draft::new(&roots, &snapshot, &keyring, &mut leases);
            draft.begin(Moment { now: self.now, arrived: self.now, ..Moment::default() });
            let (result, is_confirmed) = (decision.decide(&mut draft), draft.is_confirmed());
            draft.keep();
            let Step { reads, writes, .. } = draft.into_step();
            match result {
                _ if !is_confirmed => {
                    snapshot.extend(reads.into_iter().map(|read| (read.clone(), self.read(read))));
                }
                Ok(answer) => {
                    self.write(writes);
                    return Ok(answer);
                }
                Err(Stop::Again) => {
                    self.write(writes);
                    snapshot.clear();
                }
                Err(Stop::Roots(more)) => roots.extend(more),
                Err(Stop::Failed(error)) => return Err(error),
                Err(stop) => panic!("stopped for {stop:?}, with everything read"),
            }
        }
    }

    fn read(&mut self, read: Read) -> Vec<Entry> {
        let found: Vec<_> = match read {
            Read::Key(key) => self.entries.get(&key).into_iter().cloned().collect(),
            Read::Range { start, end, limit, .. } => {
                self.entries.range(start..end).take(limit).map(|(_, entry)| entry.clone()).collect()
            }
        };
        self.keys_touched += found.len().max(1);
        found
    }

    fn write(&mut self, writes: Vec<Write>) {
        self.revision += 1;
        self.keys_touched += writes.len();
        for write in writes {
            match write {
                Write::Put { key, value, lease } => {
                    let revision = self.revision;
                    self.entries.insert(key.clone(), Entry { key, value, revision, lease })
                }
                Write::Delete { key } => self.entries.remove(&key),
            };
        }
    }
}

/// It has the lease for holds.
struct EndlessLeases(LeaseId);

impl Surroundings for EndlessLeases {
    fn guess(&mut self, _: &[u8]) -> Option<Entry> {
        None
    }

    fn hold(&mut self, _: Duration) -> Option<Marker> {
        Some(Marker { lease: self.0, revision: 1 })
    }

    fn retention(&mut self, _: Duration) -> Option<LeaseId> {
        Some(LeaseId(2))
    }

    fn random(&mut self) -> u64 {
        rand::random()
    }
}
