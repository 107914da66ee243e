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
use super::pack::{PackedChunk, pack, take_bytes, take_u64s, unpack};
use crate::resources::lock;

/// Writes to one file wait for each other, so a thread that finds a file busy takes the next, of this many.
const SPILL_FILES: usize = 16;

/// Chunks are unpacked together up to this size. They then take up to eight times as much.
const PACKED_BATCH_BYTES: usize = 512 << 10;

/// Numbered cells of rows, filled and drained from any number of threads.
pub struct Cells {
    budget: usize,
    spill_dir: PathBuf,
    contents: Mutex<CellContents>,
    schema: OnceLock<SchemaRef>,
    files: [Mutex<Option<File>>; SPILL_FILES],
}

/// The chunks of every cell.
#[derive(Default)]
struct CellContents {
    cells: BTreeMap<usize, Vec<Chunk>>,
    /// What counts against the budget: spilled chunks do not.
    bytes_in_memory: usize,
}

/// Rows of one cell that were packed together.
#[derive(Clone)]
struct Chunk {
    position: u64,
    rows: usize,
    length: usize,
    location: ChunkLocation,
}

/// Where the bytes of a chunk are.
#[derive(Clone)]
enum ChunkLocation {
    InMemory(Arc<[u8]>),
    Spilled { file: usize, offset: u64 },
}

impl Cells {
    /// Cells that hold `budget` bytes in memory and spill the rest into `spill_dir`.
    pub fn new(budget: usize, spill_dir: PathBuf) -> Self {
        Self { budget, spill_dir, contents: Mutex::default(), schema: OnceLock::new(), files: Default::default() }
    }

    /// Adds rows, given the cell of every row of each batch. A cell gives its rows back in the order of
    /// `position`, and those of one call in the order that they had.
    pub fn scatter(&self, batches: &[RecordBatch], cells: &[Vec<u32>], position: u64) -> Result<()> {
        batches.iter().try_for_each(|batch| self.require_schema(batch.schema_ref()))?;
        let (places, ranges) = sort_by_cell(cells);
        let filled_ranges = ranges.enumerate().filter(|(_, range)| !range.is_empty());
        let (filled_cells, ranges): (Vec<usize>, Vec<_>) = filled_ranges.unzip();
        let packed_chunks = pack(batches, &places, &ranges)?;
        for ((cell, range), packed) in filled_cells.into_iter().zip(&ranges).zip(packed_chunks) {
            self.push(cell, position, range.len(), &packed)?;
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
        lock(&self.contents).cells.get(&cell).into_iter().flatten().map(|chunk| chunk.rows).sum()
    }

    /// The bytes of a cell's packed rows. Unpacked, they take about as many or more.
    pub fn bytes(&self, cell: usize) -> usize {
        lock(&self.contents).cells.get(&cell).into_iter().flatten().map(|chunk| chunk.length).sum()
    }

    /// The rows of a cell, which keeps them.
    pub fn peek(&self, cell: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        self.batches(self.chunks(cell))
    }

    /// Empties a cell. Its rows are unpacked a batch at a time.
    pub fn drain(&self, cell: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        let chunks = self.chunks(cell);
        let mut contents = lock(&self.contents);
        let in_memory = chunks.iter().filter(|chunk| matches!(chunk.location, ChunkLocation::InMemory(_)));
        contents.bytes_in_memory -= in_memory.map(|chunk| chunk.length).sum::<usize>();
        contents.cells.remove(&cell);
        self.batches(chunks)
    }

    /// The chunks of a cell, for [`Self::import`]. Each is its cell, position, rows and length, and then packed rows.
    pub fn export(&self, cell: usize) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.chunks(cell).into_iter().map(move |chunk| {
            let header = [cell as u64, chunk.position, chunk.rows as u64, chunk.length as u64].map(u64::to_le_bytes);
            let mut bytes = header.concat();
            self.read(&chunk, &mut bytes)?;
            Ok(bytes)
        })
    }

