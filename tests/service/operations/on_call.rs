//! What whoever is on call does after an outage: find the stuck keys, and resolve them in bulk.

use std::time::SystemTime;

use semel::proto::{Outcome, ReleaseRequest, ReserveRequest};
use serde_json::{Value, json};

use super::fixtures::{Files, POLICY, Run, abandon, log, operator, semel, serve};
use crate::support::{BuildReserve, Launch, Replica, free_port, patiently, request, response};

async fn release(replica: &Replica, call: ReserveRequest, reason: &str) -> String {
    let reservation = replica.acquire(&call).await;
    let call = ReleaseRequest {
        token: reservation.token,
        no_effect: false,
        reason: reason.into(),
        ..Default::default()
    };
    patiently(|| async { replica.ledger().release(call.clone()).await }).await.unwrap();
    reservation.record_id
}

/// One member of each item in a command's list, in order.
fn each(output: &Value, list: &str, member: &str) -> Vec<String> {
    let items = output[list].as_array().unwrap().iter();
    items.map(|item| item[member].as_str().unwrap().to_owned()).collect()
}

async fn keys(list: Launch) -> Vec<String> {
    let mut keys = each(&Run::of(list.arg("--json")).await.json(), "records", "key");
    keys.sort();
    keys
}

#[tokio::test]
async fn records_are_found_by_time_label_endpoint_and_reason() {
    let cluster = serve(POLICY, |launch| launch).await;
    let crashed = request("crashed").hold_seconds(1).label("shop", "7");
    cluster.acquire(&crashed).await;
    cluster.lapse(&crashed).await;
    let between = prost_types::Timestamp::from(SystemTime::now()).to_string();
    let refund = |key| request(key).route("PUT /shops/7/refunds").label("shop", "7");
    release(&cluster, refund("slow").label("eu", "yes"), "timeout\x1b[2J").await;
    release(&cluster, request("failed"), "status 503").await;
    cluster.complete(&refund("done"), response("paid")).await;

    let list = || operator(&cluster, "list");
    for (list, expected) in [
        (list().flag("--since", &between), &["done", "failed", "slow"][..]),
        (list().flag("--until", &between).flag("--since", "1h"), &["crashed"]),
        (list().flag("--until", "1h"), &[]),
        (list().flag("--label", "shop=7"), &["crashed", "done", "slow"]),
        (list().flag("--label", "shop=7").flag("--label", "eu=yes"), &["slow"]),
        (list().flag("--endpoint", "/shops/{shop}/refunds"), &["done", "slow"]),
        (list().flag("--endpoint", "post *"), &["crashed", "failed"]),
        (list().flag("--reason", "lapsed"), &["crashed"]),
        (list().flag("--reason", "hold_lapsed"), &["crashed"]),
        (list().flag("--reason", "released"), &["failed", "slow"]),
        (list().flag("--reason", "503"), &["failed"]),
        (list().flag("--reason", "503").flag("--label", "shop=7"), &[]),
    ] {
        assert_eq!(keys(list).await, expected);
    }

    let table = Run::of(list()).await.text();
    for reason in ["hold lapsed\n", "released: status 503\n", "released: timeout\\u{1b}[2J\n"] {
        assert!(table.contains(reason), "{reason:?} is not in\n{table}");
    }
    Run::of(list().flag("--since", "yesterday")).await.fails(2, "an age such as 2h");
    Run::of(list().flag("--since", "1h").flag("--until", "2h")).await.fails(2, "is earlier than");
    Run::of(list().flag("--endpoint", "/shops/:shop")).await.fails(2, "`{name}`, not `:name`");
}

#[tokio::test]
async fn a_list_of_several_pages_is_one_table_or_one_object() {
    let cluster = serve(POLICY, |launch| launch).await;
    for batch in 0..2 {
        cluster.reserve_all((0..600).map(|key| request(&format!("{batch}-{key}")))).await;
    }
    let list = |limit| operator(&cluster, "list").flag("--limit", limit);
    let table = Run::of(list("1000000")).await.text();
    assert_eq!((table.lines().count(), table.matches("RECORD").count()), (1201, 1));
    for (limit, count, complete) in
        [("1000", 1000, false), ("1199", 1199, false), ("1200", 1200, true)]
    {
        let listed = Run::of(list(limit).arg("--json")).await.json();
        assert_eq!(
            (each(&listed, "records", "id").len(), &listed["complete"]),
            (count, &json!(complete))
        );
    }
}

