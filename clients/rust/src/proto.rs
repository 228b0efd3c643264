//! The messages, clients and servers of the `semel.v1` gRPC API.

#![allow(clippy::large_enum_variant, reason = "generated code")]

tonic::include_proto!("semel.v1");
