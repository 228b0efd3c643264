//! `semel export` and `semel import`, between real stores.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{FIXTURES, OPENED, WRITTEN, contents, empty, encrypting, files, load, serve_and_check};
use crate::{
    ledger::vocabulary::*,
    operations::fixtures::{Files, Run, contains, on_any_port},
    support::noise,
};

on_every_store!(
    a_served_ledger_moves_whole,
    open_tickets_and_places_move,
    an_export_under_load_is_one_instant,
    a_bad_file_or_a_store_in_use_is_refused_untouched,
    an_import_from_a_cut_pipe_is_not_served_until_it_is_run_again,
    a_mistyped_place_makes_no_ledger_and_spares_the_last_export,
);

/// Each store is a source in one run of a test, and a destination in another.
fn another(store: Store) -> Store {
    match store {
        Store::Embedded => Store::Etcd,
        Store::Etcd => Store::Postgres,
        Store::Postgres => Store::Embedded,
    }
}

pub async fn export(from: &Cluster, file: &Path) {
    Run::of(from.store_flags(Launch::new("export")).arg(file)).await.text();
}

pub async fn import(to: &Cluster, file: &Path) -> Run {
    Run::of(to.store_flags(Launch::new("import")).arg(file)).await
}

async fn a_served_ledger_moves_whole(store: Store) {
    let (mut old, mut new, files) = (empty(store), empty(another(store)), Files::new());
    old.add(encrypting(&old).clock(WRITTEN)).await;
    let tokens = contents::write(&old, "sealed").await;
    let lapsed = request("lapsed").hold_seconds(1).resuming();
    let fence = old.acquire(&lapsed).await.fence;

    let file = files.path("export");
    export(&old, &file).await;
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!contains(&fs::read(&file).unwrap(), "labelled"));
    import(&new, &file).await.text();

    new.add(encrypting(&new).clock(OPENED)).await;
    contents::check(&new, "sealed", &tokens).await;
    let resumed = new.acquire(&lapsed.wait_seconds(10)).await;
    assert!(resumed.attempt == 2 && resumed.fence > fence, "{resumed:?}");
}

async fn open_tickets_and_places_move(store: Store) {
    let policy = format!(
        "{PLAIN}
        limit.tokens = {{ max = 1000, window = '1h', cost = 'tokens' }}
        limit.running = {{ max = 2, algorithm = 'concurrent' }}"
    );
    let (old, files) = (Cluster::start(store, 1, &policy).await, Files::new());
    let call = AdmitRequest { costs: tokens(100), ..admit() };
    let settled = old.admit(&call).await.ticket;
    old.settle(&settled, 10).await.unwrap();
    let (open, held) = (old.admit(&call).await.ticket, old.acquire(&request("held")).await);

    let mut new = Cluster::on(another(store), &policy);
    export(&old, &files.path("export")).await;
    import(&new, &files.path("export")).await.text();
    new.add(new.serve()).await;
    assert!(!new.admit(&call).await.admitted);
    new.settle(&settled, 500).await.unwrap();
    new.settle(&open, 20).await.unwrap();
    new.commit(&held.token, response("done")).await.unwrap();
    assert_eq!((new.used("tokens").await, new.used("running").await), (30, 0));
}

#[tokio::test]
async fn what_the_first_release_stored_moves_whole() {
    tokio::join!(moves_through_a_pipe(Store::Embedded), moves_through_a_pipe(Store::Etcd));
}

async fn moves_through_a_pipe(store: Store) {
    let (old, mut new) = (empty(store), empty(another(store)));
    let (data, tokens) = files(&Path::new(FIXTURES).join("0.1.0"), store);
    load(&old, store, &fs::read(data).unwrap()).await;

    let pipe = old.policy_file().with_file_name("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let piped = |cluster: &Cluster, command, direction| {
        let launch = cluster.store_flags(Launch::new(command)).arg("-");
        Run::of(launch.after_shell(&format!("exec {direction} {pipe:?}")))
    };
    let (exported, imported) = tokio::join!(piped(&old, "export", ">"), piped(&new, "import", "<"));
    assert_eq!((exported.text(), imported.text()), (String::new(), String::new()));

    serve_and_check(&mut new, &tokens).await;
}

