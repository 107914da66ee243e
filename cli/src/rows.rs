//! A scan's rows: on the screen, or in a Parquet, CSV or JSON Lines file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, AsArray, ListArray, MapArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder, make_encoder,
};
use futures::TryStreamExt;
use operations::api::{Error, Result, Scan, Type, Value};
use report_text::grid::Grid;

use crate::formatter::Formatter;
use crate::screen::Screen;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FileKind {
    Parquet,
    Csv,
    JsonLines,
}

impl FileKind {
    pub(crate) fn of(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("parquet") => Ok(Self::Parquet),
            Some("csv") => Ok(Self::Csv),
            Some("jsonl" | "ndjson" | "json") => Ok(Self::JsonLines),
            _ => Err(Error::invalid(format!(
                "cannot tell the format of {}; end its name in .parquet, .csv or .jsonl",
                path.display()
            ))),
        }
    }
}

/// Prints the rows as aligned text, or as the start of a JSON object that the caller ends. Gives their number.
pub(crate) async fn print(mut scan: Scan, screen: &Screen) -> Result<u64> {
    let mut grid = Grid::new(scan.schema().fields().iter().map(|field| (field.name(), field.data_type().is_numeric())));
    let mut count = 0;
    if screen.json {
        screen.print_json("{\"rows\":[")?;
    }
    while let Some(batch) = scan.try_next().await? {
        if screen.json {
            let rows = String::from_utf8_lossy(&json_lines(&batch)?).trim_end().replace('\n', ",");
            screen.print_json(&format!("{}{rows}", if count == 0 { "" } else { "," }))?;
        } else {
            let cells = texts(&batch)?
                .into_iter()
                .map(|row| row.into_iter().map(|cell| cell.unwrap_or("NULL".into())).collect());
            screen.print(&grid.lines(cells))?;
        }
        count += batch.num_rows() as u64;
    }
    if screen.json { screen.print_json("],") } else { screen.print(&grid.lines([])) }.map(|()| count)
}

/// Writes the rows to a file, which appears only once it is whole. Gives their number.
pub(crate) async fn export(scan: Scan, path: &Path, kind: FileKind) -> Result<u64> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().make_in(folder, |draft| File::create_new(draft));
    let (file, draft_path) = draft.map_err(|error| unwritable(path, error))?.into_parts();
    let file = BufWriter::new(OutputFile { file, path: path.to_owned() });
    let count = match kind {
        FileKind::Parquet => scan.write_parquet(file).await?,
        FileKind::Csv | FileKind::JsonLines => write_lines(scan, file, kind).await?,
    };
    draft_path.persist(path).map_err(|error| unwritable(path, error.error))?;
    Ok(count)
}

/// A file whose failures name it, so that they are not taken for failures of the table's store.
struct OutputFile {
    file: File,
    path: PathBuf,
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| unwritable(&self.path, error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(|error| unwritable(&self.path, error))
    }
}

fn unwritable(path: &Path, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot write {}: {cause}", path.display()))
}

async fn write_lines(mut scan: Scan, mut file: impl Write, kind: FileKind) -> Result<u64> {
    if kind == FileKind::Csv {
        let names: Vec<_> = scan.schema().fields().iter().map(|field| csv_cell(field.name(), false)).collect();
        writeln!(file, "{}", names.join(","))?;
    }
    let mut count = 0;
    while let Some(batch) = scan.try_next().await? {
        let lines = if kind == FileKind::Csv { csv_lines(&batch)? } else { json_lines(&batch)? };
        file.write_all(&lines)?;
        count += batch.num_rows() as u64;
    }
    file.flush()?;
    Ok(count)
}

/// Each value as text; lists, maps and structs as JSON.
fn texts(batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    let json_options = json_options();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let nulls = array.logical_nulls();
        let formatter = Formatter::new(array)?;
        let mut encoder =
            field.data_type().is_nested().then(|| make_encoder(field, array, &json_options)).transpose()?;
        for (place, row) in rows.iter_mut().enumerate() {
            row.push(match &mut encoder {
                _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(place)) => None,
                None if is_uuid(field) => Some(uuid_text(array, place)),
                None => Some(formatter.text(place)),
                Some(encoder) => {
                    let mut json = Vec::new();
                    encoder.encode(place, &mut json);
                    Some(String::from_utf8_lossy(&json).into_owned())
                }
            });
        }
    }
    Ok(rows)
}

