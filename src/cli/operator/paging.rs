//! Prints a list as its items arrive, so that a long list takes no more memory than a short one.

use std::{io, num::NonZero};

use serde_json::Value;

use crate::cli::output::{Columns, Format, json_text, print_if_read};

/// The most items that the ledger puts on a page.
pub const MAX_PAGE_SIZE: usize = 1000;

/// How one kind of item is shown.
pub struct View<T, const N: usize> {
    /// The name of the list in the JSON object.
    pub name: &'static str,
    pub titles: [&'static str; N],
    pub row: fn(&T) -> [String; N],
    pub json: fn(&T) -> Value,
}

/// Writes one table, or one JSON object that has a list. It writes nothing before the first item
/// or the end, so a command that fails at once leaves no output.
pub struct Printer<T, const N: usize> {
    view: View<T, N>,
    format: Format,
    columns: Columns<N>,
    has_begun: bool,
}

impl<T, const N: usize> Printer<T, N> {
    pub fn new(view: View<T, N>, format: Format) -> Self {
        Self { view, format, columns: Columns::default(), has_begun: false }
    }

    /// Returns whether anybody still reads the output.
    pub fn print(&mut self, items: &[T]) -> io::Result<bool> {
        if items.is_empty() { Ok(true) } else { print_if_read(self.render(items).as_bytes()) }
    }

    /// Ends the output. In JSON, the members of the object `members` are written after the list.
    pub fn finish(mut self, members: Value) -> io::Result<()> {
        let mut text = if self.has_begun { String::new() } else { self.render(&[]) };
        if self.format.json {
            text += &format!("],{}\n", &json_text(&members)[1..]);
        }
        print_if_read(text.as_bytes()).map(drop)
    }

    fn render(&mut self, items: &[T]) -> String {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        if self.format.json {
            let lead = if is_first { format!("{{\"{}\":[", self.view.name) } else { ",".into() };
            let items: Vec<_> = items.iter().map(self.view.json).map(|it| json_text(&it)).collect();
            return lead + &items.join(",");
        }
        let titles = is_first.then(|| self.view.titles.map(String::from));
        self.columns.align(titles.into_iter().chain(items.iter().map(self.view.row)))
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Paging {
    /// Stop after this many
    #[arg(long, value_name = "COUNT", default_value = "1000")]
    limit: NonZero<usize>,
}

impl Paging {
    /// One more than the limit, which shows whether the list goes on.
    pub fn page_size(self) -> i32 {
        self.limit.get().saturating_add(1).min(MAX_PAGE_SIZE) as i32
    }

    /// Follows page tokens and prints each page. Returns whether it printed the whole list.
    pub async fn print<T, const N: usize>(
        self,
        printer: &mut Printer<T, N>,
        mut page: impl AsyncFnMut(String) -> anyhow::Result<(Vec<T>, String)>,
    ) -> anyhow::Result<bool> {
        let (mut left, mut token) = (self.limit.get(), String::new());
        loop {
            let (items, next) = page(token).await?;
            if !printer.print(&items[..items.len().min(left)])? {
                return Ok(false);
            }
            if items.len() > left {
                eprintln!("Showing only the first {}: raise --limit for more.", self.limit);
                return Ok(false);
            }
            if next.is_empty() {
                return Ok(true);
            }
            (left, token) = (left - items.len(), next);
        }
    }
}
