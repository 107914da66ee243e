//! New data files: their names, their sizes, and their removal if they are never committed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use parquet::file::properties::WriterPropertiesPtr;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use skipping_core::backend::{NewFile, Partition, TableInfo};
use skipping_core::error::{Error, Result};
use skipping_core::schema::{ColumnId, Field};
use uuid::Uuid;

use super::checksum::Checksum;
use super::encode::{Encoder, FileEnd};
use super::layout::{Layout, ROW_GROUP_ROWS};
use super::upload::{Upload, Uploads};
use crate::arrays::batch_bytes;
use crate::resources::{Resources, Sink, lock};
use crate::source::DynBackend;
use crate::storage::Storage;

/// Folder names are for people to read, so a long value is cut to what file systems allow.
const MAX_FOLDER_CHARACTERS: usize = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Encodings are chosen on one thread, so a choice serves this many files in a row.
const FILES_PER_CHOICE: usize = 8;

/// A file is closed at the end of a row group that brings it to this share of its target: 85 MiB of 100.
const NEARLY_FULL: f64 = 0.85;

/// How large files get.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizing {
    /// The size that a file aims for.
    pub target_bytes: u64,
    /// The most rows in a file.
    pub max_rows: Option<u64>,
}

impl Sizing {
    /// The given limits, with the table's target size where none is given.
    pub fn new(table: &TableInfo, target_bytes: Option<u64>, max_rows: Option<u64>) -> Result<Self> {
        if target_bytes == Some(0) || max_rows == Some(0) {
            return Err(Error::invalid("a file cannot have 0 bytes or 0 rows; give a larger size"));
        }
        Ok(Self { target_bytes: target_bytes.unwrap_or_else(|| table.target_file_size()), max_rows })
    }

    /// The rows of this size that reach the target.
    pub fn rows_of(self, row_bytes: f64) -> u64 {
        ((self.target_bytes as f64 / row_bytes) as u64).max(1)
    }
}

/// Files that were clustered together.
///
/// Iceberg has no place for a tag on a file, so both formats keep this in the file's name:
/// `part-00007-z<8 hex digits of layout>-<12 of id>-<uuid>.parquet`. An engine that rewrites the
/// file drops the mark along with the order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cube {
    /// A hash of the keys and file size that the files were clustered for.
    pub layout: u32,
    pub(crate) id: u64,
}

impl Cube {
    /// A cube that no file belongs to yet.
    pub fn new(layout: u32) -> Self {
        // 48 bits, which are the 12 hex digits in a file's name.
        Self { layout, id: rand::random::<u64>() >> 16 }
    }

    /// The cube that a file's name records, if we clustered it.
    pub fn of_file(location: &str) -> Option<Self> {
        // A placement may put something before the name.
        let (_, name) = location.rsplit('/').next()?.split_once("part-")?;
        let mut parts = name.split('-').skip(1);
        let layout = u32::from_str_radix(parts.next()?.strip_prefix('z')?, 16).ok()?;
        let id = u64::from_str_radix(parts.next()?, 16).ok()?;
        Some(Self { layout, id })
    }

    fn mark(self) -> String {
        format!("z{:08x}-{:012x}", self.layout, self.id)
    }
}

/// A cube, and the number of a file in it.
#[derive(Clone, Copy)]
struct PlaceInCube {
    cube: Cube,
    number: usize,
}

/// Finished files, and the checksum of the rows that were handed to their encoders.
#[derive(Default, Serialize, Deserialize)]
pub struct WrittenFiles {
    /// The files, in the order of their rows.
    pub files: Vec<NewFile>,
    pub(crate) checksum: Checksum,
}

impl WrittenFiles {
    /// The files, if they hold exactly the rows that were read.
    pub fn verified(self, read: &Checksum, fields: &[Field]) -> Result<Vec<NewFile>> {
        read.require_written(&self.checksum, fields)?;
        let stored_rows: u64 = self.files.iter().map(|file| file.rows).sum();
        if stored_rows != read.rows {
            return Err(Error::internal(format!("{} rows were read but {stored_rows} stored", read.rows)));
        }
        Ok(self.files)
    }
}

