//! Writes to a terminal or a script. What callers stored is shown, never obeyed.

use std::{
    fmt::Write as _,
    io::{self, ErrorKind, Write},
};

use clap::builder::BoolishValueParser;
use serde_json::Value;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON, for scripts
    #[arg(long, env = "SEMEL_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
}

impl Format {
    pub fn print(self, json: Value, text: String) -> io::Result<()> {
        print(if self.json { json_line(&json) } else { text }.as_bytes())
    }
}

/// A reader that has seen enough, as `head` has, is no failure.
pub fn print(output: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(output) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Columns aligned with spaces.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| escaped(&cell))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or_default());
    let mut text = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(widths) {
            text.push_str(cell);
            text.extend(std::iter::repeat_n(' ', width - cell.chars().count() + 2));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

pub fn titled_table<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table(std::iter::once(titles.map(String::from)).chain(rows))
}

/// Text on one line, with control characters spelled out.
pub fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_control(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// JSON itself escapes only some of what a terminal obeys.
fn json_line(json: &Value) -> String {
    let mut line = String::new();
    for character in json.to_string().chars() {
        if is_control(character) {
            write!(line, "\\u{:04x}", u32::from(character)).expect("strings take any text");
        } else {
            line.push(character);
        }
    }
    line + "\n"
}

/// Counts the characters that reorder the text around them, too.
fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b[2J\r\n\u{9b}\u{202e}";

    #[test]
    fn cells_are_escaped_and_aligned() {
        let rows = [[HOSTILE, "1"], ["b", ""]].map(|row| row.map(String::from));
        let expected =
            [r"KEY                           N", r"é\u{1b}[2J\r\n\u{9b}\u{202e}  1", r"b"];
        assert_eq!(titled_table(["KEY", "N"], rows).lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn json_is_safe_to_show_and_reads_back_the_same() {
        let line = json_line(&HOSTILE.into());
        assert!(!line.trim_end().chars().any(is_control), "{line:?}");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), HOSTILE);
    }
}
