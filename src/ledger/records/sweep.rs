//! Removes an abandoned record once its retention has passed. That time is counted in ticks, so a
//! replica with a wrong clock cannot remove a record early.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::record::Record;
use crate::{
    ledger::{
        Decision, Draft, Error, Namespaces, Stop,
        format::{
            codec::DAMAGED,
            keys::{self, Address},
            stored::Stage,
        },
        millis,
    },
    policy::Namespace,
    proto::State,
    store::Entry,
};

/// A count in the store that rises at most once each period.
#[derive(Clone, Copy)]
pub struct Ticks {
    pub period: Duration,
}

impl Ticks {
    pub fn decode(entry: Option<&Entry>) -> Result<u64, Error> {
        let Some(entry) = entry else { return Ok(0) };
        entry.value[..].try_into().map(u64::from_be_bytes).map_err(|_| DAMAGED)
    }

    pub fn encode(tick: u64) -> Bytes {
        tick.to_be_bytes().to_vec().into()
    }

    /// The tick by which `length` has surely passed since `tick` was read. The tick after `tick`
    /// may come at once, so it does not count as a period.
    pub fn after(self, tick: u64, length: Duration) -> u64 {
        tick.saturating_add(1 + millis(length).div_ceil(millis(self.period)))
    }
}

/// Looks at one record that has no lease. The answer is whether it is abandoned and stays.
pub struct Sweep {
    address: Address,
    namespace: Option<Arc<Namespace>>,
    ticks: Ticks,
}

impl Sweep {
    pub fn new(namespaces: &Namespaces, key: &[u8], ticks: Ticks) -> Result<Self, Error> {
        let address = Address::of_key(key)?;
        let namespace = namespaces.with_id(address.family.namespace()).cloned();
        Ok(Self { address, namespace, ticks })
    }
}

impl Decision for Sweep {
    type Answer = bool;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.address.family.prefix()]
    }

    fn decide(&self, draft: &mut Draft) -> Result<bool, Stop> {
        let record = Record::at(draft, self.address)?;
        let Some(mut record) = record.filter(|record| record.stage() != Stage::Freed) else {
            return Ok(false);
        };
        if record.state(draft)? != State::Abandoned {
            return Ok(false);
        }
        let tick = Ticks::decode(draft.fetch(&keys::TICKS)?.as_ref())?;
        let retention = record.abandoned_retention_millis(self.namespace.as_deref());
        match record.stored.abandoned_tick {
            Some(found) if tick >= self.ticks.after(found, Duration::from_millis(retention)) => {
                draft.delete(self.address.key());
                return Ok(false);
            }
            Some(_) => {}
            None => {
                record.stored.abandoned_tick = Some(tick);
                record.save(draft, None);
            }
        }
        Ok(true)
    }
}
