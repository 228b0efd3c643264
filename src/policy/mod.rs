//! The policy file, parsed once into checked types.
