//! A table's rows from its data files: deletes applied, old schemas converted, partition values filled in.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use roaring::RoaringTreemap;
use skipping_core::backend::{DataFile, FileFacts, Lineage};
use skipping_core::error::{Error, Result};
use skipping_core::predicate::{Filter, Verdict};
use skipping_core::schema::Field;

use super::absent::AbsentColumns;
use super::deletes::EqualityIndex;
use super::file::{ParquetFile, RowChoice, joined};
use super::prune::Pruner;
use super::unreadable;
use crate::convert::{Calendar, Origin, field_id};
use crate::resources::{Resources, Sink};
use crate::source::DynBackend;

/// A file is read in parts of about this size, so that one large file still uses every thread.
const PART_BYTES: u64 = 16 << 20;

/// What to read.
#[derive(Clone, Copy, Default)]
pub struct ReadRequest<'a> {
    /// The fields of the batches. They cover the filter's columns.
    pub fields: &'a [Field],
    /// Keeps only the rows that match, and skips the row groups and pages that have none.
    pub filter: Option<&'a Filter>,
    /// Whether deleted rows are read too.
    pub with_deleted: bool,
    /// Whether the last two fields are the table's lineage fields, to be filled in for every row.
    pub with_lineage: bool,
}

/// Some row groups of a file. The parts of one file share its footer and deletes, and so one request.
pub struct FilePart<'a> {
    /// The file.
    pub file: &'a DataFile,
    shared: Arc<SharedFile>,
    index: usize,
    count: usize,
}

/// What the parts of one file share. The first part that needs a field loads it.
#[derive(Default)]
struct SharedFile {
    plain: OnceLock<Result<ParquetFile>>,
    /// The same file with its page index.
    indexed: OnceLock<ParquetFile>,
    deleted: OnceLock<Result<RoaringTreemap>>,
}

impl<'a> FilePart<'a> {
    /// The parts of these files, in the order of their rows.
    pub fn of(files: impl IntoIterator<Item = &'a DataFile>) -> impl Iterator<Item = Self> {
        files.into_iter().flat_map(|file| {
            let shared = Arc::<SharedFile>::default();
            let count = file.bytes.div_ceil(PART_BYTES).clamp(1, 4096) as usize;
            (0..count).map(move |index| Self { file, shared: shared.clone(), index, count })
        })
    }

    /// About how much of its file it covers. Never 0.
    pub fn bytes(&self) -> u64 {
        (self.file.bytes / self.count as u64).max(1)
    }
}

/// What pruning inside a part leaves of one row group.
pub struct KeptRows {
    /// The rows that may match.
    pub rows: RowChoice,
    /// All rows of the row group.
    pub group_rows: u64,
    /// Its stored size.
    pub group_bytes: u64,
    verdict: Verdict,
}

/// Reads the data files of one version of a table. It keeps the equality deletes that it has met.
pub struct Reader<'a> {
    backend: &'a DynBackend,
    resources: &'a Resources,
    equality: EqualityIndex,
    absent: Option<&'a AbsentColumns>,
}

impl<'a> Reader<'a> {
    /// A reader that has read nothing yet.
    pub fn new(backend: &'a DynBackend, resources: &'a Resources) -> Self {
        Self { backend, resources, equality: EqualityIndex::default(), absent: None }
    }

    /// A reader whose rows will be committed. It refuses a file that is not the table's, and notes what others lack.
    pub fn noting(self, absent: &'a AbsentColumns) -> Self {
        Self { absent: Some(absent), ..self }
    }

    /// Gives the matching rows of a part to `sink`. Returns how many rows were chosen before
    /// filtering, going by the footer and the deletes rather than by what was decoded.
    pub fn read(&self, part: &FilePart, request: ReadRequest, sink: Sink) -> Result<u64> {
        // A failure of the sink is not this file's fault.
        let mut sink_failed = false;
        let result = self.read_rows(part, request, &mut |batch| {
            self.resources.stop.check().and_then(|()| sink(batch)).inspect_err(|_| sink_failed = true)
        });
        result.map_err(|error| if sink_failed { error } else { unreadable(&part.file.location, error) })
    }

    /// The row groups and pages of a part that may hold a match.
    pub fn prune(&self, part: &FilePart, filter: &Filter) -> Result<Vec<KeptRows>> {
        let (file, origin) = self.open(part).map_err(|error| unreadable(&part.file.location, error))?;
        Ok(self.kept_rows(part, file, &origin, Some(filter)))
    }

    fn read_rows(&self, part: &FilePart, request: ReadRequest, sink: Sink) -> Result<u64> {
        let (plain, origin) = self.open(part)?;
        if let Some(absent) = self.absent
            && part.index == 0
            && plain.row_count() > 0
        {
            absent.note(self.backend, part.file, plain.footer.schema().fields(), &origin)?;
        }
        let budget = self.resources.memory.decode_budget();
        let mut chosen = 0;
        for KeptRows { mut rows, verdict, .. } in self.kept_rows(part, plain, &origin, request.filter) {
            if part.file.has_deletes() && !request.with_deleted {
                let deleted = part.shared.deleted.get_or_init(|| self.deleted_rows(part.file, plain, &origin));
                rows.ranges = without_deleted(&rows, deleted.as_ref().map_err(Error::clone)?);
            }
            chosen += rows.count();
            let mut positions = rows.ranges.iter().cloned().flatten();
            let file = part.shared.indexed.get().unwrap_or(plain);
            file.read(&rows, request.fields, &origin, &budget, &mut |batch| {
                let batch =
                    if request.with_lineage { with_lineage(batch, part.file.lineage, &mut positions)? } else { batch };
                match request.filter {
                    Some(filter) if verdict == Verdict::Some => {
                        sink(filter_record_batch(&batch, &filter.matches(&batch)?)?)
                    }
                    _ => sink(batch),
                }
            })?;
        }
        Ok(chosen)
    }

