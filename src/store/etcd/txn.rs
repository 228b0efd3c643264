//! Steps as etcd Txns, and their answers as results.

use bytes::{Buf, Bytes};
use etcd_client::proto::{PbKeyValue, PbResponseOp, PbTxnOpResponse, PbTxnResponse};
use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp};

use foldhash::HashMap;

use crate::store::{
    Entry, Guard, LeaseId, Read, Revision, Seen, Step, StepResult, Write, prefix_end, rules,
};

/// etcd's default `--max-txn-ops`. A Txn's width is the longest of its three lists, and the widths
/// along any path of nested Txns must add up to no more than this.
pub const MAX_TXN_OPS: usize = 128;

/// Where our keys are among etcd's. Functions that read an answer give `None` if it does not have
/// the shape of the request.
#[derive(Clone)]
pub struct Keyspace {
    prefix: Vec<u8>,
}

impl Keyspace {
    /// `/semel` and `/semel/` are one ledger, so that a stray slash cannot split it.
    pub fn new(prefix: &str) -> Self {
        Self { prefix: format!("{}/", prefix.trim_end_matches('/')).into() }
    }

    pub fn key(&self, key: &[u8]) -> Vec<u8> {
        [&self.prefix, key].concat()
    }

    /// The inverse of [`Self::key`].
    pub fn own<'a>(&self, stored_key: &'a [u8]) -> Option<&'a [u8]> {
        stored_key.strip_prefix(&self.prefix[..])
    }

    /// One Txn for all the steps, which takes one Raft entry. A `shared` guard is compared once
    /// for all of them: if it fails, the Txn does nothing.
    pub fn nested(&self, steps: &[Step], shared: Option<&Guard>) -> Txn {
        let root = Txn::new().when(Vec::from_iter(shared.map(|guard| self.compare(guard))));
        match steps {
            [step] => self.step(step, None),
            _ => root.and_then(self.children(steps, width_left(steps), shared)),
        }
    }

    pub fn nested_results(&self, steps: &[Step], answer: PbTxnResponse) -> Option<Vec<StepResult>> {
        let revision = answer.header.as_ref()?.revision;
        let mut results = Vec::with_capacity(steps.len());
        self.unnest(steps, width_left(steps), answer, revision, &mut results)?;
        Some(results)
    }

    /// One Txn for the reads of a chunk from [`flat_chunks`]. It is flat because etcd sends any
    /// nested Txn through Raft.
    pub fn flat(&self, steps: &[Step]) -> Txn {
        let reads = steps.iter().flat_map(|step| &step.reads);
        Txn::new().and_then(reads.map(|read| self.get(read)).collect::<Vec<_>>())
    }

    pub fn flat_results(&self, steps: &[Step], answer: PbTxnResponse) -> Option<Vec<StepResult>> {
        let mut answers = answer.responses.into_iter();
        steps.iter().map(|step| self.found(step, &mut answers)).collect()
    }

    fn children(&self, steps: &[Step], width_left: usize, shared: Option<&Guard>) -> Vec<TxnOp> {
        let (children, width_left) = split(steps, width_left);
        let children = children.map(|child| match child {
            [step] => self.step(step, shared),
            _ => Txn::new().and_then(self.children(child, width_left, shared)),
        });
        children.map(TxnOp::txn).collect()
    }

    fn unnest(
        &self,
        steps: &[Step],
        width_left: usize,
        answer: PbTxnResponse,
        revision: Revision,
        results: &mut Vec<StepResult>,
    ) -> Option<()> {
        let mut answers = answer.responses.into_iter();
        if let [step] = steps {
            let wrote = answer.succeeded && !step.writes.is_empty();
            let outcome =
                if wrote { StepResult::Written(revision) } else { self.found(step, &mut answers)? };
            results.push(outcome);
            return Some(());
        }
        let (children, width_left) = split(steps, width_left);
        for child in children {
            let PbTxnOpResponse::ResponseTxn(answer) = answers.next()?.response? else {
                return None;
            };
            self.unnest(child, width_left, answer, revision, results)?;
        }
        Some(())
    }

    fn step(&self, step: &Step, shared: Option<&Guard>) -> Txn {
        if step.writes.is_empty() {
            return self.flat(std::slice::from_ref(step));
        }
        let own = step.guards.iter().filter(|guard| Some(*guard) != shared);
        Txn::new()
            .when(own.map(|guard| self.compare(guard)).collect::<Vec<_>>())
            .and_then(step.writes.iter().map(|write| self.write(write)).collect::<Vec<_>>())
            .or_else(step.reads.iter().map(|read| self.get(read)).collect::<Vec<_>>())
    }

    fn compare(&self, guard: &Guard) -> Compare {
        match guard {
            Guard::Unchanged { key, seen } => {
                // To etcd, an absent key has the revision 0.
                let revision = if let Seen::At(revision) = seen { *revision } else { 0 };
                Compare::mod_revision(self.key(key), CompareOp::Equal, revision)
            }
            Guard::NothingNewer { prefix, revision } => {
                let start = self.key(prefix);
                let end = prefix_end(&start);
                Compare::mod_revision(start, CompareOp::Less, revision.saturating_add(1))
                    .with_range(end)
            }
        }
    }

    fn write(&self, write: &Write) -> TxnOp {
        match write {
            Write::Put { key, value, lease } => {
                let options = lease.map(|lease| PutOptions::new().with_lease(lease.0));
                TxnOp::put(self.key(key), value.to_vec(), options)
            }
            Write::Delete { key } => TxnOp::delete(self.key(key), None),
        }
    }

    fn get(&self, read: &Read) -> TxnOp {
        let (key, options) = self.range(read);
        TxnOp::get(key, Some(options))
    }

    pub fn range(&self, read: &Read) -> (Vec<u8>, GetOptions) {
        match read {
            Read::Key(key) => (self.key(key), GetOptions::new()),
            Read::Range { start, end, limit, keys_only } => {
                let options = GetOptions::new().with_range(self.key(end));
                // To etcd a limit of 0 is no limit.
                let options = match i32::try_from(*limit) {
                    Ok(0) => options.with_count_only(),
                    Ok(limit) => options.with_limit(limit.into()),
                    Err(_) => options,
                };
                let options = if *keys_only { options.with_keys_only() } else { options };
                (self.key(start), options)
            }
        }
    }

    fn found(
        &self,
        step: &Step,
        answers: &mut impl Iterator<Item = PbResponseOp>,
    ) -> Option<StepResult> {
        let found = step.reads.iter().map(|_| match answers.next()?.response? {
            PbTxnOpResponse::ResponseRange(range) => {
                range.kvs.into_iter().map(|stored| self.entry(stored)).collect()
            }
            _ => None,
        });
        found.collect::<Option<_>>().map(StepResult::Read)
    }

    pub fn entry(&self, stored: PbKeyValue) -> Option<Entry> {
        let mut key = Some(Bytes::from(stored.key)).filter(|key| key.starts_with(&self.prefix))?;
        key.advance(self.prefix.len());
        Some(Entry {
            key,
            value: stored.value.into(),
            revision: stored.mod_revision,
            lease: (stored.lease != 0).then_some(LeaseId(stored.lease)),
        })
    }
}

