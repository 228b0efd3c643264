//! Compiles `proto/` and Envoy's service into the descriptors that reflection serves.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    println!("cargo::rerun-if-changed=src/grpc/rate_limit.proto");
    let mut compiler = protox::Compiler::new(["proto", "src/grpc"])?;
    compiler.include_imports(true).include_source_info(true).open_files([
        "semel/v1/ledger.proto",
        "semel/v1/admin.proto",
        "rate_limit.proto",
    ])?;
    let descriptors = compiler.file_descriptor_set();

    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;
    Ok(())
}
