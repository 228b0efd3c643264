//! The stored values of limits: what a subject has used, and what work has left to settle.

use bytes::Bytes;
use prost::{Enumeration, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Algorithm {
    Sliding = 0,
    Fixed = 1,
    Bucket = 2,
    Calendar = 3,
    Concurrent = 4,
}

#[derive(Clone, PartialEq, Message)]
pub struct Tally {
    #[prost(enumeration = "Algorithm", tag = "1")]
    pub algorithm: i32,
    #[prost(uint64, tag = "2")]
    pub window_millis: u64,
    /// The time at which the other fields were right. It never goes back.
    #[prost(uint64, tag = "3")]
    pub time: u64,
    /// After this long with no charge, nothing is left to count.
    #[prost(uint64, tag = "4")]
    pub life_millis: u64,
    /// For a window or a period, the charges that still count, with the oldest first.
    #[prost(message, repeated, tag = "5")]
    pub slots: Vec<Slot>,
    /// A bucket lacks this many whole tokens, and `fraction / window_millis` of another token.
    #[prost(uint64, tag = "6")]
    pub missing: u64,
    #[prost(uint64, tag = "7")]
    pub fraction: u64,
    /// A random number, which tells this tally from those before a ResetUsage. It is set by the
    /// first charge that can be settled.
    #[prost(fixed64, optional, tag = "8")]
    pub epoch: Option<u64>,
    /// With the oldest first. A bucket keeps them only once it has an epoch.
    #[prost(message, repeated, tag = "9")]
    pub floors: Vec<Floor>,
    #[prost(message, repeated, tag = "10")]
    pub places: Vec<Places>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Slot {
    /// How much longer it counts.
    #[prost(uint64, tag = "1")]
    pub millis_left: u64,
    #[prost(uint64, tag = "2")]
    pub count: u64,
}

/// A low point of a bucket's debt.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Floor {
    /// In which sixtieth of a window since 1970 the bucket was there.
    #[prost(uint64, tag = "1")]
    pub slot: u64,
    #[prost(uint64, tag = "2")]
    pub missing: u64,
}

/// The places of all the work that these leases hold.
#[derive(Clone, PartialEq, Message)]
pub struct Places {
    #[prost(sfixed64, repeated, tag = "1")]
    pub leases: Vec<i64>,
    #[prost(uint64, tag = "2")]
    pub count: u64,
    /// When to look whether they have lapsed. Only their markers can say that they have.
    #[prost(uint64, tag = "3")]
    pub hold_end: u64,
}

/// A limit, as it applied to one call.
#[derive(Clone, PartialEq, Message)]
pub struct Terms {
    #[prost(enumeration = "Algorithm", tag = "1")]
    pub algorithm: i32,
    #[prost(uint64, tag = "2")]
    pub window_millis: u64,
    /// The maximum of the caller's plan. An override comes before it.
    #[prost(uint64, tag = "3")]
    pub max: u64,
    #[prost(uint64, optional, tag = "4")]
    pub burst: Option<u64>,
    #[prost(message, optional, tag = "5")]
    pub calendar: Option<Calendar>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Period {
    Day = 0,
    Week = 1,
    Month = 2,
    Year = 3,
}

#[derive(Clone, PartialEq, Message)]
pub struct Calendar {
    #[prost(enumeration = "Period", tag = "1")]
    pub period: i32,
    #[prost(string, tag = "2")]
    pub time_zone: String,
    #[prost(uint32, tag = "3")]
    pub billing_day: u32,
}

/// An estimate that a true cost may replace, or a place to free.
#[derive(Clone, PartialEq, Message)]
pub struct Charge {
    #[prost(bytes = "bytes", tag = "1")]
    pub subject: Bytes,
    #[prost(message, required, tag = "2")]
    pub terms: Terms,
    /// The epoch of the tally that was charged.
    #[prost(fixed64, tag = "3")]
    pub epoch: u64,
    /// The name of the cost. A place has none.
    #[prost(string, tag = "4")]
    pub cost: String,
    #[prost(uint64, tag = "5")]
    pub estimate: u64,
    /// Says which slot was charged.
    #[prost(uint64, tag = "6")]
    pub stamp: u64,
    #[prost(bool, tag = "7")]
    pub shadow: bool,
}

/// Work that has no key. Once it is settled, a ticket with no fields is its tombstone.
#[derive(Clone, PartialEq, Message)]
pub struct Ticket {
    #[prost(message, repeated, tag = "1")]
    pub charges: Vec<Charge>,
    /// The leases that hold its places, with the longest first.
    #[prost(message, repeated, tag = "2")]
    pub holds: Vec<HoldLease>,
    /// Its namespace's retention.
    #[prost(uint64, tag = "3")]
    pub retention_millis: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct HoldLease {
    #[prost(sfixed64, tag = "1")]
    pub lease: i64,
    /// How long it was asked for.
    #[prost(uint64, tag = "2")]
    pub millis: u64,
}
