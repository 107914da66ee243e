//! Rows to write, from local Parquet and Arrow files or standard input.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::ParquetMetaDataReader;

use crate::parquet_io::{Calendar, batch_rows, reader_metadata};
use crate::{Error, ErrorKind, Result, pandas};

const BATCH_BYTES: usize = 2 << 20;
const ACCEPTED: &str = "give Parquet files, a folder of them, an Arrow IPC file, or - for an Arrow stream";

type Batches = Box<dyn RecordBatchReader + Send>;

/// Reads Parquet files, folders of them and Arrow IPC files, one after another, as a stream for
/// [`Table::write`](crate::Table::write). The path `-` is an Arrow stream on standard input.
///
/// The stream's schema is the first file's; each batch has its own file's.
pub fn read_input(paths: &[PathBuf]) -> Result<Box<dyn RecordBatchReader + Send>> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        add_files(path, &[], &mut files).map_err(|error| error.context(format!("cannot read {}", path.display())))?;
        if files.len() == before {
            return Err(Error::new(ErrorKind::NotFound, format!("{} holds no files; {ACCEPTED}", path.display())));
        }
    }
    let mut readers = files.into_iter().map(|file| file.open());
    let first = readers.next().ok_or_else(|| Error::invalid(format!("there is nothing to write; {ACCEPTED}")))??;
    let schema = first.schema();
    let rest = readers.flat_map(|reader| -> Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send> {
        reader.map_or_else(
            |error| Box::new([Err(ArrowError::ExternalError(error.into()))].into_iter()) as _,
            |reader| Box::new(reader) as _,
        )
    });
    Ok(Box::new(RecordBatchIterator::new(first.chain(rest), schema)))
}

struct InputFile {
    path: PathBuf,
    /// The columns that the folders above it name, as in `day=2024-01-01`.
    folder_columns: Vec<String>,
}

fn add_files(path: &Path, folder_columns: &[String], files: &mut Vec<InputFile>) -> Result<()> {
    if path == Path::new("-") || !path.metadata()?.is_dir() {
        files.push(InputFile { path: path.to_owned(), folder_columns: folder_columns.to_vec() });
        return Ok(());
    }
    if path.join("_delta_log").is_dir() || path.join("metadata").is_dir() && path.join("data").is_dir() {
        return Err(Error::new(
            ErrorKind::InvalidData,
            "it is a table, whose folder also holds rows that were removed; export its rows with scan --output first",
        ));
    }
    let mut names = path.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| !matches!(name.as_encoded_bytes().first(), Some(b'_' | b'.')));
    names.sort_by_cached_key(|name| natural_order(&name.to_string_lossy()));
    for name in names {
        let child = path.join(&name);
        let column =
            name.to_string_lossy().split_once('=').map(|(column, _)| column.to_owned()).filter(|_| child.is_dir());
        add_files(&child, &[folder_columns, column.as_slice()].concat(), files)?;
    }
    Ok(())
}

/// Sorts `part-2` before `part-10`.
fn natural_order(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
}

impl InputFile {
    fn open(self) -> Result<Batches> {
        let name = if self.path == Path::new("-") { "standard input".into() } else { self.path.display().to_string() };
        let failed = move |error: Error| {
            let error = if error.kind() == ErrorKind::Corrupt {
                error.hint("it is damaged or cut short, so write it again")
            } else {
                error
            };
            error.context(format!("cannot read {name}"))
        };
        // Arrow's schema decoder panics on types that it lacks.
        let unknown_type = |_| {
            Err(Error::new(
                ErrorKind::InvalidData,
                "it has a column of a type that Arrow lacks, such as Polars' Int128; cast it to a decimal",
            ))
        };
        let reader = std::panic::catch_unwind(|| self.reader()).unwrap_or_else(unknown_type).map_err(&failed)?;
        let schema = reader.schema();
        let batches =
            reader.map(move |batch| batch.map_err(|error| ArrowError::ExternalError(failed(error.into()).into())));
        Ok(Box::new(RecordBatchIterator::new(batches, schema)))
    }

    fn reader(&self) -> Result<Batches> {
        let unknown_kind =
            || Error::new(ErrorKind::InvalidData, format!("it is neither Parquet nor Arrow; {ACCEPTED}"));
        let (mut file, mut magic) = (None, Vec::new());
        if self.path == Path::new("-") {
            std::io::stdin().take(4).read_to_end(&mut magic)?;
        } else {
            let opened = file.insert(File::open(&self.path)?);
            opened.take(4).read_to_end(&mut magic)?;
            opened.rewind()?;
        }
        let reader: Batches = match (magic.as_slice(), file) {
            (b"PAR1", Some(file)) => parquet_reader(file)?,
            (b"ARRO", Some(file)) => Box::new(FileReader::try_new_buffered(file, None)?),
            ([0xff, 0xff, 0xff, 0xff], Some(file)) => stream_reader(file)?,
            ([0xff, 0xff, 0xff, 0xff], None) => stream_reader(std::io::Cursor::new(magic).chain(std::io::stdin()))?,
            _ => return Err(unknown_kind()),
        };
        match self.folder_columns.iter().find(|column| reader.schema().field_with_name(column).is_err()) {
            Some(column) => Err(Error::new(
                ErrorKind::InvalidData,
                format!(
                    "its column `{column}` is only in a folder name and would be lost; write files that hold the column"
                ),
            )),
            None => Ok(reader),
        }
    }
}

/// Arrow takes a stream that merely stops for complete. But that is how a producer that died looks, and
/// running it again would double the rows that did arrive.
fn stream_reader(input: impl Read + Send + 'static) -> Result<Batches> {
    struct MustNotEnd<R>(R);
    impl<R: Read> Read for MustNotEnd<R> {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            match self.0.read(buffer)? {
                0 if !buffer.is_empty() => Err(std::io::Error::other(
                    "the Arrow stream stops before its end marker; have the producer close its writer",
                )),
                length => Ok(length),
            }
        }
    }
    Ok(Box::new(StreamReader::try_new(MustNotEnd(BufReader::new(input)), None)?))
}

fn parquet_reader(file: File) -> Result<Batches> {
    let footer = reader_metadata(ParquetMetaDataReader::new().parse_and_finish(&file)?, true)?;
    let notes = footer.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let description = notes.filter(|note| note.key == pandas::DESCRIPTION_KEY).find_map(|note| note.value.as_ref());
    pandas::require_plain_columns(footer.schema(), description)?;
    let groups = footer.metadata().row_groups().iter();
    let rows = groups.map(|group| batch_rows(group, 0..group.num_columns(), BATCH_BYTES)).min().unwrap_or(1);
    let calendar = Calendar::of(footer.metadata().file_metadata());
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer).with_batch_size(rows).build()?;
    let schema = reader.schema();
    let rebased =
        reader.map(move |batch| calendar.rebase_batch(batch?).map_err(|error| ArrowError::ExternalError(error.into())));
    Ok(Box::new(RecordBatchIterator::new(rebased, schema)))
}
