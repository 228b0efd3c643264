//! The connection to one replica.

use std::time::Duration;

use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

use crate::SetupError;

/// Connects on first use, and again after a failure.
pub fn channel(url: &str, tls: Option<&ClientTlsConfig>) -> Result<Channel, SetupError> {
    let unusable = |source| SetupError::Url { url: url.to_owned(), source };
    // Pings find a frozen replica while a Reserve may rightly be waiting for a minute.
    let endpoint = Endpoint::from_shared(url.to_owned())
        .map_err(unusable)?
        .connect_timeout(Duration::from_secs(2))
        .http2_keep_alive_interval(Duration::from_secs(2))
        .keep_alive_timeout(Duration::from_secs(3));
    let endpoint = match (endpoint.uri().scheme_str(), tls) {
        (Some("http"), None) => Ok(endpoint),
        (Some("https"), None) => endpoint.tls_config(ClientTlsConfig::new().with_native_roots()),
        (Some("https"), Some(tls)) => endpoint.tls_config(tls.clone()),
        _ => return Err(SetupError::Scheme(url.to_owned())),
    };
    Ok(endpoint.map_err(unusable)?.connect_lazy())
}