impl FromIterator<Self> for WrittenFiles {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.files.extend(part.files);
            all.checksum.add(&part.checksum);
        }
        all
    }
}

/// What goes into a file next, where the caller decides how long its row groups are.
pub enum FileContent {
    /// More rows of the current row group.
    Rows(RecordBatch),
    /// The rows since the last end are one row group.
    EndOfRowGroup,
}

/// The files that one operation writes. Those still its own when it is dropped are deleted.
pub struct Output<'a> {
    layout: Layout<'a>,
    storage: &'a Storage,
    resources: &'a Resources,
    uploads: Uploads<'a>,
    next_number: AtomicU64,
    uncommitted: Mutex<std::collections::HashSet<String>>,
}

impl<'a> Output<'a> {
    /// `hidden` fields are stored after the table's own.
    pub fn new(table: &'a DynBackend, resources: &'a Resources, hidden: &[Field]) -> Result<Self> {
        resources.memory.keep_freed_pages();
        Ok(Self {
            layout: Layout::new(table.info(), hidden)?,
            resources,
            uploads: Uploads::new(table.storage(), resources),
            storage: table.storage(),
            next_number: AtomicU64::new(0),
            uncommitted: Mutex::default(),
        })
    }

    /// Gives new files statistics of these columns too, though they are not selected.
    pub fn also_measure(&mut self, columns: &[ColumnId]) {
        let table = self.layout.table;
        self.layout.selection =
            table.selection.including(columns.iter().copied(), table.format.prefix_length(&table.properties));
    }

    /// A writer of files that close when they reach their size.
    pub fn writer<'w>(&'w self, partition: &'w Partition, sizing: Sizing) -> RollingWriter<'w> {
        RollingWriter {
            output: self,
            partition,
            sizing,
            place: None,
            sort_order: None,
            checksum: Some(Checksum::default()),
            open: None,
            row_bytes: None,
            properties: None,
            finished: Vec::new(),
        }
    }

    /// The stored bytes of a row, found by encoding these.
    pub fn measure_row(&self, batches: &[RecordBatch]) -> Result<f64> {
        let Some(first) = batches.first() else { return Ok(1.0) };
        let mut encoder = self.trial_encoder(first)?;
        batches.iter().try_for_each(|batch| encoder.write(batch))?;
        let rows = encoder.pending_rows;
        encoder.end_row_group()?;
        Ok(encoder.bytes_written() as f64 / rows.max(1) as f64)
    }

    /// The bytes of a file with the content that `produce` gives.
    pub fn measure_file(&self, produce: impl FnOnce(Sink<FileContent>) -> Result<()>) -> Result<u64> {
        let mut encoder: Option<Encoder> = None;
        let mut bytes = 0;
        produce(&mut |content| {
            let FileContent::Rows(mut batch) = content else {
                if let Some(encoder) = &mut encoder {
                    bytes += encoder.end_row_group()?.content_length();
                }
                return Ok(());
            };
            let encoder = match &mut encoder {
                Some(encoder) => encoder,
                none => none.insert(self.trial_encoder(&batch)?),
            };
            while batch.num_rows() > 0 {
                let rows = encoder.rows_that_fit(&batch);
                encoder.write(&batch.slice(0, rows))?;
                batch = batch.slice(rows, batch.num_rows() - rows);
                if encoder.is_full() {
                    bytes += encoder.end_row_group()?.content_length();
                }
            }
            Ok(())
        })?;
        if let Some(encoder) = encoder {
            bytes += encoder.finish()?.tail.content_length();
        }
        Ok(bytes as u64)
    }

