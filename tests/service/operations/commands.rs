//! The operator's commands.

use semel::proto::{Header, Outcome, Response};
use serde_json::json;

use super::fixtures::{Files, Run, abandon, operator, semel, serve};
use crate::support::{BuildReserve, claim, eventually, free_port, request, response};

const POLICY: &str = "
[namespace.default.limit.writes]
max = 2
window = '1h'
routes = ['POST /payments']
when = { plan = 'free' }

[namespace.default.quota.seats]
max = 1
per = ['team']
";

#[tokio::test]
async fn get_shows_text_as_text_and_obeys_none_of_it() {
    let cluster = serve(POLICY, |launch| launch).await;
    let body = "{\"paid\": \"5 €\"}\nState  \x1b[2Jforged\u{9b}";
    let headers = vec![Header { name: "location".into(), value: "/payments/1".into() }];
    let call = request("key").label("note", "\x1b]0;title\x07");
    let id = cluster.complete(&call, Response { headers, ..response(body) }).await.record_id;

    let text = Run::of(operator(&cluster, "get --scope acme --key key")).await.text();
    assert_eq!(text, Run::of(operator(&cluster, "get").arg(&id)).await.text());
    for part in [
        "committed\n",
        "POST /payments\n",
        "location: /payments/1\n",
        r"note=\u{1b}]0;title\u{7}",
        "\n  {\"paid\": \"5 €\"}\n  State  \\u{1b}[2Jforged\\u{9b}\n",
    ] {
        assert!(text.contains(part), "{part:?} is not in\n{text}");
    }
    let record = Run::of(operator(&cluster, "get --json").arg(&id)).await.json();
    assert_eq!((&record["id"], &record["response"]["body"]), (&json!(id), &json!(body)));

    cluster.complete(&request("binary"), response([0xff, 0])).await;
    let get = operator(&cluster, "get --scope acme --key binary");
    assert!(Run::of(get.clone()).await.text().contains("2 bytes, not text"));
    assert_eq!(Run::of(get.arg("--json")).await.json()["response"]["body_base64"], "/wA=");
}

#[tokio::test]
async fn exit_codes_tell_failures_apart() {
    let cluster = serve(POLICY, |launch| launch).await;
    let id = cluster.acquire(&request("key")).await.record_id;
    let run = async |line: &str| Run::of(operator(&cluster, line)).await;
    run("get --key key").await.fails(2, "--scope");
    run(&format!("resolve {id} --attempt 1")).await.fails(2, "--no-effect");
    for mistyped in ["get --scop=acme", "get --scop acme --key key", "resolve --all --scop acme"] {
        run(mistyped).await.fails(2, "a similar argument exists: '--scope'");
    }
    run("forget --jsn").await.fails(2, "a similar argument exists: '--json'");
    run("get order-1").await.fails(2, "not a record's id");
    run(&format!("get -{}", "A".repeat(id.len() - 1))).await.fails(3, "NO_RECORD");
    run("list --namespace nowhere").await.fails(2, "may use: default (UNKNOWN_NAMESPACE)");
    run("get --scope acme --key none").await.fails(3, "NO_RECORD");
    run(&format!("redact {id}")).await.fails(5, "WRONG_STATE");

    let dead = format!("http://127.0.0.1:{}", free_port());
    Run::of(semel("list").flag("--ledger", &dead)).await.fails(6, &format!("cannot reach {dead}"));
    let either = format!("{dead},http://{}", cluster.address);
    assert!(Run::of(semel("list").env("SEMEL_LEDGER", either)).await.text().contains(&id));
}

#[tokio::test]
async fn stuck_keys_are_listed_and_resolved() {
    let (cluster, files) = (serve(POLICY, |launch| launch).await, Files::new());
    cluster.complete(&request("done"), response("paid")).await;
    let mut ids = Vec::new();
    for key in ["happened", "harmless", "unfinished"] {
        ids.push(abandon(&cluster, &request(key)).await.record_id);
    }
    let list = operator(&cluster, "list --state abandoned");
    let table = Run::of(list.clone()).await.text();
    assert!(table.lines().count() == 4 && ids.iter().all(|id| table.contains(id)), "{table}");
    let some = Run::of(list.clone().flag("--limit", "2").arg("--json")).await.json();
    assert_eq!((some["records"].as_array().unwrap().len(), &some["complete"]), (2, &json!(false)));

    let resolve = |index: usize| operator(&cluster, "resolve --attempt 1").arg(&ids[index]);
    let happened = resolve(0).flag("--status", "201").flag("--header", "Location: /a:b");
    Run::of(happened.flag("--body-file", files.write("body", [0xff]))).await.text();
    let replay = cluster.reserve(&request("happened")).await.response.unwrap();
    assert_eq!(
        (replay.status, &*replay.headers[0].value, &*replay.body),
        (201, "/a:b", &[0xff][..])
    );

    Run::of(resolve(1).arg("--no-effect")).await.text();
    cluster.acquire(&request("harmless").hold_seconds(600)).await;

    let taken = Run::of(resolve(2).arg("--take-over").arg("--json")).await.json();
    cluster.commit(taken["reservation"]["token"].as_str().unwrap(), response("")).await.unwrap();
    assert_eq!(Run::of(list.arg("--json")).await.json(), json!({"records": [], "complete": true}));
}

