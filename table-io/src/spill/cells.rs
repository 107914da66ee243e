//! Rows waiting in cells: in memory up to a budget, and past it in unnamed temporary files, which
//! the operating system reclaims however the process ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use zorder::Place;

use super::Result;
use super::pack::{Packed, pack, take, take_numbers, unpack};
use crate::resources::lock;

/// Writes to one file wait for each other, so a thread that finds a file busy takes the next, of this many.
const SPILL_FILES: usize = 16;

/// Chunks are unpacked together up to this size. They then take up to eight times as much.
const PACKED_BATCH_BYTES: usize = 512 << 10;

/// Numbered cells of rows, filled and drained from any number of threads.
pub struct Cells {
    budget: usize,
    spill_dir: PathBuf,
    held: Mutex<CellContents>,
    schema: OnceLock<SchemaRef>,
    files: [Mutex<Option<File>>; SPILL_FILES],
}

#[derive(Default)]
struct CellContents {
    cells: BTreeMap<usize, Vec<Chunk>>,
    bytes: usize,
}

/// Packed rows.
#[derive(Clone)]
struct Chunk {
    position: u64,
    rows: usize,
    length: usize,
    kept: Kept,
}

#[derive(Clone)]
enum Kept {
    InMemory(Arc<[u8]>),
    Spilled { file: usize, offset: u64 },
}

impl Cells {
    /// Cells that hold `budget` bytes in memory and spill the rest into `spill_dir`.
    pub fn new(budget: usize, spill_dir: PathBuf) -> Self {
        Self { budget, spill_dir, held: Mutex::default(), schema: OnceLock::new(), files: Default::default() }
    }

    /// Adds rows, given the cell of every row of each batch. A cell gives its rows back in the order of
    /// `position`, and those of one call in the order that they had.
    pub fn scatter(&self, batches: &[RecordBatch], cells: &[Vec<u32>], position: u64) -> Result<()> {
        batches.iter().try_for_each(|batch| self.require_schema(batch.schema_ref()))?;
        let (places, ranges) = by_cell(cells);
        let (cells, ranges): (Vec<usize>, Vec<_>) = ranges.enumerate().filter(|(_, own)| !own.is_empty()).unzip();
        for ((cell, own), packed) in cells.into_iter().zip(&ranges).zip(pack(batches, &places, &ranges)?) {
            self.push(cell, position, own.len(), &packed)?;
        }
        Ok(())
    }

    /// Adds a whole batch to one cell.
    pub fn put(&self, cell: usize, batch: RecordBatch) -> Result<()> {
        let cells = vec![cell as u32; batch.num_rows()];
        self.scatter(&[batch], &[cells], 0)
    }

    /// The number of rows in a cell.
    pub fn rows(&self, cell: usize) -> usize {
        lock(&self.held).cells.get(&cell).into_iter().flatten().map(|chunk| chunk.rows).sum()
    }

    /// The bytes of a cell's packed rows. Unpacked, they take about as many or more.
    pub fn bytes(&self, cell: usize) -> usize {
        lock(&self.held).cells.get(&cell).into_iter().flatten().map(|chunk| chunk.length).sum()
    }

    /// The rows of a cell, which keeps them.
    pub fn peek(&self, cell: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        self.batches(self.chunks(cell))
    }

    /// Empties a cell. Its rows are unpacked a batch at a time.
    pub fn drain(&self, cell: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        let chunks = self.chunks(cell);
        let mut held = lock(&self.held);
        let in_memory = chunks.iter().filter(|chunk| matches!(chunk.kept, Kept::InMemory(_)));
        held.bytes -= in_memory.map(|chunk| chunk.length).sum::<usize>();
        held.cells.remove(&cell);
        self.batches(chunks)
    }

