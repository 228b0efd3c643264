//! Durations on the command line.

use std::time::Duration;

use anyhow::ensure;

/// Any clock can be moved on by this much without overflowing.
const LONGEST: Duration = Duration::from_hours(24 * 3650);
/// humantime panics on a sum of exactly 2^64 seconds. Numbers this short cannot reach that sum.
const MAX_DIGITS: usize = 10;
const MAX_BYTES: usize = 64;

pub fn parse(text: &str) -> anyhow::Result<Duration> {
    const TOO_LONG: &str = "it must be at most 3650d";
    let mut numbers = text.split(|it: char| it.is_alphabetic());
    let is_short =
        |number: &str| number.matches(|it: char| it.is_ascii_digit()).count() <= MAX_DIGITS;
    ensure!(text.len() <= MAX_BYTES && numbers.all(is_short), TOO_LONG);
    let duration = humantime::parse_duration(text)?;
    ensure!(duration <= LONGEST, TOO_LONG);
    Ok(duration)
}

/// Days are the largest unit, as in a policy.
pub fn show(seconds: u64) -> String {
    const DAY: u64 = 24 * 3600;
    let rest = humantime::format_duration(Duration::from_secs(seconds % DAY));
    match (seconds / DAY, seconds % DAY) {
        (0, _) => rest.to_string(),
        (days, 0) => format!("{days}d"),
        (days, _) => format!("{days}d {rest}"),
    }
}
