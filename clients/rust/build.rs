//! Generates the gRPC API from `proto/`, without `protoc`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors =
        protox::compile(["semel/v1/ledger.proto", "semel/v1/admin.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .bytes(".semel")
        .btree_map(".semel")
        // A program that implements a service, such as a fake for its tests, must still compile
        // when the service gains a method.
        .generate_default_stubs(true)
        .compile_fds(descriptors)?;
    Ok(())
}
