//! Idempotency keys as teams keep them without Semel. Every peer fsyncs before it answers.

pub mod etcd;
pub mod postgres;
pub mod redis;

const HOLD_SECONDS: u32 = 60;
const RETENTION_SECONDS: u32 = 24 * 3600;
