//! Reading the data files of a table, many at a time.
//!
//! Each part is first *loaded* by a job that [reads ahead](crate::resources::read_ahead): opened, pruned, sieved, and
//! its bytes fetched. The thread that then asks for its rows only decodes them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use futures::FutureExt;
use futures::future::{join, join_all, try_join_all, try_join3};
use roaring::RoaringTreemap;
use skipping_core::backend::{DataFile, Lineage};
use skipping_core::error::{Error, Result};
use skipping_core::predicate::Filter;
use skipping_core::schema::Field;

use super::absent::AbsentColumns;
use super::deletes::{DeletedKeys, EqualityIndex};
use super::file::ParquetFile;
use super::open::{KeptRows, Opener};
use super::part::{FilePart, FileSet, SharedFile};
use super::remote::request_cost;
use super::row_test::Test;
use super::sieve::Sieve;
use crate::resources::{Reach, Resources, Sink, StopSignal, Ticket, Turn, read_ahead};
use crate::source::DynBackend;

/// What is read ahead for each thread of a read that may stop early.
const CAUTIOUS_BYTES: u64 = 8 << 20;

/// A read of this few parts from a bucket waits for round trips, not for bytes. Each part then rather fetches this
/// much for nothing, which takes one connection about as long as a round trip.
const FEW_PARTS: usize = 16;
const ROUND_TRIP_BYTES: u64 = 2 << 20;

/// What to read.
#[derive(Clone, Copy, Default)]
pub struct ReadRequest<'a> {
    /// The fields of the batches.
    pub fields: &'a [Field],
    /// Keeps only the rows that match, and skips the row groups and pages that have none.
    pub filter: Option<&'a Filter>,
    /// No more than the first so many rows are needed, of this part and the ones after it. More may be given.
    pub limit: Option<u64>,
    /// Whether the parts of a file may share a large row group, going by its page index. All of them must agree on
    /// this. Rows that will be written again never rest on that index.
    pub shares_row_groups: bool,
    /// Whether deleted rows are read too.
    pub with_deleted: bool,
    /// Whether the last two fields are the table's lineage fields, to be filled in for every row.
    pub with_lineage: bool,
}

/// Reads the data files of one version of a table. It keeps the equality deletes that it has met.
pub struct Reader<'a> {
    opener: Opener<'a>,
    equality: EqualityIndex,
    absent: Option<&'a AbsentColumns>,
    stop: StopSignal,
}

impl<'a> Reader<'a> {
    /// A reader that has read nothing yet.
    pub fn new(backend: &'a DynBackend, resources: &'a Resources) -> Self {
        let stop = resources.stop.for_a_part();
        Self { opener: Opener { backend, resources }, equality: EqualityIndex::default(), absent: None, stop }
    }

    /// Makes the threads that wait for parts fail, once no more rows are needed.
    pub fn abandon(&self) {
        self.stop.abandon();
    }

    /// A reader whose rows will be committed. It refuses a file that is not the table's, and notes what others lack.
    pub fn noting(self, absent: &'a AbsentColumns) -> Self {
        Self { absent: Some(absent), ..self }
    }

