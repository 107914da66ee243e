//! Rows to write, from local Parquet and Arrow files or standard input.

mod folders;
mod parquet_file;

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use skipping_core::error::{Error, ErrorKind, Result};

use crate::resources::{DecodeBudget, Settings};

const BATCH_BYTES: usize = 2 << 20;
const ACCEPTED: &str = "give Parquet files, a folder of them, an Arrow IPC file, or - for an Arrow stream";

type Batches = Box<dyn RecordBatchReader + Send>;

/// Reads Parquet files, folders of them and Arrow IPC files, one after another, as a stream for
/// `Table::write`. The path `-` is an Arrow stream on standard input.
///
/// The stream's schema is the first file's; each batch has its own file's.
pub fn read_input(paths: &[PathBuf]) -> Result<Box<dyn RecordBatchReader + Send>> {
    read_input_with(paths, &Settings::default())
}

/// The same within the memory limit of these settings, and with their spill folder.
pub fn read_input_with(paths: &[PathBuf], settings: &Settings) -> Result<Box<dyn RecordBatchReader + Send>> {
    let budget = DecodeBudget {
        decoder_bytes: settings.memory_limit as usize / 6,
        spill_dir: settings.spill_dir.clone(),
        ..DecodeBudget::of_batches(BATCH_BYTES)
    };
    let mut readers = folders::input_files(paths)?.into_iter().map(move |file| file.open(&budget));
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

/// Reads a UTF-8 file, or standard input for `-`.
pub fn read_text(path: &Path) -> Result<String> {
    let text =
        if path == Path::new("-") { std::io::read_to_string(std::io::stdin()) } else { std::fs::read_to_string(path) };
    text.map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => {
            Error::invalid(format!("{} is not UTF-8 text; save it as UTF-8", path.display()))
        }
        _ => Error::from(error).context(format!("cannot read {}", path.display())),
    })
}

struct InputFile {
    path: PathBuf,
    /// The columns that the folders above it name, as in `day=2024-01-01`.
    folder_columns: Vec<String>,
}

impl InputFile {
    fn open(self, budget: &DecodeBudget) -> Result<Batches> {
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
        let reader = std::panic::catch_unwind(|| self.reader(budget)).unwrap_or_else(unknown_type).map_err(&failed)?;
        let schema = reader.schema();
        let batches =
            reader.map(move |batch| batch.map_err(|error| ArrowError::ExternalError(failed(error.into()).into())));
        Ok(Box::new(RecordBatchIterator::new(batches, schema)))
    }

    fn reader(&self, budget: &DecodeBudget) -> Result<Batches> {
        let unknown_kind =
            || Error::new(ErrorKind::InvalidData, format!("it is neither Parquet nor Arrow; {ACCEPTED}"));
        let mut file = None;
        let mut magic = Vec::new();
        if self.path == Path::new("-") {
            std::io::stdin().take(4).read_to_end(&mut magic)?;
        } else {
            let opened = file.insert(File::open(&self.path)?);
            opened.take(4).read_to_end(&mut magic)?;
            opened.rewind()?;
        }
        let reader: Batches = match (magic.as_slice(), file) {
            (b"PAR1", Some(file)) => parquet_file::reader(file, budget)?,
            (b"ARRO", Some(file)) => Box::new(FileReader::try_new_buffered(file, None)?),
            ([0xff, 0xff, 0xff, 0xff], Some(file)) => stream_reader(file)?,
            ([0xff, 0xff, 0xff, 0xff], None) => stream_reader(std::io::Cursor::new(magic).chain(std::io::stdin()))?,
            _ => return Err(unknown_kind()),
        };
        let schema = reader.schema();
        let holds =
            |column: &str| schema.fields().iter().any(|field| field.name().to_lowercase() == column.to_lowercase());
        match self.folder_columns.iter().find(|column| !holds(column)) {
            Some(column) => Err(Error::new(
                ErrorKind::InvalidData,
                format!(
                    "its column `{column}` is only in a folder name and would be lost; write files that hold the column, \
                     or name the file from inside its folder to leave the column out"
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
