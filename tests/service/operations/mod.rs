//! Running the service: start-up and shutdown, security, telemetry and the operator's tools.

mod access;
mod admin;
mod collector;
mod commands;
mod doctor;
mod encryption;
pub mod fixtures;
mod lifecycle;
mod overload;
mod reload;
mod telemetry;
mod tls;
