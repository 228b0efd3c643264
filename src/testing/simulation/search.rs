//! Runs a range of seeds on every core, and keeps count of what happened in them.

use std::{
    collections::BTreeMap,
    fmt::{self, Debug},
    ops::Range,
    panic,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use super::{
    history::{Call, History, Request},
    run,
};

const REPORT_EVERY: u64 = 10_000;
/// If no run ends for this long, the runs that are left will never end.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Totals {
    pub runs: u64,
    pub calls: u64,
    /// How often each kind of reply and of fault was seen.
    pub seen: BTreeMap<String, u64>,
    pub failures: Vec<u64>,
}

/// A run that breaks a promise, panics or hangs is reported, and the other runs go on.
pub fn search(seeds: Range<u64>) -> Totals {
    let (unstarted, (sender, ended)) = (Arc::new(Mutex::new(seeds.clone())), mpsc::channel());
    for _ in 0..thread::available_parallelism().unwrap().get() {
        let (unstarted, sender) = (unstarted.clone(), sender.clone());
        let next = move || unstarted.lock().unwrap().next();
        thread::spawn(move || {
            while let Some(seed) = next() {
                sender.send((seed, None)).unwrap();
                sender.send((seed, Some(totals_of(seed)))).unwrap();
            }
        });
    }
    drop(sender);

    let (began, mut totals, mut running) = (Instant::now(), Totals::default(), Vec::new());
    while let Ok((seed, outcome)) = ended.recv_timeout(PATIENCE) {
        let Some(outcome) = outcome else {
            running.push(seed);
            continue;
        };
        running.retain(|other| *other != seed);
        totals.add(outcome);
        if totals.runs.is_multiple_of(REPORT_EVERY) {
            let (runs, failed) = (totals.runs, totals.failures.len());
            println!("{runs} runs in {:.0?}, of which {failed} failed", began.elapsed());
        }
    }
    running.iter().for_each(|seed| println!("seed {seed} never ends"));
    totals.failures.extend(running);
    totals.failures.sort_unstable();
    totals
}

fn totals_of(seed: u64) -> Totals {
    let mut totals = Totals { runs: 1, ..Totals::default() };
    let Ok(run) = panic::catch_unwind(|| run(seed, None)) else {
        println!("seed {seed} panics");
        return Totals { failures: vec![seed], ..totals };
    };
    if let Some(violation) = run.violations.first() {
        println!("seed {seed} breaks {violation}");
        totals.failures.push(seed);
    }
    let history = &run.history;
    let replies = history.calls.iter().map(|call| label(history, call));
    let faults = history.faults.iter().map(|(_, fault)| kind(fault));
    replies.chain(faults).for_each(|kind| *totals.seen.entry(kind).or_default() += 1);
    Totals { calls: history.calls.len() as u64, ..totals }
}

/// The kind of the reply. An operator's calls and a batch's items are counted apart from the rest.
fn label(history: &History, call: &Call) -> String {
    let (request, reply) = (&call.request, kind(&call.reply));
    match request {
        Request::Resolve { verdict, .. } => format!("Resolve.{}:{reply}", kind(verdict)),
        Request::Redact { .. } | Request::Forget { .. } => format!("{}:{reply}", kind(request)),
        _ if history.repeats_a_key_of_its_batch(call) => format!("Batch.SecondReserve:{reply}"),
        _ if call.batch.is_some() => format!("Batch.{}:{reply}", kind(request)),
        _ => reply,
    }
}

/// The name of a variant, or of the error in it.
fn kind(event: &impl Debug) -> String {
    let text = format!("{event:?}");
    text.trim_start_matches("Failed(").chars().take_while(char::is_ascii_alphabetic).collect()
}

impl Totals {
    fn add(&mut self, other: Self) {
        self.runs += other.runs;
        self.calls += other.calls;
        other
            .seen
            .into_iter()
            .for_each(|(kind, count)| *self.seen.entry(kind).or_default() += count);
        self.failures.extend(other.failures);
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { runs, calls, seen, failures } = self;
        seen.iter().try_for_each(|(kind, count)| writeln!(f, "{count:>12} {kind}"))?;
        write!(f, "{runs} runs made {calls} calls, and {} runs failed", failures.len())
    }
}
