//! A connection to one member, logged in.

use etcd_client::{Channel, Client, ConnectOptions, KvClient};
use tokio_util::sync::CancellationToken;

use super::EtcdSettings;
use super::request_error::{Kind, RequestError};

pub struct Session {
    pub url: String,
    pub client: Client,
    /// Fires when calls move to another session.
    pub ended: CancellationToken,
}

impl Session {
    /// `options` go to the client as they are, with the login added.
    pub async fn open(
        settings: &EtcdSettings,
        url: &str,
        options: ConnectOptions,
    ) -> Result<Self, RequestError> {
        let endpoint = settings
            .endpoint(url)
            .map_err(|error| RequestError::new(Kind::Refused, format!("{error:#}")))?;
        let channel = endpoint.connect().await.map_err(|error| {
            RequestError::new(Kind::Misdirected, anyhow::Error::new(error).root_cause().to_string())
        })?;
        let connect = async |options| {
            let channel = Channel::Tonic(channel.clone());
            Client::from_channel(channel, Some(options)).await.map_err(RequestError::from)
        };
        let with_login = match &settings.login {
            Some((user, password)) => options.clone().with_user(user, password),
            None => options.clone(),
        };
        let client = match connect(with_login).await {
            // This lets an operator hand out the login first, and turn auth on afterwards.
            Err(RequestError { kind: Kind::AuthDisabled, .. }) => connect(options).await?,
            client => client?,
        };
        Ok(Self { url: url.into(), client, ended: CancellationToken::new() })
    }

    /// Answers have no limit on their size, because a batch of replays could pass any fixed one.
    pub fn kv(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(usize::MAX)
    }
}
