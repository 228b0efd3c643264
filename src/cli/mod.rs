//! Flags, start-up, shutdown and operator commands.