    /// Loads parts ahead of the `lanes` threads that will read them, in this order.
    pub fn load<'r>(
        &'r self,
        lanes: usize,
        mut parts: impl Iterator<Item = (FilePart<'r>, ReadRequest<'r>)> + Send,
    ) -> impl Iterator<Item = PartRead<'r>> + Send {
        self.opener.resources.memory.keep_freed_pages();
        let first_parts: Vec<_> = parts.by_ref().take(FEW_PARTS + 1).collect();
        let storage = self.opener.backend.storage();
        let awaits_round_trips = first_parts.len() <= FEW_PARTS && !storage.is_local();
        let spare_bytes = if awaits_round_trips { ROUND_TRIP_BYTES } else { request_cost(storage) };
        let mut reach = self.reach(lanes);
        if first_parts.first().is_some_and(|(_, request)| request.limit.is_some()) {
            reach.first_jobs = reach.first_jobs.div_ceil(2);
            reach.bytes = reach.bytes.min(lanes as u64 * CAUTIOUS_BYTES);
        }
        let parts = first_parts.into_iter().chain(parts);
        let job = move |(part, request): (FilePart<'r>, _), turn| {
            self.opener.naming(part.file, self.load_part(part, request, spare_bytes, turn)).boxed()
        };
        read_ahead(reach, &self.stop, parts, job).map(|ticket| PartRead { ticket, opener: self.opener })
    }

    /// The row groups and pages of each part that may hold a match.
    pub fn prune<'r>(
        &'r self,
        parts: impl Iterator<Item = FilePart<'r>>,
        filter: &'r Filter,
    ) -> impl Iterator<Item = Result<Vec<KeptRows>>> {
        let opener = self.opener;
        let prune = move |part: FilePart<'r>, turn: Turn| async move {
            let tail_bytes = opener.tail_bytes(part.file);
            turn.reserve(tail_bytes + opener.memory_when_open(part.file)).await;
            let plain = opener.footer(part.file, &part.shared, tail_bytes).await?;
            let origin = opener.origin(part.file, plain)?;
            let groups = part.row_groups(plain.metadata().num_row_groups());
            Ok(opener.kept_rows(&part, groups, plain, &origin, Some(filter), &turn).await.1)
        };
        let job = move |part: FilePart<'r>, turn| opener.naming(part.file, prune(part, turn)).boxed();
        read_ahead(self.reach(opener.resources.pool.threads()), &self.stop, parts, job).map(Ticket::wait)
    }

    /// Fetches whole sets of files ahead of the threads that will each read one. A large set is left to be read later.
    pub fn fetch_sets<'r>(
        &'r self,
        sets: impl Iterator<Item = &'r [DataFile]> + Send,
    ) -> impl Iterator<Item = impl FnOnce() -> Result<FileSet<'r>> + Send> + Send {
        let opener = self.opener;
        let reach = self.reach(opener.resources.pool.threads());
        let job = move |files, turn| self.fetch_set(files, turn, reach.bytes / 8).map(Ok).boxed();
        read_ahead(reach, &self.stop, sets, job).map(|ticket| move || ticket.wait())
    }

    async fn fetch_set<'r>(&self, files: &'r [DataFile], turn: Turn, most_bytes: u64) -> FileSet<'r> {
        let opener = self.opener;
        let bytes = files.iter().map(|file| file.bytes + opener.memory_when_open(file)).sum();
        if bytes > most_bytes {
            return FileSet::new(files);
        }
        turn.reserve(bytes).await;
        let fetched: Vec<Arc<SharedFile>> = files.iter().map(|_| Arc::default()).collect();
        let fetch = |place: usize| {
            let (file, shared) = (&files[place], &fetched[place]);
            join(opener.footer(file, shared, file.bytes), opener.deleted_rows(file, shared))
        };
        // A failure is kept, and is reported when the file is read.
        join_all((0..files.len()).map(fetch)).await;
        FileSet { files, fetched, _memory: Some(turn) }
    }

    /// On local disk, bytes that are read long before their use have left the processor's cache by then.
    fn reach(&self, lanes: usize) -> Reach {
        let Opener { backend, resources } = self.opener;
        let most_jobs = resources.io.most_requests().max(lanes);
        let first_jobs = if backend.storage().is_local() { lanes } else { most_jobs };
        Reach { first_jobs, most_jobs, bytes: resources.memory.read_ahead_per_thread() * lanes as u64 }
    }

    /// Fetches the file's footer and its deletes together.
    async fn open_part<'p>(
        &self,
        part: &'p FilePart<'_>,
        request: &ReadRequest<'_>,
        turn: &Turn,
    ) -> Result<OpenPart<'p>> {
        let opener = self.opener;
        let Opener { backend, resources } = opener;
        let file = part.file;
        let all_fields = opener.table().schema.fields();
        let reads_it_all =
            request.filter.is_none() && request.limit.is_none() && request.fields.starts_with(all_fields);
        let comes_whole =
            reads_it_all && part.count == 1 && file.bytes <= resources.memory.decode_budget().stored_bytes;
        let tail_bytes = if comes_whole { file.bytes } else { opener.tail_bytes(file) };
        let opens_it = part.index == 0 && !part.shared.plain.initialized();
        turn.reserve(if opens_it { tail_bytes + opener.memory_when_open(file) } else { 0 }).await;

        let applies_deletes = file.has_deletes() && !request.with_deleted;
        let by_position =
            async { if applies_deletes { opener.deleted_rows(file, &part.shared).await.map(Some) } else { Ok(None) } };
        let series = if applies_deletes { &file.deletes.equality[..] } else { &[] };
        let by_key = series.iter().map(|deletes| self.equality.load(backend.storage(), &resources.io, deletes));
        let (plain, deleted_rows, deleted_keys) =
            try_join3(opener.footer(file, &part.shared, tail_bytes), by_position, try_join_all(by_key)).await?;
        if opens_it {
            let underestimate = (plain.metadata().memory_size() as u64).saturating_sub(opener.memory_when_open(file));
            turn.reserve(underestimate).await;
        }

        let deleted_rows = deleted_rows.filter(|deleted| !deleted.is_empty());
        if let Some(deleted) = deleted_rows {
            if file.deletes.position_count.is_some() && deleted.max().is_some_and(|last| last >= plain.row_count()) {
                return Err(Error::corrupt("its deletion vector names rows past its end"));
            }
            plain.require_plausible_row_counts()?;
        }
        Ok(OpenPart { plain, deleted_rows, deleted_keys })
    }

    async fn load_part<'r>(
        &'r self,
        part: FilePart<'r>,
        request: ReadRequest<'r>,
        spare_bytes: u64,
        turn: Turn,
    ) -> Result<LoadedPart<'r>> {
        let opener = self.opener;
        let file = part.file;
        let OpenPart { plain, deleted_rows, deleted_keys } = self.open_part(&part, &request, &turn).await?;
        let origin = opener.origin(file, plain)?;
        if let Some(absent) = self.absent
            && part.index == 0
            && plain.row_count() > 0
        {
            absent.note(opener.backend, file, plain.footer.schema().fields(), &origin)?;
        }

        let own_rows = if request.shares_row_groups { part.shared_rows(plain) } else { None };
        let own_groups = match &own_rows {
            Some(rows) => plain.groups_with(rows),
            None => part.row_groups(plain.metadata().num_row_groups()),
        };
        let (parquet, groups) = opener.kept_rows(&part, own_groups, plain, &origin, request.filter, &turn).await;
        let budget = opener.resources.memory.decode_budget();
        let mut sieve = Sieve { file: parquet, origin, groups, budget, spare_bytes, turn };
        sieve.groups.retain(|group| group.rows.count() > 0);
        if let Some(own_rows) = own_rows.filter(|rows| !rows.is_empty()) {
            sieve.file.footer = opener.indexed(&part, plain, &sieve.origin, request.filter).await.footer.clone();
            sieve.narrow(|rows| rows.within(&own_rows));
        }
        if let Some(deleted) = deleted_rows {
            sieve.narrow(|rows| rows.without(deleted));
        }

        let conditions = request.filter.map(|filter| sieve.conditions(filter, &opener.table().schema, request.fields));
        let [mut first_tests, last_tests] = conditions.unwrap_or_default();
        first_tests.extend(deleted_keys.into_iter().map(|keys| sieve.not_deleted(keys)));
        sieve.apply(&first_tests, request.fields).await?;

        if let Some(limit) = request.limit.filter(|&limit| limit < sieve.row_count() && last_tests.is_empty()) {
            sieve.file.footer = opener.indexed(&part, plain, &sieve.origin, request.filter).await.footer.clone();
            sieve.keep_first(limit);
        }
        sieve.fetch(sieve.bytes_to_read(request.fields)?).await?;
        let sieve = if sieve.groups.is_empty() { None } else { Some(sieve) };
        Ok(LoadedPart { file, request, sieve, last_tests })
    }
}