    fn open<'p>(&'p self, part: &'p FilePart) -> Result<(&'p ParquetFile, Origin<'p>)> {
        let table = self.backend.info();
        let file = part.file;
        if let Some(format) = &file.foreign_format {
            return Err(Error::unsupported(format!(
                "it is an {format} file, and only Parquet can be read; rewrite it as Parquet with another engine"
            )));
        }
        let open = || ParquetFile::open(self.backend.storage(), &self.resources.io, &file.location, file.bytes);
        let parquet = part.shared.plain.get_or_init(open).as_ref().map_err(Error::clone)?;
        let by_id = table.schema.matches_by_id();
        let has_ids = parquet.footer.schema().fields().iter().any(|column| field_id(column).is_some());
        if by_id && !has_ids && table.schema.fields().iter().all(|field| field.aliases.is_empty()) {
            return Err(Error::unsupported(
                "it has no field ids, and the table has no name mapping to find its columns by",
            ));
        }
        let partition = table.partition_fields(file.partition.spec).iter().zip(&file.partition.values);
        let constants =
            partition.filter_map(|(field, value)| Some((&table.schema[field.identity_source()?], value))).collect();
        let calendar = if table.format.rebases_legacy_calendar {
            Calendar::of(parquet.metadata().file_metadata())
        } else {
            Calendar::default()
        };
        Ok((parquet, Origin::Stored { by_id, constants, calendar }))
    }

    fn kept_rows(
        &self,
        part: &FilePart,
        file: &ParquetFile,
        origin: &Origin,
        filter: Option<&Filter>,
    ) -> Vec<KeptRows> {
        let table = self.backend.info();
        let groups = file.metadata().num_row_groups();
        let facts = FileFacts::of_file(table, part.file);
        let filter = filter.filter(|filter| filter.judge(&facts) != Verdict::All);
        let pruner = filter.map(|filter| Pruner::new(file, origin, &table.schema, filter, &facts));
        let kept_in_group = |group: usize| {
            let verdict = pruner.as_ref().map_or(Verdict::All, |pruner| pruner.judge_group(group));
            if verdict == Verdict::None {
                return None;
            }
            let rows = match filter {
                Some(filter) if verdict == Verdict::Some => {
                    let indexed =
                        part.shared.indexed.get_or_init(|| file.with_page_index().unwrap_or_else(|_| file.clone()));
                    Pruner::new(indexed, origin, &table.schema, filter, &facts).matching_pages(group)
                }
                _ => file.all_rows(group),
            };
            let group_bytes = file.metadata().row_group(group).compressed_size() as u64;
            Some(KeptRows { rows, group_rows: file.all_rows(group).count(), group_bytes, verdict })
        };
        // Ten row groups in three parts are 0..3, 3..6 and 6..10.
        let first_group = groups * part.index / part.count;
        let end_group = groups * (part.index + 1) / part.count;
        (first_group..end_group).filter_map(kept_in_group).collect()
    }

    fn deleted_rows(&self, file: &DataFile, parquet: &ParquetFile, origin: &Origin) -> Result<RoaringTreemap> {
        let storage = self.backend.storage();
        let by_position = self.resources.io.wait(self.backend.deleted_rows(file))?;
        let by_value =
            self.equality.deleted_rows(storage, &self.resources.io, parquet, origin, &file.deletes.equality)?;
        if file.deletes.position_count.is_some() && by_position.max().is_some_and(|last| last >= parquet.row_count()) {
            return Err(Error::corrupt("its deletion vector names rows past its end"));
        }
        Ok(by_value | by_position)
    }
}

/// The ranges that the deletes leave: 0..10 less the rows 3 and 4 is 0..3 and 5..10.
fn without_deleted(rows: &RowChoice, deleted: &RoaringTreemap) -> Vec<std::ops::Range<u64>> {
    let mut live = Vec::new();
    for range in &rows.ranges {
        let mut start = range.start;
        let mut positions = deleted.iter();
        positions.advance_to(start);
        let from_start = positions.skip_while(|&position| position < range.start);
        for position in from_start.take_while(|&position| position < range.end) {
            live.push(start..position);
            start = position + 1;
        }
        live.push(start..range.end);
    }
    joined(live)
}

/// Gives every row its id and version: those that the file stores, or else those that it inherits.
fn with_lineage(batch: RecordBatch, lineage: Lineage, positions: &mut dyn Iterator<Item = u64>) -> Result<RecordBatch> {
    let (schema, mut columns, _) = batch.into_parts();
    if let [.., ids, versions] = columns.as_mut_slice() {
        let stored = |array: &ArrayRef| array.as_primitive::<Int64Type>().iter().collect::<Vec<_>>();
        let inherited = |position: u64| lineage.first_row_id.map(|first| first + position as i64);
        let all_ids = stored(ids).into_iter().zip(positions).map(|(id, position)| id.or(inherited(position)));
        *ids = Arc::new(all_ids.collect::<Int64Array>());
        let all_versions = stored(versions).into_iter().map(|version| version.or(lineage.version));
        *versions = Arc::new(all_versions.collect::<Int64Array>());
    }
    Ok(RecordBatch::try_new(schema, columns)?)
}
