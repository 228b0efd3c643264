//! Reserve, which decides a key, its limits and its claims in one step.

mod call;
mod checked;
mod decide;
mod meet;

pub use self::{
    call::{Reserved, Try},
    checked::Reserve,
};
