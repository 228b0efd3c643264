//! The README's grpcurl session, run as written.

use std::{fs, path::Path};

use tokio::process::Command;

use super::vocabulary::*;

on_every_store!(the_grpcurl_session_prints_what_the_readme_shows);

const END_OF_STEP: &str = "--- end of step ---";

#[derive(Default)]
struct Step {
    command: String,
    output: String,
}

impl Step {
    fn continues(&self) -> bool {
        self.command.trim_end().ends_with(['\\', '|'])
            || self.command.matches('\'').count() % 2 == 1
    }
}

/// The steps of the first console block that starts with a prompt.
fn session(readme: &str) -> Vec<Step> {
    let block = readme.split("```console\n").skip(1).find(|block| block.starts_with("$ "));
    let mut steps: Vec<Step> = Vec::new();
    for line in block.expect("a session").lines().take_while(|line| *line != "```") {
        match (steps.last_mut(), line.strip_prefix("$ ")) {
            (Some(step), _) if step.continues() => step.command += &format!("\n{line}"),
            (_, Some(command)) => steps.push(Step { command: command.into(), ..Step::default() }),
            (step, None) => step.unwrap().output += line,
        }
    }
    steps
}

/// Whether the text is what is shown, white space aside, where `...` stands for anything.
fn fits(shown: &str, text: &str) -> bool {
    let [shown, text] = [shown, text].map(|it| it.split_whitespace().collect::<String>());
    let pieces: Vec<_> = shown.split("...").collect();
    let [first, middle @ .., last] = &pieces[..] else { return shown == text };
    let Some(between) = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last)) else {
        return false;
    };
    middle.iter().try_fold(between, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}

async fn the_grpcurl_session_prints_what_the_readme_shows(store: Store) {
    let read = |path| fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap();
    let semel = Cluster::start(store, 1, &read("examples/policies/quickstart.toml")).await;
    let steps = session(&read("README.md").replace("localhost:50051", &semel.address.to_string()));
    assert!(steps.len() >= 5, "reserve, commit, replay, conflict and get");

    // One shell runs every step, so that a variable set in one is there for the next.
    let lines = steps.iter().map(|step| format!("{}\necho '{END_OF_STEP}'\n", step.command));
    let script = format!("exec 2>&1\n{}", lines.collect::<String>());
    let run = Command::new("bash").args(["-c", &script]).output().await.expect("bash is on PATH");
    let printed = String::from_utf8(run.stdout).unwrap();

    assert_eq!(printed.matches(END_OF_STEP).count(), steps.len(), "{printed}");
    for (Step { command, output }, printed) in steps.iter().zip(printed.split(END_OF_STEP)) {
        assert!(fits(output, printed), "$ {command}\n{printed}\nbut the README shows\n{output}");
    }
}
