//! Rate limits: how much a subject may do in a window of time.
//!
//! A new kind of limit goes in [`allowance`], which has the arithmetic of each algorithm.

mod admit;
mod allowance;
mod headers;
mod meters;

pub use self::{
    admit::Admit,
    meters::{Limits, Meter, Meters, Reach},
};
