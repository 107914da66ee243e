//! Query histories as engines export them: a row for each query, with its text in one of the columns.

use serde_json::value::RawValue;
use serde_json::{Deserializer, Map, Value};
use skipping_core::error::{Error, Result};

/// What engines call that column, in any letter case. Where `query` stands beside an earlier one, it is an id.
const TEXT_COLUMNS: [&str; 6] = ["statement_text", "query_text", "querytxt", "query", "statement", "sql"];

/// The text of each row's query, and the line on which the row begins.
type Queries = Vec<(String, u64)>;

/// The separator is the one that cuts a column of queries out of the header.
pub(super) fn from_csv(text: &str) -> Result<Queries> {
    let open = |separator| {
        let mut reader = csv::ReaderBuilder::new().delimiter(separator).flexible(true).from_reader(text.as_bytes());
        let names: Vec<_> = reader.headers().map_err(Error::internal)?.iter().collect();
        Ok::<_, Error>((text_column(&names)?, names.len(), reader))
    };
    let (column, width, reader) = open(b',').or_else(|refusal| open(b';').or(open(b'\t')).or(Err(refusal)))?;
    let mut lines = Lines::of(text);
    let mut queries = Vec::new();
    for row in reader.into_records() {
        let row = row.map_err(Error::internal)?;
        let line = lines.at(row.position().map_or(0, csv::Position::byte) as usize);
        if row.len() == width {
            queries.push((row[column].to_owned(), line));
        } else if !row.as_slice().trim().is_empty() {
            let found = format!("line {line} has {} fields, and the header {width}", row.len());
            return Err(Error::invalid(format!("{found}; quote each query, and double the quotes in it")));
        }
    }
    Ok(queries)
}

/// Takes an array of objects, or one object after another.
pub(super) fn from_json(text: &str) -> Result<Queries> {
    let malformed = |cause| Error::invalid(format!("{cause}; give an array of objects, or an object on each line"));
    let rows: serde_json::Result<Vec<&RawValue>> = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => Deserializer::from_str(text).into_iter().collect(),
    };
    let mut lines = Lines::of(text);
    let mut queries = Vec::new();
    let mut first_refusal = None;
    for row in rows.map_err(|error| malformed(error.to_string()))? {
        let line = lines.at(row.get().as_ptr().addr() - text.as_ptr().addr());
        let row: Map<String, Value> =
            serde_json::from_str(row.get()).map_err(|_| malformed(format!("line {line} has no object")))?;
        // Spark leaves a null out of its object, so only a file in which no row has the column is refused.
        match text_column(&row.keys().map(String::as_str).collect::<Vec<_>>()) {
            Ok(column) => {
                queries.extend(row.values().nth(column).and_then(Value::as_str).map(|sql| (sql.into(), line)))
            }
            Err(refusal) => drop(first_refusal.get_or_insert(refusal)),
        }
    }
    match first_refusal {
        Some(refusal) if queries.is_empty() => Err(refusal),
        _ => Ok(queries),
    }
}

fn text_column(names: &[&str]) -> Result<usize> {
    let place_of =
        |wanted: &&str| names.iter().position(|name| name.trim().replace(' ', "_").eq_ignore_ascii_case(wanted));
    TEXT_COLUMNS.iter().find_map(place_of).ok_or_else(|| {
        let found = names.join("`, `");
        let wanted = TEXT_COLUMNS.join(", ");
        Error::invalid(format!("its columns are `{found:.200}`; give the queries' column one of the names {wanted}"))
    })
}

/// The line of the first character that is not a line break, from each of a rising series of offsets.
struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: u64,
}

impl<'a> Lines<'a> {
    fn of(text: &'a str) -> Self {
        Self { text: text.as_bytes(), offset: 0, line: 1 }
    }

    fn at(&mut self, offset: usize) -> u64 {
        let start = offset + self.text[offset..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        self.line += self.text[self.offset..start].iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.offset = start;
        self.line
    }
}