#[tokio::test]
async fn usage_charges_nothing_and_an_override_raises_a_limit() {
    let cluster = serve(POLICY, |launch| launch).await;
    let run = async |line: &str| Run::of(operator(&cluster, line)).await;
    let call = |key| request(key).attribute("plan", "free");
    cluster.acquire(&call("first")).await;
    let usage = "usage --scope acme --path /payments -a plan=free";
    let table = run(usage).await.text();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().take(5).collect();
    assert_eq!(row, ["writes", "1", "2", "1", "1h"]);
    assert_eq!(run("usage --scope acme --path /").await.text(), "No limit applies to POST /.\n");
    assert_eq!(run("usage --scope acme -a plan=free --json").await.json()["usage"][0]["used"], 1);
    cluster.acquire(&call("second")).await;
    assert_eq!(run(&format!("{usage} --json")).await.json()["usage"][0]["remaining"], 0);

    let raised = run("override writes -s scope=acme --max 3 --json").await.json();
    assert_eq!((&raised["usage"]["used"], &raised["usage"]["max"]), (&json!(2), &json!(3)));
    let third = call("third");
    eventually("room", async || cluster.outcome(&third).await == Outcome::Acquired).await;
    let listed = run("override --json").await.json();
    assert_eq!(listed["overrides"][0]["max"], 3);

    run("override writes -s scope=acme --max 3 --expires 2999-01-01T00:00:00Z").await.text();
    assert!(run("override").await.text().ends_with("2999-01-01T00:00:00Z\n"));
    run("override writes -s scope=acme --max 3 --expires soon").await.fails(2, "such as 7d");

    assert_eq!(run("reset-usage writes -s scope=acme --json").await.json()["cleared"]["used"], 3);
    run("reset-usage writes").await.fails(2, "scope");
    let audited = |line: &serde_json::Value| line["message"] == "ResetUsage";
    let audit: Vec<_> = super::fixtures::log(&cluster).into_iter().filter(audited).collect();
    assert_eq!((audit.len(), &audit[0]["rule"]), (1, &json!("writes")));
    assert!(!audit[0].to_string().contains("acme"));

    run("override writes -s scope=acme").await.fails(2, "--max");
    run("override writes -s scope=acme --remove").await.text();
    assert_eq!(run("override --json").await.json()["overrides"], json!([]));
}

#[tokio::test]
async fn claims_shows_what_a_subject_holds() {
    let cluster = serve(POLICY, |launch| launch).await;
    cluster.acquire(&request("key").attribute("team", "red").claiming(claim("seats", "ada"))).await;
    let claims = operator(&cluster, "claims seats --subject team=red");
    assert!(Run::of(claims.clone()).await.text().ends_with("RESOURCE  EXPIRES\nada\n"));
    let held = Run::of(claims.arg("--json")).await.json();
    assert_eq!(
        (&held["usage"]["used"], &held["claims"][0]["resource"]),
        (&json!(1), &json!("ada"))
    );
    Run::of(operator(&cluster, "claims seats")).await.fails(2, "team");
}

#[tokio::test]
async fn completion_knows_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Run::of(semel("completion").arg(shell)).await.text();
        assert!(script.contains("resolve") && script.contains("no-effect"), "{shell}");
    }
}

#[tokio::test]
async fn help_shows_no_secret() {
    for (command, variable) in [("get", "SEMEL_TOKEN"), ("serve", "SEMEL_ETCD_PASSWORD")] {
        let help = Run::of(semel(command).arg("--help").env(variable, "hunter2")).await.text();
        assert!(help.contains(variable) && !help.contains("hunter2"), "{help}");
    }
}