/// Each Reserve writes a record, a claim and a counter, which lie far apart in an export.
async fn an_export_under_load_is_one_instant(store: Store) {
    let policy = format!("{PLAIN}\nquota.things = {{ max = 1000000, per = ['account'] }}");
    let (old, files) = (Cluster::start(store, 1, &policy).await, Files::new());
    let (owner, is_exported) = (Owner::account("acme"), AtomicBool::new(false));
    let key = |n: usize| owner.request(&n.to_string()).claiming(claim("things", &n.to_string()));
    old.acquire(&key(0)).await;
    let load = async {
        for n in (1..1000).take_while(|_| !is_exported.load(Relaxed)) {
            old.acquire(&key(n)).await;
        }
    };
    tokio::join!(load, async {
        export(&old, &files.path("export")).await;
        is_exported.store(true, Relaxed);
    });

    let mut new = empty(another(store));
    new.write_policy(&policy);
    import(&new, &files.path("export")).await.text();
    new.add(new.serve()).await;
    let listing = ListClaimsRequest { page_size: 1000, ..owner.listing("things") };
    let claims = new.list_claims(listing).await.unwrap().claims.len();
    assert!(new.get(&key(claims - 1)).await.is_ok());
    assert_fails(new.get(&key(claims)).await, ErrorReason::NoRecord);
    assert_eq!(new.reserve(&key(claims)).await.usage[0].used, claims as u64 + 1);
}

/// Returns a file of several blocks, whose keys are `0` and `1`.
async fn sample(files: &Files) -> Vec<u8> {
    let old = Cluster::start(Store::Embedded, 1, PLAIN).await;
    for n in 0..2 {
        old.complete(&request(&n.to_string()), response(noise(n, 500_000))).await;
    }
    export(&old, &files.path("whole")).await;
    fs::read(files.path("whole")).unwrap()
}

async fn a_bad_file_or_a_store_in_use_is_refused_untouched(store: Store) {
    let (mut new, files) = (empty(store), Files::new());
    let whole = sample(&files).await;
    let mut damaged = whole.clone();
    damaged[whole.len() - 1000] ^= 1;
    for (file, cause) in [
        (&whole[..whole.len() - 8], "cut short"),
        (&damaged, "is damaged"),
        (b"", "cut short"),
        (b"[namespace.default]", "not a file from `semel export`"),
    ] {
        import(&new, &files.write("bad", file)).await.fails(1, cause);
    }

    new.add(new.serve()).await;
    assert_eq!(new.acquire(&request("0")).await.attempt, 1);
    new.replicas.clear();
    import(&new, &files.path("whole")).await.fails(1, "not empty");
    new.add(new.serve()).await;
    assert_fails(new.get(&request("1")).await, ErrorReason::NoRecord);
}

async fn an_import_from_a_cut_pipe_is_not_served_until_it_is_run_again(store: Store) {
    let (mut new, files) = (empty(store), Files::new());
    sample(&files).await;
    let (whole, pipe) = (files.path("whole"), files.path("pipe"));
    let cut = format!("mkfifo {pipe:?}; head -c 700000 {whole:?} > {pipe:?} & exec < {pipe:?}");
    let import_cut = new.store_flags(Launch::new("import")).arg("-").after_shell(&cut);
    Run::of(import_cut).await.fails(1, "cut short");

    let serve = on_any_port(new.serve()).spawn();
    serve.prints("an import into this store is running or was interrupted").await;
    drop(serve);
    let doctor = || Run::of(new.store_flags(Launch::new("doctor")));
    let report = doctor().await;
    assert!(report.code == 1 && report.stdout.contains("interrupted"), "{}", report.stdout);

    import(&new, &whole).await.text();
    assert!(!doctor().await.stdout.contains("interrupted"));
    new.add(new.serve()).await;
    assert!(new.reserve(&request("1")).await.response.unwrap().body == noise(1, 500_000));
}

async fn a_mistyped_place_makes_no_ledger_and_spares_the_last_export(store: Store) {
    let (missing, files) = (empty(store), Files::new());
    let file = files.write("export", "last night's");
    let export = missing.store_flags(Launch::new("export")).arg(&file);
    Run::of(export).await.fails(1, "there is no ledger");
    assert!(!missing.data_dir().exists());
    if store == Store::Postgres {
        assert_eq!(missing.schema().sql("select to_regnamespace('semel') is null"), "t");
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), "last night's");
    assert_eq!(fs::read_dir(file.parent().unwrap()).unwrap().count(), 1);
}

#[tokio::test]
async fn an_import_stops_at_the_quota() {
    let (new, files) = (empty(Store::Postgres), Files::new());
    sample(&files).await;
    let import = new.store_flags(Launch::new("import")).flag("--postgres-quota-bytes", "1");
    Run::of(import.arg(files.path("whole"))).await.fails(1, "does not fit the store's quota");
}
