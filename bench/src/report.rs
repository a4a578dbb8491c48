//! What is printed: Markdown tables, numbers to three figures, and the list of targets.

use std::fmt::Display;

/// A table that is filled a cell at a time. Rows and columns stand in the order of first mention.
#[derive(Debug)]
pub struct Table {
    /// The first names the rows.
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(corner: &str) -> Self {
        Self { header: vec![corner.to_owned()], rows: Vec::new() }
    }

    pub fn set(&mut self, row: &str, column: &str, value: impl Display) {
        let known = self.header.iter().skip(1).position(|name| name == column);
        let column = 1 + known.unwrap_or_else(|| {
            self.header.push(column.to_owned());
            self.header.len() - 2
        });
        let row = self.rows.iter().position(|cells| cells[0] == row).unwrap_or_else(|| {
            self.rows.push(vec![row.to_owned()]);
            self.rows.len() - 1
        });
        self.rows[row].resize(self.header.len(), String::new());
        self.rows[row][column] = value.to_string();
    }

    /// Prints the table with its columns lined up, unless it is empty.
    pub fn print(&self) {
        if self.rows.is_empty() {
            return;
        }
        let width = |column: usize| {
            let cells = self.rows.iter().chain([&self.header]).filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        let rule: Vec<_> = (0..self.header.len()).map(|column| "-".repeat(width(column))).collect();
        println!();
        for row in [&self.header, &rule].into_iter().chain(&self.rows) {
            for (column, dashes) in rule.iter().enumerate() {
                print!("| {:1$} ", row.get(column).map_or("", String::as_str), dashes.len());
            }
            println!("|");
        }
    }
}

/// Every target of the run, beside what was measured.
#[derive(Debug)]
pub struct Targets(Table);

impl Default for Targets {
    fn default() -> Self {
        Self(Table::new("what"))
    }
}

impl Targets {
    pub fn ratio(&mut self, what: &str, measured: f64, least: f64) {
        self.add(what, format!("at least {least}x"), ratio(measured), measured >= least);
    }

    pub fn at_most(&mut self, what: &str, measured: f64, most: f64, unit: &str) {
        let shown = format!("{} {unit}", figures(measured));
        self.add(what, format!("at most {most} {unit}"), shown, measured <= most);
    }

    pub fn add(&mut self, what: &str, target: String, measured: String, met: bool) {
        self.0.set(what, "target", target);
        self.0.set(what, "measured", measured);
        self.0.set(what, "result", if met { "met" } else { "**missed**" });
    }

    pub fn print(&self) {
        if !self.0.rows.is_empty() {
            println!("\n## Targets");
            self.0.print();
        }
    }
}

/// Three significant figures, or all the whole ones.
pub fn figures(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|bound| value.abs() < **bound).count();
    format!("{value:.decimals$}")
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        999_500.0.. => format!("{}M", figures(per_second / 1e6)),
        999.5.. => format!("{}k", figures(per_second / 1e3)),
        _ => figures(per_second),
    }
}

pub fn ratio(value: f64) -> String {
    format!("{}x", figures(value))
}

/// A whole number, with commas between its thousands.
pub fn count(value: impl Display) -> String {
    let mut digits = value.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

pub fn mean_bytes(events: &[Vec<u8>]) -> String {
    count(events.iter().map(Vec::len).sum::<usize>() / events.len())
}