    /// An encoder whose bytes are only counted, with the settings for a file that starts with these rows.
    fn trial_encoder(&self, first: &RecordBatch) -> Result<Encoder<'_>> {
        let properties = self.layout.properties(first)?;
        self.layout.encoder(self.resources, properties.into())
    }

    /// Takes on files that tasks wrote, so that they too are deleted unless they are released.
    pub fn adopt<'f>(&self, files: impl Iterator<Item = &'f NewFile>) {
        lock(&self.uncommitted).extend(files.map(|file| file.location.clone()));
    }

    /// Waits until the files are stored, and gives them up to a commit: from here on they are never deleted.
    pub fn release(&self, files: &[NewFile]) -> Result<()> {
        self.uploads.settle()?;
        let mut uncommitted = lock(&self.uncommitted);
        for file in files {
            uncommitted.remove(&file.location);
        }
        Ok(())
    }

    fn new_location(&self, partition: &Partition, place: Option<PlaceInCube>) -> String {
        let table = self.layout.table;
        let mut folders = String::new();
        for (field, value) in table.partition_fields(partition.spec).iter().zip(&partition.values) {
            let text = value.as_ref().and_then(|value| value.to_text(&field.ty)).filter(|text| !text.is_empty());
            let text = text.as_deref().unwrap_or("__HIVE_DEFAULT_PARTITION__");
            folders += &format!("{}={}/", escaped_for_folder(&field.name), escaped_for_folder(text));
        }
        let name = match place {
            Some(PlaceInCube { cube, number }) => format!("{number:05}-{}", cube.mark()),
            None => format!("{:05}", self.next_number.fetch_add(1, Ordering::Relaxed)),
        };
        table.placement.locate(&folders, &format!("part-{name}-{}.parquet", Uuid::new_v4()))
    }
}

/// Percent-encodes text, and cuts it to about [`MAX_FOLDER_CHARACTERS`].
fn escaped_for_folder(text: &str) -> String {
    let mut escaped = String::new();
    let mut uncut_length = 0;
    for piece in utf8_percent_encode(text, ESCAPED) {
        let Some(room) = MAX_FOLDER_CHARACTERS.checked_sub(uncut_length) else { break };
        uncut_length += piece.len();
        // An escape such as %2F is never cut.
        if piece.starts_with('%') {
            escaped.push_str(piece);
        } else {
            escaped.push_str(piece.get(..room).unwrap_or(piece));
        }
    }
    escaped
}

impl Drop for Output<'_> {
    fn drop(&mut self) {
        drop(self.uploads.settle());
        let storage = self.storage;
        let locations: Vec<String> = lock(&self.uncommitted).drain().collect();
        self.resources.io.wait(storage.discard(locations));
    }
}

/// Writes the rows of one partition, in order, into as many files as their size calls for.
pub struct RollingWriter<'a> {
    output: &'a Output<'a>,
    partition: &'a Partition,
    sizing: Sizing,
    place: Option<PlaceInCube>,
    sort_order: Option<i32>,
    checksum: Option<Checksum>,
    open: Option<OpenFile<'a>>,
    /// The stored bytes of a row, once a file has come near its size.
    row_bytes: Option<f64>,
    properties: Option<WriterPropertiesPtr>,
    finished: Vec<NewFile>,
}

/// The file that a [`RollingWriter`] is filling.
struct OpenFile<'a> {
    location: String,
    encoder: Encoder<'a>,
    upload: Upload<'a>,
    rows: u64,
    decoded_bytes: u64,
}

impl<'a> RollingWriter<'a> {
    /// Names the files as the `number`th of a cube.
    pub fn in_cube(self, cube: Cube, number: usize) -> Self {
        Self { place: Some(PlaceInCube { cube, number }), ..self }
    }

    /// Marks the files as following the table's sort order with this id.
    pub fn in_sort_order(self, id: i32) -> Self {
        Self { sort_order: Some(id), ..self }
    }

    /// For rows that come straight from the caller, and so have nothing to be compared with.
    pub fn without_checksum(self) -> Self {
        Self { checksum: None, ..self }
    }

