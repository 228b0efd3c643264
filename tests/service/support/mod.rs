//! Starts real etcd and Semel processes.
