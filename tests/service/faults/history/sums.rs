//! Explains a final count as the exact sum of what each piece of work added to it.

use super::{
    fates::{Fate, Fates},
    operation::{Call, Operation, Serial},
};

/// One of the amounts that a piece of work may have added.
#[derive(Clone, Copy)]
pub struct Share {
    pub amount: u64,
    /// The call that was applied if, and only if, the work added this share.
    pub by: Option<Serial>,
}

impl Share {
    pub fn of(amount: u64) -> Self {
        Self { amount, by: None }
    }

    /// What a call may have added by beginning work that no caller was given.
    pub fn of_unseen_work(operation: &Operation, amount: u64, fates: &Fates) -> Vec<Self> {
        let is_reserve = matches!(operation.call, Call::Reserve(..));
        let begun = Self { amount, by: (!is_reserve).then_some(operation.serial) };
        match fates.of_unseen_work(operation) {
            Fate::Applied => vec![begun],
            Fate::NotApplied => vec![Self::of(0)],
            Fate::Undecidable => vec![begun, Self::of(0)],
        }
    }
}

/// Whether one share of each work adds up to the count. Decides the calls that every such choice
/// has, and those that none has.
pub fn explain(count: u64, works: &[Vec<Share>], fates: &mut Fates) -> bool {
    let (sure, open): (Vec<_>, Vec<_>) = works.iter().partition(|shares| shares.len() == 1);
    let sure: u64 = sure.iter().map(|shares| shares[0].amount).sum();
    let Some(rest) = count.checked_sub(sure) else { return false };
    let most = |shares: &&Vec<Share>| shares.iter().map(|share| share.amount).max();
    if rest > open.iter().filter_map(most).sum() || !sums(rest, &open)[rest as usize] {
        return false;
    }

    for (index, shares) in open.iter().enumerate() {
        let others = sums(rest, &[&open[..index], &open[index + 1..]].concat());
        let fits = |share: &Share| share.amount <= rest && others[(rest - share.amount) as usize];
        let fitting = shares.iter().filter(|share| fits(share)).count();
        for share in *shares {
            match share.by {
                Some(serial) if !fits(share) => fates.decide(serial, Fate::NotApplied),
                Some(serial) if fitting == 1 => fates.decide(serial, Fate::Applied),
                _ => {}
            }
        }
    }
    true
}

/// For each number up to `most`, whether one share of each work adds up to it.
fn sums(most: u64, works: &[&Vec<Share>]) -> Vec<bool> {
    let none = (0..=most).map(|sum| sum == 0).collect();
    works.iter().fold(none, |before: Vec<bool>, shares| {
        let is_sum =
            |sum| shares.iter().any(|it| it.amount <= sum && before[(sum - it.amount) as usize]);
        (0..=most).map(is_sum).collect()
    })
}
