//! `semel serve`.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    duration,
    process::{listen, raise_open_files_limit, shutdown_signal},
    reload::{File, follow},
    security::Security,
    store::{Location, StoreFlags},
    transfer::live,
};
use crate::{
    engine::{self, Engine},
    grpc,
    ledger::Keyring,
    policy::{Namespace, Policy, SCOPE},
    telemetry,
    transfer::Gate,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve gRPC, with health and reflection
    #[arg(long, env = "SEMEL_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:50051")]
    listen: SocketAddr,

    /// Where to serve /livez, /readyz and /metrics
    #[arg(
        long,
        env = "SEMEL_OPS_LISTEN",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:9464"
    )]
    ops_listen: SocketAddr,

    /// The namespaces and their rules; reloads when it changes [default: one namespace, "default"]
    #[arg(long, env = "SEMEL_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,

    /// Ask clients to reconnect after about this long, so that new replicas get their share
    #[arg(long, env = "SEMEL_MAX_CONNECTION_AGE", value_name = "DURATION", value_parser = age)]
    max_connection_age: Option<Duration>,

    /// How long to keep serving after SIGTERM with /readyz failing, for load balancers to notice
    #[arg(
        long,
        env = "SEMEL_DRAIN_DELAY",
        value_name = "DURATION",
        default_value = "0s",
        value_parser = duration::parse
    )]
    drain_delay: Duration,

    #[command(flatten)]
    store: StoreFlags,

    #[command(flatten)]
    security: Security,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let telemetry = telemetry::init("semel")?;
    let stop = shutdown_signal()?;
    raise_open_files_limit(grpc::MAX_CONNECTIONS, 1);

    // Every file is checked before the store is touched.
    let access = args.security.access(args.listen)?;
    let tls = args.security.tls()?;
    let keys = args.security.encryption_keys()?;
    let policies = args.policy.map(|path| follow("policy", &[&path], parse_policy)).transpose()?;

    let location = args.store.location()?;
    let store = location.open().await?;
    if let Location::Embedded(folder) = &location {
        live::offer(folder, store.clone());
    }
    let store = Gate::open(store).await.with_context(|| format!("cannot serve {location}"))?;
    println!("Semel {} is using {location}", env!("CARGO_PKG_VERSION"));
    let policy = policies.as_ref().map(|policies| policies.borrow().clone()).unwrap_or_default();
    let example = example_call(&policy);
    let keyring = keys.as_ref().map(|keys| Keyring::new(keys.borrow().clone()));
    let settings = engine::Settings {
        keyring: keyring.unwrap_or_default(),
        keys_per_lease: args.store.keys_per_lease.get(),
        full_at: args.store.full_at,
        ..engine::Settings::default()
    };
    let engine = Engine::start(store, policy.clone(), settings);
    if let Some(policies) = policies {
        tokio::spawn(apply_policies(engine.clone(), policy, policies));
    }
    if let Some(mut keys) = keys {
        let engine = engine.clone();
        tokio::spawn(async move {
            while keys.changed().await.is_ok() {
                engine.set_keyring(Keyring::new(keys.borrow_and_update().clone()));
            }
        });
    }

    let draining = CancellationToken::new();
    let ready = readiness(engine.ready(), draining.clone());
    let listener = listen("gRPC", args.listen)?;
    telemetry.serve_ops(listen("ops", args.ops_listen)?, ready.clone());
    let (flags, address) = (args.security.grpcurl_flags(), listener.local_addr()?);
    println!("Try: grpcurl {flags} -d '{example}' {address} semel.v1.Ledger/Reserve");

    let shutdown = async {
        stop.await;
        tracing::info!("stopping once the calls in flight have finished");
        draining.cancel();
        tokio::time::sleep(args.drain_delay).await;
        engine.stop_waiting();
    };
    let settings =
        grpc::Settings { access, tls, ready, max_connection_age: args.max_connection_age };
    tokio::select! {
        served = grpc::serve(listener, engine.clone(), settings, shutdown) => served,
        // The process would otherwise pass its probes and answer nothing.
        () = engine.broken() => bail!("a task of the engine panicked, so this replica cannot serve"),
    }
}

pub fn parse_policy(files: &[File]) -> anyhow::Result<Policy> {
    let File { name, text } = &files[0];
    Policy::parse(text).map_err(|error| anyhow!("{name}:{error}"))
}

async fn apply_policies(engine: Engine, mut old: Policy, mut policies: watch::Receiver<Policy>) {
    // A namespace's records outlast it, so one that returns is compared with how it last was.
    let mut last_seen = BTreeMap::new();
    while policies.changed().await.is_ok() {
        last_seen.extend(old.namespaces().map(|it| (it.name.clone(), it.clone())));
        let new = policies.borrow_and_update().clone();
        engine.set_policy(new.clone());
        for rule in new.rules_restarted_since(&old) {
            tracing::warn!(rule, "this rule counts from zero, unless it had this form before");
        }
        for namespace in new.namespaces() {
            if let Some(old) = last_seen.get(&namespace.name) {
                warn_of_new_exemptions(namespace, old);
            }
        }
        old = new;
    }
}

fn warn_of_new_exemptions(new: &Namespace, old: &Namespace) {
    let (namespace, routes) = (new.name.as_str(), new.routes_exempted_since(old).join(", "));
    if !routes.is_empty() {
        tracing::warn!(
            namespace,
            routes,
            "these routes became exempt, so their committed keys run again when they are retried"
        );
    }
    if new.makes_keys_optional_since(old) {
        tracing::warn!(namespace, "requests without a key became exempt");
    }
}

/// Ready while the store answers, until draining begins.
fn readiness(
    mut store: watch::Receiver<bool>,
    draining: CancellationToken,
) -> watch::Receiver<bool> {
    let (sender, receiver) = watch::channel(false);
    store.mark_changed();
    tokio::spawn(async move {
        while let Some(Ok(())) = draining.run_until_cancelled(store.changed()).await {
            sender.send_replace(*store.borrow_and_update());
        }
        sender.send_replace(false);
    });
    receiver
}

/// A Reserve in the policy's first namespace, with the attributes that its limits count by.
fn example_call(policy: &Policy) -> serde_json::Value {
    let namespace = policy.namespaces().next().expect("a policy has a namespace");
    let mut call = json!({"key": {
        "namespace": namespace.name,
        "scope": "acme",
        "value": "order-0001",
        "method": "POST",
        "path": "/payments",
    }});
    for name in namespace.limits.iter().flat_map(|limit| &limit.per).filter(|name| *name != SCOPE) {
        call["attributes"][name] = "example".into();
    }
    call
}

fn age(text: &str) -> anyhow::Result<Duration> {
    let age = duration::parse(text)?;
    ensure!(!age.is_zero(), "leave the flag out to keep connections for ever");
    Ok(age)
}