    /// Adds chunks that other cells exported, one after another, to the same cells here.
    pub fn import(&self, schema: &SchemaRef, mut chunks: &[u8]) -> Result<()> {
        self.require_schema(schema)?;
        while !chunks.is_empty() {
            let [cell, position, rows, length] = take_u64s(&mut chunks)?;
            let packed = take_bytes(&mut chunks, length as usize)?;
            self.push(cell as usize, position, rows as usize, packed)?;
        }
        Ok(())
    }

    fn require_schema(&self, schema: &SchemaRef) -> Result<()> {
        if self.schema.get_or_init(|| schema.clone()) != schema {
            return Err(ArrowError::SchemaError("the rows of all cells must have one schema".into()));
        }
        Ok(())
    }

    fn push(&self, cell: usize, position: u64, rows: usize, packed: &[u8]) -> Result<()> {
        let location = if self.reserve_memory(packed.len()) {
            ChunkLocation::InMemory(packed.into())
        } else {
            self.spill(packed)?
        };
        let chunk = Chunk { position, rows, length: packed.len(), location };
        lock(&self.contents).cells.entry(cell).or_default().push(chunk);
        Ok(())
    }

    /// Counts `bytes` against the budget if they fit in it, and says whether they did.
    fn reserve_memory(&self, bytes: usize) -> bool {
        let mut contents = lock(&self.contents);
        let fits = contents.bytes_in_memory + bytes <= self.budget;
        if fits {
            contents.bytes_in_memory += bytes;
        }
        fits
    }

    fn chunks(&self, cell: usize) -> Vec<Chunk> {
        let mut chunks = lock(&self.contents).cells.get(&cell).cloned().unwrap_or_default();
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
        let mut packed_chunks = Vec::with_capacity(chunks.len());
        for chunk in chunks {
            packed_chunks.push(PackedChunk { bytes: take_bytes(&mut rest, chunk.length)?, rows: chunk.rows });
        }
        let schema = self.schema.get_or_init(|| Schema::empty().into()).clone();
        unpack(&mut packed_chunks, schema)
    }

    fn spill(&self, packed: &[u8]) -> Result<ChunkLocation> {
        let idle = (0..SPILL_FILES).find_map(|file| Some((file, self.files[file].try_lock().ok()?)));
        let (file, mut slot) = idle.unwrap_or_else(|| (0, lock(&self.files[0])));
        let offset = self.with_file(&mut slot, |file| {
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(packed)?;
            Ok(offset)
        })?;
        Ok(ChunkLocation::Spilled { file, offset })
    }

    /// Adds a chunk's bytes to `bytes`.
    fn read(&self, chunk: &Chunk, bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        bytes.resize(start + chunk.length, 0);
        match chunk.location {
            ChunkLocation::InMemory(ref packed) => bytes[start..].copy_from_slice(packed),
            ChunkLocation::Spilled { file, offset } => self.with_file(&mut lock(&self.files[file]), |file| {
                file.seek(SeekFrom::Start(offset))?;
                file.read_exact(&mut bytes[start..])
            })?,
        }
        Ok(())
    }

    /// Runs `action` on a spill file, which is created at its first use.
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
///
/// Rows in the cells 2, 0, 2 come in the order 1, 0, 2, with the ranges 0..1, 1..1 and 1..3.
fn sort_by_cell(cells: &[Vec<u32>]) -> (Vec<Place>, impl Iterator<Item = Range<usize>>) {
    // `ends` has where each cell's rows start, and after the sort where they end.
    let cell_count = cells.iter().flatten().max().map_or(0, |&last| last as usize + 1);
    let mut ends = vec![0; cell_count];
    for &cell in cells.iter().flatten() {
        ends[cell as usize] += 1;
    }
    let mut total = 0;
    for entry in ends.iter_mut() {
        let count = *entry;
        *entry = total;
        total += count;
    }
    let mut places = vec![(0, 0); total];
    for (batch, cells) in (0..).zip(cells) {
        for (row, &cell) in (0..).zip(cells) {
            places[ends[cell as usize]] = (batch, row);
            ends[cell as usize] += 1;
        }
    }
    let mut start = 0;
    let ranges = ends.into_iter().map(move |end| {
        let range = start..end;
        start = end;
        range
    });
    (places, ranges)
}
