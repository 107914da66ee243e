//! A scan's rows: on the screen, or in a Parquet, CSV or JSON Lines file.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use futures::TryStreamExt;
use skipping_core::arrow::array::{Array, RecordBatch};
use skipping_core::arrow::datatypes::{DataType, FieldRef};
use skipping_core::arrow::error::ArrowError;
use skipping_core::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder, make_encoder,
};
use skipping_core::arrow::util::display::{ArrayFormatter, FormatOptions};
use skipping_core::parquet::arrow::ArrowWriter;
use skipping_core::parquet::basic::Compression;
use skipping_core::parquet::file::properties::WriterProperties;
use skipping_core::{Error, Result, Scan};

use crate::grid::Grid;
use crate::screen::Screen;

const ROW_GROUP_BYTES: usize = 64 << 20;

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
pub(crate) async fn export(mut scan: Scan, path: &Path, kind: FileKind) -> Result<u64> {
    let unwritable = |error: std::io::Error| Error::from(error).context(format!("cannot write {}", path.display()));
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft =
        tempfile::Builder::new().make_in(folder, |draft| std::fs::File::create_new(draft)).map_err(unwritable)?;
    let (mut file, mut count) = (BufWriter::new(draft.as_file()), 0);
    if kind == FileKind::Parquet {
        let settings = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
        let mut writer = ArrowWriter::try_new(&mut file, scan.schema(), Some(settings.build()))?;
        while let Some(batch) = scan.try_next().await? {
            count += writer.write(&batch).map(|()| batch.num_rows() as u64)?;
        }
        writer.close()?;
    } else {
        if kind == FileKind::Csv {
            let names: Vec<_> = scan.schema().fields().iter().map(|field| csv_cell(field.name(), false)).collect();
            writeln!(file, "{}", names.join(",")).map_err(unwritable)?;
        }
        while let Some(batch) = scan.try_next().await? {
            file.write_all(&if kind == FileKind::Csv { csv_lines(&batch)? } else { json_lines(&batch)? })
                .map_err(unwritable)?;
            count += batch.num_rows() as u64;
        }
    }
    file.into_inner().map_err(|error| unwritable(error.into()))?;
    draft.persist(path).map_err(|error| unwritable(error.error))?;
    Ok(count)
}

/// Each value as text; lists, maps and structs as JSON.
fn texts(batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
    let (mut rows, json_options) = (vec![Vec::new(); batch.num_rows()], json_options());
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let (nulls, formatter) = (array.logical_nulls(), ArrayFormatter::try_new(array, &FormatOptions::new())?);
        let mut encoder =
            field.data_type().is_nested().then(|| make_encoder(field, array, &json_options)).transpose()?;
        for (place, row) in rows.iter_mut().enumerate() {
            row.push(match &mut encoder {
                _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(place)) => None,
                None => Some(formatter.value(place).try_to_string()?),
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
        cells.collect::<Vec<_>>().join(",") + "\n"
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

/// Arrow's JSON has null for NaN and the infinities, and no form for a map whose keys are not text.
/// These become strings.
#[derive(Debug)]
struct Lossless;

struct AsText<'a> {
    formatter: ArrayFormatter<'a>,
    is_number: bool,
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let is_number = match array.data_type() {
            DataType::Float32 | DataType::Float64 => true,
            DataType::Map(entries, _) if matches!(entries.data_type(), DataType::Struct(pair) if *pair[0].data_type() != DataType::Utf8) => {
                false
            }
            _ => return Ok(None),
        };
        let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("null"))?;
        Ok(Some(NullableEncoder::new(Box::new(AsText { formatter, is_number }), array.nulls().cloned())))
    }
}

impl Encoder for AsText<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let text = self.formatter.value(row).to_string();
        match text.as_str() {
            _ if !self.is_number => out.extend(serde_json::Value::from(text).to_string().bytes()),
            "NaN" | "inf" | "-inf" => out.extend(format!("\"{}\"", text.replace("inf", "Infinity")).bytes()),
            number => out.extend(number.bytes()),
        }
    }
}
