//! Reserve, which decides a key, its limits and its claims in one step.

mod checked;
mod decide;

pub use self::{
    checked::Reserve,
    decide::{Reserved, Try},
};
