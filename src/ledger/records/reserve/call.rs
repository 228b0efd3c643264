//! One try at a Reserve, and what comes of it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::checked::Reserve;
use crate::{ledger::Saved, proto, store::Revision};

/// One try at a Reserve. A call that waits makes several.
pub struct Try {
    pub reserve: Arc<Reserve>,
    pub waited: Duration,
    /// It will wait for a holder, and so is not charged yet if it meets one.
    pub patient: bool,
    /// False for the second Reserve of one key in a batch.
    pub may_acquire: bool,
}

#[derive(Default)]
pub struct Reserved {
    /// On a replay, its `response` has only the headers that follow the saved ones.
    pub answer: proto::ReserveResponse,
    pub saved: Option<Saved>,
    /// The key of the record that another attempt holds, and its revision unless this step
    /// writes it.
    pub held: Option<(Bytes, Option<Revision>)>,
    /// The trace id and span id of the first attempt, if a record was met.
    pub first_trace: Bytes,
    /// The shadow limits that would have refused.
    pub shadowed: Vec<String>,
}
