//! What every call becomes once it has been checked.

use bytes::Bytes;

use super::draft::{Draft, Stop};

/// A checked call, ready to be decided any number of times.
pub trait Decision: Send + Sync + 'static {
    type Answer: Send;

    /// Whether this ends work that has begun, and so goes before new work under overload.
    const FINISHES: bool = false;

    /// The records and counters that it touches. Calls that share a root are decided in order.
    fn roots(&self) -> Vec<Bytes>;

    /// About how many bytes it keeps in memory, beyond what every call does.
    fn weight(&self) -> usize {
        0
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop>;

    /// Whether it may be decided again after the write behind this answer got no reply.
    fn is_repeatable(_: &Self::Answer) -> bool {
        true
    }
}
