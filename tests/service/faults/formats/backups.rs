//! `semel export --keep`, and importing from its folder.

use std::{fs, path::Path};

use crate::{
    ledger::vocabulary::*,
    operations::fixtures::{Files, Run},
    support::noise,
};

async fn back_up(semel: &Cluster, folder: &Path, keep: &str, time: &str) -> Run {
    let export = semel.store_flags(Launch::new("export")).flag("--keep", keep).arg(folder);
    Run::of(export.clock(&format!("@2026-01-{time}"))).await
}

/// Without the seconds of an export's time, which pass while it starts.
fn names(folder: &Path) -> Vec<String> {
    let name = |entry: fs::DirEntry| entry.file_name().to_str().unwrap().chars().take(17).collect();
    let mut names: Vec<String> =
        fs::read_dir(folder).unwrap().map(|it| name(it.unwrap())).collect();
    names.retain(|name| name != "semel.lock");
    names.sort();
    names
}

#[tokio::test]
async fn a_folder_keeps_the_newest_exports_and_the_newest_is_imported() {
    let (old, files) = (Cluster::start(Store::Embedded, 1, PLAIN).await, Files::new());
    let folder = files.write("notes.txt", "").parent().unwrap().to_owned();
    files.write("semel-by-hand.export", "");
    files.write("semel-20250101T000000Z.export.0badf00d.partial", "killed");
    for day in ["01", "02", "03"] {
        old.complete(&request(day), response("paid")).await;
        back_up(&old, &folder, "2", &format!("{day} 03:00:00")).await.text();
    }
    let kept = ["notes.txt", "semel-20260102T03", "semel-20260103T03", "semel-by-hand.exp"];
    assert_eq!(names(&folder), kept);

    let mut new = Cluster::on(Store::Embedded, PLAIN);
    back_up(&new, &folder, "1", "04 03:00:00").await.fails(1, "there is no ledger");
    assert_eq!(names(&folder), kept);
    Run::of(new.store_flags(Launch::new("import")).arg(&folder)).await.text();
    new.add(new.serve()).await;
    assert_eq!(replayed(&new.reserve(&request("03")).await), "paid");

    // The clock has gone back.
    back_up(&old, &folder, "1", "01 09:00:00").await.text();
    assert_eq!(names(&folder), ["notes.txt", "semel-20260101T09", "semel-by-hand.exp"]);
}

#[tokio::test]
async fn backups_of_an_emptied_store_leave_the_last_one_from_before_the_loss() {
    let files = Files::new();
    let folder = files.path("");
    for (days, bytes) in [(["01", "02"], 10_000), (["03", "04"], 0), (["05", "06"], 0)] {
        let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
        semel.complete(&request("key"), response(noise(1, bytes))).await;
        for day in days {
            let run = back_up(&semel, &folder, "2", &format!("{day} 03:00:00")).await;
            assert_eq!(run.stderr.contains("over twice the size"), bytes == 0, "{run:?}");
        }
    }
    assert_eq!(names(&folder), ["semel-20260102T03", "semel-20260105T03", "semel-20260106T03"]);
}

#[tokio::test]
async fn a_missing_busy_or_misdated_folder_is_refused() {
    let (semel, files) = (Cluster::on(Store::Embedded, PLAIN), Files::new());
    let (folder, time) = (files.path("backups"), "01 03:00:00");
    back_up(&semel, &folder, "2", time).await.fails(1, "cannot write in the folder");
    fs::create_dir(&folder).unwrap();
    back_up(&semel, &folder, "0", time).await.fails(2, "--keep");
    let import = semel.store_flags(Launch::new("import")).arg(&folder);
    Run::of(import.clone()).await.fails(1, "has no file from `semel export --keep`");
    fs::write(folder.join("semel-29991231T000000Z.export"), "").unwrap();
    Run::of(import).await.fails(1, "dated in the future");
    assert!(!semel.data_dir().exists());

    let running = fs::File::create(folder.join("semel.lock")).unwrap();
    running.lock().unwrap();
    back_up(&semel, &folder, "2", time).await.fails(1, "another export");
}
