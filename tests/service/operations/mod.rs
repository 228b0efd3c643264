//! Security, telemetry and the operator's commands.