#[tokio::test]
async fn a_filter_resolves_only_its_records_and_only_with_apply() {
    let cluster = serve(POLICY, |launch| launch).await;
    for key in ["a", "b"] {
        release(&cluster, request(key), "status 503").await;
    }
    release(&cluster, request("other"), "timeout").await;
    cluster.acquire(&request("held").hold_seconds(600)).await;
    let run = async |line: &str| Run::of(operator(&cluster, line)).await;

    let dry = run("resolve --all --reason 503 --no-effect").await;
    assert!(dry.stderr.contains("With --apply, 2 of 2"), "{dry:?}");
    assert_eq!(dry.text().matches("POST /payments  released: status 503\n").count(), 2);
    assert_eq!(cluster.outcome(&request("a")).await, Outcome::Unresolved);

    run("resolve --all --apply").await.fails(2, "--no-effect");
    run("resolve --all --take-over --apply").await.fails(2, "--take-over");
    run("resolve --all --no-effect --apply --scope=").await.fails(2, "must not be empty");
    run("resolve --reason 503 --no-effect --apply").await.fails(2, "--all");

    let applied = run("resolve --all --reason 503 --no-effect --apply --json").await.json();
    assert_eq!(each(&applied, "results", "result"), ["freed", "freed"]);
    assert_eq!(keys(operator(&cluster, "list")).await, ["held", "other"]);
    assert_eq!(log(&cluster).iter().filter(|line| line["target"] == "audit").count(), 2);

    run("resolve --all --status 502 --body failed --apply").await.text();
    assert_eq!(cluster.reserve(&request("other")).await.response.unwrap().body, "failed");
    assert_eq!(cluster.outcome(&request("held")).await, Outcome::InProgress);
}

#[tokio::test]
async fn a_file_gives_each_record_its_verdict_and_its_result() {
    let (cluster, files) = (serve(POLICY, |launch| launch).await, Files::new());
    let mut ids = Vec::new();
    for key in ["harmless", "happened", "moved"] {
        ids.push(abandon(&cluster, &request(key)).await.record_id);
    }
    abandon(&cluster, &request("moved").resuming()).await;
    let headers = json!([{"name": "Location", "value": "/1"}]);
    let paid = json!({"status": 201, "headers": headers, "body_base64": "/w=="});
    let lines = [
        json!({"id": ids[0], "attempt": 1, "no_effect": true}),
        json!({"id": ids[1], "attempt": 1, "response": paid}),
        json!({"id": ids[2], "attempt": 1, "no_effect": true}),
    ];
    let good = format!("\u{feff}{}\r\n\r\n{}\r\n{}\r\n", lines[0], lines[1], lines[2]);
    let resolve = |text: &str| {
        operator(&cluster, "resolve --json").flag("--from", files.write("verdicts", text))
    };

    let other = format!(r#""id":"{}","attempt":1"#, "A".repeat(64));
    for (last_line, cause) in [
        ("order-1".to_owned(), "verdicts:5: expected a record's id"),
        (lines[0].to_string(), "verdicts:5: line 1 has the same record"),
        (format!("{{{other}}}"), "verdicts:5: no verdict"),
        (format!(r#"{{{other},"response":{{"status":200,"bdy":""}}}}"#), "unknown field `bdy`"),
    ] {
        Run::of(resolve(&format!("{good}{last_line}")).arg("--apply")).await.fails(2, cause);
    }
    Run::of(resolve(&good).arg("--no-effect")).await.fails(2, "more than one verdict");

    let dry = Run::of(resolve(&good)).await.json();
    assert_eq!(each(&dry, "results", "result"), ["would_free", "would_commit", "skipped"]);
    for expected in [["freed", "committed", "skipped"], ["skipped"; 3]] {
        let applied = Run::of(resolve(&good).arg("--apply")).await;
        let results = serde_json::from_str(&applied.stdout).unwrap();
        assert_eq!(each(&results, "results", "result"), expected);
        assert_eq!(each(&results, "results", "id"), ids);
        applied.fails(5, "skipped");
    }
    let replay = cluster.reserve(&request("happened")).await.response.unwrap();
    assert_eq!((&*replay.headers[0].value, &*replay.body), ("/1", &[0xff][..]));

    Run::of(resolve(&ids[2]).flag("--attempt", "2").arg("--no-effect").arg("--apply")).await.text();
    assert_eq!(keys(operator(&cluster, "list")).await, ["happened"]);
}

#[tokio::test]
async fn a_bulk_resolve_stops_when_the_ledger_is_down() {
    let files = Files::new();
    let ids: String = (0..100).map(|serial| format!("{serial:064}\n")).collect();
    let resolve = semel("resolve --attempt 1 --no-effect --apply")
        .flag("--from", files.write("ids", ids))
        .flag("--ledger", format!("http://127.0.0.1:{}", free_port()));
    let run = Run::of(resolve).await;
    assert_eq!(run.stdout.lines().count(), 101);
    assert!(run.stdout.contains(" failed ") && run.stdout.ends_with("not_tried\n"), "{run:?}");
    run.fails(6, "Resolved 0 of 100");
}

#[tokio::test]
async fn forget_warns_that_the_key_will_run_again() {
    let cluster = serve(POLICY, |launch| launch).await;
    let id = cluster.complete(&request("key"), response("wrong")).await.record_id;
    let forgotten = Run::of(operator(&cluster, "forget").arg(&id)).await;
    assert!(
        forgotten.code == 0 && forgotten.stderr.contains("runs the work again"),
        "{forgotten:?}"
    );
    cluster.acquire(&request("key")).await;
    Run::of(operator(&cluster, "forget").arg(&id)).await.fails(3, "NO_RECORD");
}
