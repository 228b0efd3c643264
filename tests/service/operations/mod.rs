//! Running the service: start-up and shutdown, security, telemetry and the operator's tools.

mod access;
mod admin;
mod bench;
pub mod collector;
mod commands;
mod doctor;
mod encryption;
mod exemptions;
pub mod fixtures;
mod lifecycle;
pub mod lists;
mod on_call;
mod overload;
mod postgres;
mod process;
mod reload;
mod stranded;
mod telemetry;
mod tls;
