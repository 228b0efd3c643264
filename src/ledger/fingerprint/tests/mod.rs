//! Which requests count as the same.
