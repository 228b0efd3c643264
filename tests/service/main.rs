//! Tests of the real binary, over every store. One test binary, so that it is linked once.

mod faults;
mod gateway;
mod interceptor;
mod ledger;
mod operations;
mod stream;
mod support;
mod upgrade;