/// The guard that the most writing steps share, if any is shared. It is worth comparing once for
/// all of them, because etcd reads its file for each compare.
pub fn shared_guard(steps: &[Step]) -> Option<&Guard> {
    let mut counts = HashMap::<_, usize>::default();
    for guard in steps.iter().filter(|step| !step.writes.is_empty()).flat_map(|step| &step.guards) {
        *counts.entry(guard).or_default() += 1;
    }
    let (guard, count) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    (count > 1 && steps.len() > 1).then_some(guard)
}

/// Divides steps into chunks whose reads fit in one flat Txn.
pub fn flat_chunks(mut steps: &[Step]) -> impl Iterator<Item = &[Step]> {
    std::iter::from_fn(move || {
        let mut reads = 0;
        let fitting = steps.iter().take_while(|step| {
            reads += step.reads.len();
            reads <= MAX_TXN_OPS
        });
        steps.split_off(..fitting.count()).filter(|chunk| !chunk.is_empty())
    })
}

/// What the widest step leaves for the levels above it.
fn width_left(steps: &[Step]) -> usize {
    MAX_TXN_OPS - steps.iter().map(rules::width).max().unwrap_or(0)
}

/// Divides steps among one level's children, so that the fewest levels hold them all, and gives
/// the width left for the levels below. Widths add up while capacities multiply: a width of 16
/// holds 16 steps in one level, and 256 in four.
fn split(steps: &[Step], width: usize) -> (std::slice::Chunks<'_, Step>, usize) {
    let children = (1..=width)
        .map(|levels| (levels, width / levels))
        .find(|(levels, children)| children.saturating_pow(*levels as u32) >= steps.len())
        .map(|(_, children)| children)
        .expect("MAX_STEPS steps of MAX_STEP_WIDTH fit");
    (steps.chunks(steps.len().div_ceil(children)), width - children)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{MAX_STEP_WIDTH, MAX_STEPS};

    /// The most levels, and the most width, above any step.
    fn levels_and_width(steps: &[Step], width_left: usize) -> (usize, usize) {
        if steps.len() == 1 {
            return (0, 0);
        }
        let (children, width_left) = split(steps, width_left);
        let own = children.len();
        let below = children.map(|child| levels_and_width(child, width_left));
        let (levels, width) = below.fold((0, 0), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        (levels + 1, width + own)
    }

    #[test]
    fn every_allowed_apply_fits_and_nests_only_where_it_must() {
        let steps = vec![Step::default(); MAX_STEPS];
        for width_left in MAX_TXN_OPS - MAX_STEP_WIDTH..=MAX_TXN_OPS {
            for count in 1..=MAX_STEPS {
                let (levels, width) = levels_and_width(&steps[..count], width_left);
                assert!(width <= width_left, "{count} steps in {width_left}");
                assert_eq!(levels <= 1, count <= width_left, "{count} steps in {width_left}");
            }
        }
    }

    #[test]
    fn flat_chunks_keep_steps_whole() {
        let step = |reads| Step { reads: vec![Read::Key("k".into()); reads], ..Step::default() };
        let steps = [100, 28, 1, 112, 16, 0].map(step);
        assert_eq!(flat_chunks(&steps).map(<[_]>::len).collect::<Vec<_>>(), [2, 2, 2]);
    }
}
