//! Several engines over one unreliable store, checked against a model.