    /// The chunks of a cell, for [`Self::import`]. Each is its cell, position, rows and length, and then packed rows.
    pub fn export(&self, cell: usize) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.chunks(cell).into_iter().map(move |chunk| {
            let header = [cell as u64, chunk.position, chunk.rows as u64, chunk.length as u64].map(u64::to_le_bytes);
            let mut bytes = header.concat();
            self.read(&chunk, &mut bytes).map(|()| bytes)
        })
    }

    /// Adds chunks that other cells exported, one after another, to the same cells here.
    pub fn import(&self, schema: &SchemaRef, mut chunks: &[u8]) -> Result<()> {
        self.require_schema(schema)?;
        while !chunks.is_empty() {
            let [cell, position, rows, length] = take_numbers(&mut chunks)?;
            self.push(cell as usize, position, rows as usize, take(&mut chunks, length as usize)?)?;
        }
        Ok(())
    }

    fn require_schema(&self, schema: &SchemaRef) -> Result<()> {
        let differs = || ArrowError::SchemaError("the rows of all cells must have one schema".into());
        (self.schema.get_or_init(|| schema.clone()) == schema).then_some(()).ok_or_else(differs)
    }

    fn push(&self, cell: usize, position: u64, rows: usize, packed: &[u8]) -> Result<()> {
        let fits = {
            let mut held = lock(&self.held);
            let fits = held.bytes + packed.len() <= self.budget;
            held.bytes += if fits { packed.len() } else { 0 };
            fits
        };
        let kept = if fits { Kept::InMemory(packed.into()) } else { self.spill(packed)? };
        lock(&self.held).cells.entry(cell).or_default().push(Chunk { position, rows, length: packed.len(), kept });
        Ok(())
    }

    fn chunks(&self, cell: usize) -> Vec<Chunk> {
        let mut chunks = lock(&self.held).cells.get(&cell).cloned().unwrap_or_default();
        chunks.sort_by_key(|chunk| chunk.position);
        chunks
    }

    fn batches(&self, chunks: Vec<Chunk>) -> impl Iterator<Item = Result<RecordBatch>> {
        let mut chunks = chunks.into_iter().peekable();
        std::iter::from_fn(move || {
            let mut run = vec![chunks.next()?];
            let mut length = run[0].length;
            while let Some(chunk) = chunks.next_if(|chunk| length + chunk.length <= PACKED_BATCH_BYTES) {
                length += chunk.length;
                run.push(chunk);
            }
            Some(self.batch(&run, length))
        })
    }

    fn batch(&self, chunks: &[Chunk], length: usize) -> Result<RecordBatch> {
        let mut bytes = Vec::with_capacity(length);
        chunks.iter().try_for_each(|chunk| self.read(chunk, &mut bytes))?;
        let mut rest = bytes.as_slice();
        let packed = |chunk: &Chunk| Ok(Packed { bytes: take(&mut rest, chunk.length)?, rows: chunk.rows });
        let schema = self.schema.get_or_init(|| Schema::empty().into()).clone();
        unpack(&mut chunks.iter().map(packed).collect::<Result<Vec<_>>>()?, schema)
    }

    fn spill(&self, packed: &[u8]) -> Result<Kept> {
        let idle = (0..SPILL_FILES).find_map(|file| Some((file, self.files[file].try_lock().ok()?)));
        let (file, mut slot) = idle.unwrap_or_else(|| (0, lock(&self.files[0])));
        let offset = self.with_file(&mut slot, |file| {
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(packed).map(|()| offset)
        })?;
        Ok(Kept::Spilled { file, offset })
    }

    /// Adds a chunk's bytes to `bytes`.
    fn read(&self, chunk: &Chunk, bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        bytes.resize(start + chunk.length, 0);
        match chunk.kept {
            Kept::InMemory(ref packed) => bytes[start..].copy_from_slice(packed),
            Kept::Spilled { file, offset } => self.with_file(&mut lock(&self.files[file]), |file| {
                file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes[start..]))
            })?,
        }
        Ok(())
    }

    fn with_file<T>(&self, slot: &mut Option<File>, action: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let result = match slot {
            Some(file) => action(file),
            unopened => tempfile::tempfile_in(&self.spill_dir).and_then(|file| action(unopened.insert(file))),
        };
        result.map_err(|error| {
            let folder = self.spill_dir.display();
            ArrowError::IoError(format!("cannot spill to {folder}: {error}; choose a spill folder with room"), error)
        })
    }
}

/// A counting sort: every row's place, in the order of the cells, and each cell's range of them.
fn by_cell(cells: &[Vec<u32>]) -> (Vec<Place>, impl Iterator<Item = Range<usize>>) {
    // `ends` has where each cell's rows start, and after the sort where they end.
    let mut ends = vec![0; cells.iter().flatten().max().map_or(0, |&last| last as usize + 1)];
    for &cell in cells.iter().flatten() {
        ends[cell as usize] += 1;
    }
    let mut total = 0;
    for count in ends.iter_mut() {
        total += std::mem::replace(count, total);
    }
    let mut places = vec![(0, 0); total];
    for (batch, cells) in (0..).zip(cells) {
        for (row, &cell) in (0..).zip(cells) {
            places[ends[cell as usize]] = (batch, row);
            ends[cell as usize] += 1;
        }
    }
    (places, ends.into_iter().scan(0, |start, end| Some(std::mem::replace(start, end)..end)))
}
