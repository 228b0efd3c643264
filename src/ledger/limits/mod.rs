//! Limits: how much a subject may do in a window of time, or at once.
//!
//! The modules are listed from the top down, and each uses only those after it.

// The calls.
mod admit;
mod envoy;
mod ticket;

// Charging a call's limits when its work begins, and correcting the charges when it ends.
mod meters;
mod settle;

mod demand;
mod headers;

// One subject's count under one limit. Only these modules know one algorithm from another.
mod account;
mod allowance;
mod terms;

pub use self::{
    admit::Admit,
    demand::{Asked, Demand, Limits},
    envoy::{Judged, Report, ShouldRateLimit},
    meters::{Meter, Meters, Reach},
    settle::{TrueCosts, keep_places, without_estimates},
    ticket::{ExtendTicket, NewTicket, Settle},
};
