//! What the batcher lets a decision use without asking the store.

use std::time::Duration;

use tokio::time::Instant;

use super::{cache::Cache, leases::Leases, shared::Shared};
use crate::{
    ledger::{
        Error, Marker, Namespaces, Reap, Surroundings,
        keys::{Address, Subject},
    },
    policy::MAX_RESPONSE_BYTES,
    store::{Entry, LeaseId},
};

pub struct AtHand<'a> {
    pub shared: &'a Shared,
    pub namespaces: &'a Namespaces,
    pub cache: &'a Cache,
    pub leases: &'a mut Leases,
    pub now: Instant,
}

impl Surroundings for AtHand<'_> {
    fn guess(&mut self, key: &[u8]) -> Option<Entry> {
        self.cache.get(key)
    }

    fn hold(&mut self, length: Duration) -> Option<Marker> {
        self.leases.hold(length, self.now)
    }

    fn retention(&mut self, length: Duration) -> Option<LeaseId> {
        self.leases.retention(length, self.now)
    }

    fn random(&mut self) -> u64 {
        rand::random()
    }

    fn check_space_for(&mut self, record: Address) -> Result<(), Error> {
        let namespace = self.namespaces.with_id(record.family.namespace());
        let max_bytes = namespace.map_or(MAX_RESPONSE_BYTES, |found| found.max_response_bytes);
        self.shared.headroom().check_space_for(record, max_bytes)
    }

    fn expect_commit(&mut self, record: Address, within: Duration) {
        self.shared.headroom().expect(record, self.now, within);
    }

    fn expect_no_commit(&mut self, record: Address) {
        self.shared.headroom().forget(record);
    }

    fn reap_later(&mut self, subject: Subject) {
        let _ = self.shared.reaper.try_send(Reap(subject));
    }
}