/// Strings are always quoted and null never is, so an empty string, a null and "007" read back apart.
fn csv_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let is_text: Vec<bool> =
        batch.columns().iter().map(|column| matches!(column.data_type(), DataType::Utf8 | DataType::Binary)).collect();
    let line = |row: Vec<Option<String>>| {
        let cells = row
            .iter()
            .zip(&is_text)
            .map(|(cell, &is_text)| cell.as_ref().map_or(String::new(), |cell| csv_cell(cell, is_text)));
        // Readers skip a blank line, which a lone null would be.
        match cells.collect::<Vec<_>>().join(",") {
            blank if blank.is_empty() && !is_text[0] => "\"\"\n".into(),
            line => line + "\n",
        }
    };
    Ok(texts(batch)?.into_iter().map(line).collect::<String>().into_bytes())
}

fn csv_cell(text: &str, is_text: bool) -> String {
    if is_text || text.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.to_owned()
    }
}

fn json_options() -> EncoderOptions {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless))
}

fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Lossless))
        .build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    Ok(writer.into_inner())
}

/// Arrow's JSON has null for NaN and the infinities, no dashes in a UUID, an error's text for a far date, and no
/// form for a map whose keys are not text.
#[derive(Debug)]
struct Lossless;

struct EncodeWith<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for EncodeWith<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out);
    }
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::Float32 | DataType::Float64 => {
                let numbers = Formatter::new(array)?;
                Box::new(EncodeWith(move |row, out: &mut Vec<u8>| match numbers.text(row) {
                    odd if odd == "NaN" || odd.ends_with("inf") => out.extend(quoted(odd.replace("inf", "Infinity"))),
                    number => out.extend(number.bytes()),
                }))
            }
            temporal if temporal.is_temporal() => {
                let times = Formatter::new(array)?;
                Box::new(EncodeWith(move |row, out: &mut Vec<u8>| out.extend(quoted(times.text(row)))))
            }
            _ if is_uuid(field) => {
                Box::new(EncodeWith(move |row, out: &mut Vec<u8>| out.extend(quoted(uuid_text(array, row)))))
            }
            DataType::List(element) => list_encoder(element, array.as_list(), options)?,
            DataType::Map(..) => map_encoder(array.as_map(), options)?,
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// Arrow's own encoder shows a factory the list's field in place of the element's, which hides that it is a UUID.
fn list_encoder<'a>(
    element: &'a FieldRef,
    list: &'a ListArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let mut elements = make_encoder(element, list.values(), options)?;
    Ok(Box::new(EncodeWith(move |row: usize, out: &mut Vec<u8>| {
        out.push(b'[');
        encode_members(list.value_offsets(), row, out, |member, out| encode_or_null(&mut elements, member, out));
        out.push(b']');
    })))
}

fn map_encoder<'a>(map: &'a MapArray, options: &'a EncoderOptions) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let fields = map.entries().fields();
    let has_uuid_keys = is_uuid(&fields[0]);
    let keys = Formatter::new(map.keys())?;
    let mut values = make_encoder(&fields[1], map.values(), options)?;
    Ok(Box::new(EncodeWith(move |row: usize, out: &mut Vec<u8>| {
        out.push(b'{');
        encode_members(map.value_offsets(), row, out, |entry, out| {
            let key = if has_uuid_keys { uuid_text(map.keys(), entry) } else { keys.text(entry) };
            out.extend(quoted(key));
            out.push(b':');
            encode_or_null(&mut values, entry, out);
        });
        out.push(b'}');
    })))
}

/// Writes the members of one row of a list or a map, with commas between them.
fn encode_members(offsets: &[i32], row: usize, out: &mut Vec<u8>, mut encode: impl FnMut(usize, &mut Vec<u8>)) {
    let first = offsets[row] as usize;
    let end = offsets[row + 1] as usize;
    for member in first..end {
        if member > first {
            out.push(b',');
        }
        encode(member, out);
    }
}

fn encode_or_null(values: &mut NullableEncoder<'_>, row: usize, out: &mut Vec<u8>) {
    if values.is_null(row) { out.extend(b"null") } else { values.encode(row, out) }
}

fn quoted(text: String) -> Vec<u8> {
    serde_json::Value::from(text).to_string().into_bytes()
}

fn is_uuid(field: &FieldRef) -> bool {
    field.extension_type_name() == Some("arrow.uuid")
}

fn uuid_text(array: &dyn Array, row: usize) -> String {
    Value::Bytes(array.as_fixed_size_binary().value(row).into()).to_text(&Type::Uuid).unwrap_or_default()
}
