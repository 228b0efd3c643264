//! Figures from several rounds, and the table that they end in.

use std::{collections::BTreeMap, fmt::Write};

/// Each named figure, once for each round.
#[derive(Default)]
pub struct Rounds(BTreeMap<&'static str, Vec<f64>>);

impl Rounds {
    pub fn note(&mut self, name: &'static str, figure: f64) {
        eprintln!("{name}: {}", rounded(figure));
        self.0.entry(name).or_default().push(figure);
    }

    pub fn median(&self, name: &str) -> String {
        rounded(median(self.0[name].clone()))
    }

    /// The median of the rounds' ratios, and their range.
    pub fn ratio(&self, name: &str, base: &str) -> String {
        let pairs = self.0[name].iter().zip(&self.0[base]);
        let mut ratios: Vec<_> = pairs.map(|(figure, base)| figure / base).collect();
        ratios.sort_by(f64::total_cmp);
        let (least, most) = (rounded(ratios[0]), rounded(ratios[ratios.len() - 1]));
        format!("{} ({least} to {most})", rounded(median(ratios)))
    }

    /// A row for each figure and the base that it is compared with.
    pub fn compare(&self, unit: &str, pairs: &[(&str, &str)]) -> Table {
        let mut table = Table::new(["Work", unit, "Beside", unit, "Ratio"]);
        for (name, base) in pairs {
            let (figure, beside) = (self.median(name), self.median(base));
            table.row([name, &figure, base, &beside, &self.ratio(name, base)]);
        }
        table
    }
}

pub struct Table {
    rows: String,
    notes: String,
}

impl Table {
    pub fn new<const N: usize>(titles: [&str; N]) -> Self {
        let rows = format!("| {} |\n{}|\n", titles.join(" | "), "|---".repeat(N));
        Self { rows, notes: String::new() }
    }

    pub fn row<const N: usize>(&mut self, cells: [&str; N]) {
        writeln!(self.rows, "| {} |", cells.join(" | ")).expect("strings grow");
    }

    pub fn with_note(mut self, name: &str, figure: String) -> Self {
        write!(self.notes, "\n{name}: {figure}\n").expect("strings grow");
        self
    }

    pub fn markdown(self) -> String {
        self.rows + &self.notes
    }
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.
}

pub fn rounded(figure: f64) -> String {
    match figure {
        100.0.. => format!("{figure:.0}"),
        10.0.. => format!("{figure:.1}"),
        _ => format!("{figure:.2}"),
    }
}
