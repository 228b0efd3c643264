//! The flags that choose a store.

use std::{fmt, num::NonZero, path::PathBuf, sync::Arc};

use anyhow::Context;

use crate::store::{Embedded, Etcd, EtcdSettings, Postgres, PostgresSettings, Store};

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreFlags {
    /// The embedded store's folder, for a single replica [default: the user's data folder]
    #[arg(
        long,
        env = "SEMEL_DATA_DIR",
        value_name = "FOLDER",
        conflicts_with_all = ["etcd", "postgres"]
    )]
    data_dir: Option<PathBuf>,

    /// Use etcd, through any of these members
    #[arg(long, env = "SEMEL_ETCD", value_name = "URL[,URL]", value_delimiter = ',')]
    etcd: Vec<String>,

    /// What all of this ledger's keys in etcd start with
    #[arg(
        long,
        env = "SEMEL_ETCD_PREFIX",
        value_name = "PREFIX",
        default_value = "/semel",
        requires = "etcd"
    )]
    etcd_prefix: String,

    /// etcd's --quota-backend-bytes, which it reports itself only from version 3.6
    #[arg(
        long,
        env = "SEMEL_ETCD_QUOTA_BYTES",
        value_name = "BYTES",
        value_parser = clap::value_parser!(u64).range(1..),
        requires = "etcd"
    )]
    etcd_quota_bytes: Option<u64>,

    /// The authority that signed etcd's certificate [default: the system's]
    #[arg(long, env = "SEMEL_ETCD_CA", value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,

    /// A client certificate to show etcd
    #[arg(long, env = "SEMEL_ETCD_CERT", value_name = "FILE", requires_all = ["etcd", "etcd_key"])]
    etcd_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "SEMEL_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,

    /// A user of etcd who may read and write under the prefix
    #[arg(
        long,
        env = "SEMEL_ETCD_USER",
        value_name = "NAME",
        requires_all = ["etcd", "etcd_password"]
    )]
    etcd_user: Option<String>,

    /// That user's password. Prefer the variable: other users can see flags
    #[arg(
        long,
        env = "SEMEL_ETCD_PASSWORD",
        value_name = "PASSWORD",
        hide_env_values = true,
        requires = "etcd_user"
    )]
    etcd_password: Option<String>,

    /// Use PostgreSQL, at a postgres:// URL. With a password in it, prefer the variable
    #[arg(
        long,
        env = "SEMEL_POSTGRES",
        value_name = "URL",
        hide_env_values = true,
        conflicts_with = "etcd"
    )]
    postgres: Option<String>,

    /// The schema that holds this ledger's tables, which Semel makes
    #[arg(
        long,
        env = "SEMEL_POSTGRES_SCHEMA",
        value_name = "NAME",
        default_value = "semel",
        requires = "postgres"
    )]
    postgres_schema: String,

    /// How large the ledger may grow in PostgreSQL [default: until the disk is full]
    #[arg(
        long,
        env = "SEMEL_POSTGRES_QUOTA_BYTES",
        value_name = "BYTES",
        value_parser = clap::value_parser!(u64).range(1..),
        requires = "postgres"
    )]
    postgres_quota_bytes: Option<u64>,

    /// The most keys that share one lease. With etcd's authentication on, fewer write faster
    #[arg(long, env = "SEMEL_KEYS_PER_LEASE", value_name = "COUNT", default_value = "1000")]
    pub keys_per_lease: NonZero<usize>,

    /// The share of the store's quota past which new keys get LEDGER_FULL
    #[arg(
        long,
        env = "SEMEL_FULL_AT",
        value_name = "SHARE",
        default_value = "0.9",
        value_parser = share
    )]
    pub full_at: f64,
}

pub enum Location {
    Etcd(EtcdSettings),
    Postgres(Box<PostgresSettings>),
    Embedded(PathBuf),
}

impl StoreFlags {
    pub fn location(&self) -> anyhow::Result<Location> {
        if let Some(url) = &self.postgres {
            let settings =
                PostgresSettings::new(url, &self.postgres_schema, self.postgres_quota_bytes)?;
            return Ok(Location::Postgres(Box::new(settings)));
        }
        if self.etcd.is_empty() {
            let folder =
                self.data_dir.clone().or_else(|| Some(dirs::data_local_dir()?.join("semel")));
            let folder = folder.context("this user has no data folder: give --data-dir")?;
            return Ok(Location::Embedded(folder));
        }
        Ok(Location::Etcd(EtcdSettings {
            endpoints: self.etcd.iter().map(|url| url.trim().to_owned()).collect(),
            prefix: self.etcd_prefix.clone(),
            quota: self.etcd_quota_bytes,
            ca: self.etcd_ca.clone(),
            identity: self.etcd_cert.clone().zip(self.etcd_key.clone()),
            login: self.etcd_user.clone().zip(self.etcd_password.clone()),
        }))
    }
}

impl Location {
    pub async fn open(&self) -> anyhow::Result<Arc<dyn Store>> {
        Ok(match self {
            Self::Etcd(settings) => Arc::new(Etcd::new(settings.clone())?),
            Self::Postgres(settings) => Arc::new(Postgres::open(*settings.clone()).await?),
            Self::Embedded(folder) => Arc::new(Embedded::open(folder)?),
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Etcd(EtcdSettings { endpoints, prefix, .. }) => {
                write!(formatter, "etcd at {}, under {prefix}", endpoints.join(","))
            }
            Self::Postgres(settings) => settings.fmt(formatter),
            Self::Embedded(folder) => {
                write!(formatter, "the embedded store in {}", folder.display())
            }
        }
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| 0.0 < *share && *share <= 1.0);
    share.ok_or("expected a number above 0 and at most 1, such as 0.9")
}
