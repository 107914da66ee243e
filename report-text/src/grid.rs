//! Aligned columns of text, which can be printed a part at a time.

use unicode_width::UnicodeWidthStr;

use crate::escape::printable;

/// One very long value does not widen its whole column past this.
const MAX_WIDTH: usize = 60;

/// Rows of text in aligned columns.
pub struct Grid {
    header: Option<Vec<String>>,
    right_aligned: Vec<bool>,
    widths: Vec<usize>,
}

impl Grid {
    /// Each column's title, and whether it holds numbers.
    pub fn new<T: Into<String>>(columns: impl IntoIterator<Item = (T, bool)>) -> Self {
        let (header, right_aligned): (Vec<String>, _) =
            columns.into_iter().map(|(title, numeric)| (title.into(), numeric)).unzip();
        Self { widths: vec![0; header.len()], header: Some(header), right_aligned }
    }

    /// The lines for these rows, after the header if they are the first.
    pub fn lines(&mut self, rows: impl IntoIterator<Item = Vec<String>>) -> String {
        let has_header = self.header.is_some();
        let escaped = |row: Vec<String>| row.iter().map(|cell| printable(cell).into_owned()).collect();
        let mut rows: Vec<Vec<String>> = self.header.take().into_iter().chain(rows).map(escaped).collect();
        for (place, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            self.widths[place] = self.widths[place].max(cell.width().min(MAX_WIDTH));
        }
        if has_header {
            rows.insert(1, self.widths.iter().map(|&width| "-".repeat(width)).collect());
        }
        rows.iter().map(|row| self.line(row)).collect()
    }

    fn line(&self, row: &[String]) -> String {
        let cell = |(place, cell): (usize, &String)| {
            let padding = " ".repeat(self.widths[place].saturating_sub(cell.width()));
            match self.right_aligned[place] {
                true => padding + cell,
                false if place + 1 == row.len() => cell.clone(),
                false => format!("{cell}{padding}"),
            }
        };
        row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ") + "\n"
    }
}
