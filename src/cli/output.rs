//! Writes to a terminal or a script. Text that callers stored is escaped, so that a terminal never
//! obeys it.

use std::{
    fmt::Write as _,
    io::{self, ErrorKind, Write},
};

use clap::builder::BoolishValueParser;
use indicatif::HumanCount;
use serde_json::Value;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON, for scripts
    #[arg(long, env = "SEMEL_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
}

impl Format {
    pub fn print(self, json: Value, text: String) -> io::Result<()> {
        print(if self.json { json_text(&json) + "\n" } else { text }.as_bytes())
    }
}

pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(number), if number == 1 { one } else { many })
}

/// Writes to standard output. It is no error if the reader has closed the pipe, as `head` does.
pub fn print(output: &[u8]) -> io::Result<()> {
    print_if_read(output).map(drop)
}

/// Like [`print`], and returns whether the reader is still there.
pub fn print_if_read(output: &[u8]) -> io::Result<bool> {
    match io::stdout().write_all(output).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true),
    }
}

/// The widths of a table that is printed in parts. A later part can only make a column wider.
pub struct Columns<const N: usize>([usize; N]);

impl<const N: usize> Default for Columns<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Columns<N> {
    pub fn align(&mut self, rows: impl IntoIterator<Item = [String; N]>) -> String {
        let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| escaped(&cell))).collect();
        for (cell, column) in rows.iter().flat_map(|row| row.iter().zip(0..)) {
            self.0[column] = self.0[column].max(cell.chars().count());
        }
        let mut text = String::new();
        for row in &rows {
            for (cell, width) in row.iter().zip(self.0) {
                text.push_str(cell);
                text.extend(std::iter::repeat_n(' ', width - cell.chars().count() + 2));
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }
}

/// Columns aligned with spaces.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    Columns::default().align(rows)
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

/// JSON with every control character escaped. JSON's own rules escape only some of the characters
/// that a terminal obeys.
pub fn json_text(json: &Value) -> String {
    let mut line = String::new();
    for character in json.to_string().chars() {
        if is_control(character) {
            write!(line, "\\u{:04x}", u32::from(character)).expect("strings take any text");
        } else {
            line.push(character);
        }
    }
    line
}

/// The characters that reorder the text around them count as control characters too.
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
        let line = json_text(&HOSTILE.into());
        assert!(!line.trim_end().chars().any(is_control), "{line:?}");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), HOSTILE);
    }
}
