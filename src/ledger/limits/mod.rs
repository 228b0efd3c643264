//! Rate limits: how much a subject may do in a window of time.
//!
//! A new kind of limit has its arithmetic in [`allowance`], its name in `policy/rules/limit.rs`,
//! and its stored number in `format/stored.rs`. Nothing else knows one algorithm from another.

mod admit;
mod allowance;
mod headers;
mod meters;

pub use self::{
    admit::Admit,
    meters::{Limits, Meter, Meters, Reach},
};