/// A part's file, and the deletes that the read must apply.
struct OpenPart<'a> {
    plain: &'a ParquetFile,
    deleted_rows: Option<&'a RoaringTreemap>,
    deleted_keys: Vec<DeletedKeys>,
}

/// A part whose rows are chosen and whose bytes are at hand.
struct LoadedPart<'a> {
    file: &'a DataFile,
    request: ReadRequest<'a>,
    /// `None` without rows.
    sieve: Option<Sieve<'a>>,
    /// The tests that are left for the decoded rows.
    last_tests: Vec<Test<'a>>,
}

/// A part that is being loaded.
pub struct PartRead<'a> {
    ticket: Ticket<'a, LoadedPart<'a>>,
    opener: Opener<'a>,
}

impl PartRead<'_> {
    /// Gives the part's matching rows to `sink`. Returns how many rows were chosen. Without a filter, that goes by the
    /// footer and the deletes rather than by what was decoded.
    pub fn read(self, sink: Sink) -> Result<u64> {
        let part = self.ticket.wait()?;
        // A failure of the sink is not this file's fault.
        let mut sink_failed = false;
        let result = part.decode(&mut |batch| {
            self.opener.resources.stop.check().and_then(|()| sink(batch)).inspect_err(|_| sink_failed = true)
        });
        result.map_err(|error| if sink_failed { error } else { self.opener.unreadable(part.file, error) })
    }
}

impl LoadedPart<'_> {
    fn decode(&self, sink: Sink) -> Result<u64> {
        let Some(Sieve { file, origin, groups, budget, .. }) = &self.sieve else { return Ok(0) };
        for group in groups {
            let mut positions = group.rows.positions();
            file.read(&group.rows, self.request.fields, origin, budget, &mut |mut batch| {
                if self.request.with_lineage {
                    batch = with_lineage(batch, self.file.lineage, &mut positions)?;
                }
                for test in self.last_tests.iter().filter(|test| test.applies_to(group)) {
                    let passed = test.passed(&batch, &BooleanBuffer::new_set(batch.num_rows()))?;
                    batch = filter_record_batch(&batch, &passed.into())?;
                }
                sink(batch)
            })?;
        }
        Ok(groups.iter().map(|group| group.rows.count()).sum())
    }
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