    /// Appends rows, and starts a new file whenever one is full.
    pub fn write(&mut self, mut batch: RecordBatch) -> Result<()> {
        while batch.num_rows() > 0 {
            self.output.resources.stop.check()?;
            let mut file = match self.open.take() {
                Some(file) => file,
                None => self.start(&batch)?,
            };
            file.decoded_bytes += batch_bytes(&batch) as u64;
            if self.row_bytes.is_none() && file.decoded_bytes > self.sizing.target_bytes / 2 {
                self.row_bytes = Some(self.output.measure_row(std::slice::from_ref(&batch))?);
            }
            let room = self.room(&file).min(ROW_GROUP_ROWS - file.encoder.pending_rows);
            let rows = file.encoder.rows_that_fit(&batch).min(room.max(1));
            let next_rows = batch.slice(0, rows);
            if let Some(checksum) = &mut self.checksum {
                checksum.update(&next_rows);
            }
            file.encoder.write(&next_rows)?;
            file.rows += rows as u64;
            batch = batch.slice(rows, batch.num_rows() - rows);
            self.output.resources.progress.advance(rows);

            let is_full = rows >= room || file.encoder.is_full();
            self.open = Some(file);
            if is_full {
                self.end_row_group()?;
            }
        }
        Ok(())
    }

    /// The rows that the file is expected to have room for.
    fn room(&self, file: &OpenFile) -> usize {
        let free_bytes = self.sizing.target_bytes.saturating_sub(file.encoder.bytes_written()) as f64;
        let by_size = self.row_bytes.map_or(usize::MAX, |row_bytes| (free_bytes / row_bytes).ceil() as usize);
        let by_rows = self.sizing.max_rows.map_or(usize::MAX, |most| (most - file.rows) as usize);
        by_size.saturating_sub(file.encoder.pending_rows).min(by_rows)
    }

    /// Ends the row group in progress, and the file too if it is nearly full.
    pub fn end_row_group(&mut self) -> Result<()> {
        let Some(file) = &mut self.open else { return Ok(()) };
        file.upload.write(file.encoder.end_row_group()?)?;
        let bytes = file.encoder.bytes_written() as f64;
        self.row_bytes = Some(bytes / file.rows as f64);
        let is_nearly_full = bytes >= NEARLY_FULL * self.sizing.target_bytes as f64;
        let has_max_rows = Some(file.rows) == self.sizing.max_rows;
        if is_nearly_full || has_max_rows {
            self.close()?;
        }
        Ok(())
    }

    /// Ends the last file.
    pub fn finish(mut self) -> Result<WrittenFiles> {
        self.close()?;
        Ok(WrittenFiles { files: self.finished, checksum: self.checksum.unwrap_or_default() })
    }

    fn start(&mut self, first: &RecordBatch) -> Result<OpenFile<'a>> {
        let properties = match self.properties.take() {
            Some(previous) if !self.finished.len().is_multiple_of(FILES_PER_CHOICE) => previous,
            _ => self.output.layout.properties(first)?.into(),
        };
        self.properties = Some(properties.clone());
        let output = self.output;
        let location = output.new_location(self.partition, self.place);
        lock(&output.uncommitted).insert(location.clone());
        let upload = output.uploads.begin(location.clone())?;
        let encoder = output.layout.encoder(output.resources, properties)?;
        Ok(OpenFile { location, encoder, upload, rows: 0, decoded_bytes: 0 })
    }

    fn close(&mut self) -> Result<()> {
        let Some(OpenFile { location, mut encoder, mut upload, .. }) = self.open.take() else { return Ok(()) };
        upload.write(encoder.end_row_group()?)?;
        let FileEnd { tail, footer, stats } = encoder.finish()?;
        upload.write(tail)?;
        let bytes = upload.finish()?;

        let schema = &self.output.layout.table.schema;
        let leaves = self.output.layout.schema.descriptor.columns();
        let stored_bytes = |&id: &ColumnId| {
            let leaf = leaves.iter().position(|leaf| leaf.path().parts() == schema[id].physical_path)?;
            let chunk_bytes = footer.row_groups().iter().map(|group| group.column(leaf).compressed_size() as u64);
            Some((id, chunk_bytes.sum()))
        };
        self.finished.push(NewFile {
            location,
            bytes,
            rows: footer.file_metadata().num_rows() as u64,
            partition: self.partition.clone(),
            column_bytes: stats.keys().filter_map(stored_bytes).collect(),
            stats,
            split_offsets: footer.row_groups().iter().map(|group| group.column(0).byte_range().0 as i64).collect(),
            cube: self.place.map(|place| place.cube.mark()),
            sort_order: self.sort_order,
        });
        Ok(())
    }
}
