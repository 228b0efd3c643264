//! The stored format, which every later release must go on reading.

pub mod codec;
pub mod keys;
pub mod layout;
pub mod sizes;
pub mod stored;
