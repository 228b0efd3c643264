//! Certificates and keys for reaching a store.

use std::path::Path;

use anyhow::{Context, Result};

/// Reads a file without its byte-order mark, which would hide the first PEM block.
pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).to_vec())
}
