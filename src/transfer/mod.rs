//! Moves a ledger from one store to another, through a file or a pipe.
//!
//! Values are copied as bytes, so nothing here needs the policy or an encryption key.

mod export;
mod file;
mod gate;
mod import;
mod import_mark;
mod own_keys;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::{
    export::{export, has_held_a_ledger},
    file::{Totals, copy},
    gate::Gate,
    import::import,
    import_mark::ImportMark,
};
use crate::store::Error;

const TRIES: u32 = 6;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Repeats a call that is safe to repeat, so that a failover does not end a long transfer.
async fn patiently<T, F>(mut call: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let mut patience = Patience::default();
    loop {
        match call().await {
            Err(error) => patience.wait_after(error).await?,
            answer => return answer,
        }
    }
}

#[derive(Default)]
struct Patience {
    failures: u32,
}

impl Patience {
    /// Gives the error back if another try is not worth making.
    async fn wait_after(&mut self, error: Error) -> Result<(), Error> {
        self.failures += 1;
        if self.failures == TRIES || !matches!(error, Error::Unavailable(_) | Error::Unknown(_)) {
            return Err(error);
        }
        tokio::time::sleep(RETRY_PAUSE).await;
        Ok(())
    }
}
