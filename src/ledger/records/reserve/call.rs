//! One try at a Reserve, and what comes of it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::checked::Reserve;
use crate::{ledger::Saved, proto, store::Revision};

/// One try at a Reserve. A call that waits makes several.
pub struct Try {
    pub reserve: Arc<Reserve>,
    pub waited: Duration,
    /// Whether the call will wait if it meets a holder. It is then charged on a later try.
    pub patient: bool,
    /// False for the second Reserve of one key in a batch.
    pub may_acquire: bool,
}

#[derive(Default)]
pub struct Reserved {
    /// On a replay, `answer.response` has only the headers to add to the saved response.
    pub answer: proto::ReserveResponse,
    pub saved: Option<Saved>,
    /// If another attempt holds the record, its key in the store and its revision. The revision is
    /// `None` when this very step writes the record.
    pub held: Option<(Bytes, Option<Revision>)>,
    /// The trace id and span id of the first attempt, if a record was met.
    pub first_trace: Bytes,
    /// The shadow limits that would have refused.
    pub shadowed: Vec<String>,
}
