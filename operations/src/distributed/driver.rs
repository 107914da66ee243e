//! Cutting work into tasks, and putting their results together.
//!
//! A small group is one task. A large one is sampled by several, and then goes through further [stages](super::large).

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use skipping_core::backend::{DataFile, Deletes, NewFile, TableInfo};
use skipping_core::error::{Error, Result};
use skipping_core::schema::ColumnId;
use skipping_core::stats::{Detail, FileStats};
use table_io::read::AbsentColumns;
use table_io::read::FileSet;
use table_io::resources::{Executor, Resources, Settings};
use table_io::source::DynBackend;
use uuid::Uuid;

use super::large::LargeGroup;
use super::staging::Staging;
use super::task::{Address, Reply, SharedDeletes, Task, TaskResult, Work, decode, encode};
use crate::listing::bytes_of;
use crate::rewrite::{ClusteringSpec, Group, GroupSlice, GroupSource, ResourceBudget, Rewriter};

/// The most that a task reads, where its files allow.
const TASK_BYTES: u64 = 1 << 30;

/// A wave gives each slot this many tasks, so that a slow one holds the others up less. Each wave is committed.
const TASKS_PER_SLOT: u64 = 4;

/// Every finishing task fetches from every routing task, so a group has at most this many of each.
const MAX_TASKS_PER_GROUP: u64 = 256;

const CONCURRENT_CHECKS: usize = 32;

/// Files that one task can rewrite alone: a whole group, or some of one that is only compacted.
struct SmallGroup {
    /// The place in the wave of the group that they are from.
    place: usize,
    group: Group,
}

/// Sends one wave of work to an executor, and gathers the results.
pub(crate) struct Driver<'a> {
    pub(super) table: &'a DynBackend,
    pub(super) resources: &'a Resources,
    executor: &'a dyn Executor,
    pub(super) staging: Staging<'a>,
    also_measured: &'a [ColumnId],
    /// Gets what the tasks find their files to lack.
    absent: &'a AbsentColumns,
}

impl<'a> Driver<'a> {
    /// A driver for one wave, if the settings have an executor.
    pub(crate) fn new(table: &'a DynBackend, resources: &'a Resources, absent: &'a AbsentColumns) -> Option<Self> {
        Some(Self {
            table,
            resources,
            executor: resources.executor.as_deref()?,
            staging: Staging::new(table.storage(), resources),
            also_measured: &[],
            absent,
        })
    }

    /// Gives new files statistics of these columns too.
    pub(crate) fn also_measuring(self, also_measured: &'a [ColumnId]) -> Self {
        Self { also_measured, ..self }
    }

    fn tasks_in_a_wave(&self) -> u64 {
        TASKS_PER_SLOT * self.executor.slots().clamp(1, u32::MAX as usize) as u64
    }

    /// 8 slots make a wave of 32 tasks, so of 16 GiB each task reads 512 MiB.
    fn task_bytes(&self, all_bytes: u64) -> u64 {
        all_bytes.div_ceil(self.tasks_in_a_wave()).clamp(1, TASK_BYTES)
    }

    /// The row count and statistics of each file.
    pub(crate) fn measure(
        &self,
        files: &[DataFile],
        columns_of: impl Fn(&DataFile) -> Vec<(ColumnId, Detail)>,
    ) -> Result<Vec<(u64, FileStats)>> {
        let with_columns = |file: &DataFile| {
            (DataFile { stats: FileStats::new(), deletes: Deletes::default(), ..file.clone() }, columns_of(file))
        };
        let chunks = chunks_by_bytes(files, |file| file.bytes, self.task_bytes(bytes_of(files)));
        let work_items = chunks.map(|chunk| Work::Measure(chunk.iter().map(with_columns).collect()));
        let results = self.staging.begin(self.table.pin()).and_then(|()| self.run_stage(work_items));
        self.staging.clear(std::iter::empty());
        let mut measured = Vec::new();
        for result in results? {
            let TaskResult::Measured(files_of_task) = result else { return Err(unexpected_result()) };
            measured.extend(files_of_task);
        }
        Ok(measured)
    }

    /// Rewrites one wave of groups from the front, and gives the files of each.
    pub(crate) fn rewrite_some(&self, rewriter: &Rewriter, groups: &[Group]) -> Result<Vec<Vec<NewFile>>> {
        let wave_bytes = self.tasks_in_a_wave().saturating_mul(TASK_BYTES);
        let wave = chunks_by_bytes(groups, Group::bytes, wave_bytes).next().unwrap_or_default();
        let written = self.staging.begin(self.table.pin()).and_then(|()| self.rewrite(rewriter, wave));
        let written = written.and_then(|written| self.require_stored(&written).map(|()| written));
        self.staging.clear(written.iter().flatten().flatten());
        written
    }

    fn split_by_size<'g>(
        spec: &ClusteringSpec,
        wave: &'g [Group],
        task_bytes: u64,
    ) -> (Vec<SmallGroup>, Vec<LargeGroup<'g>>) {
        let mut small = Vec::new();
        let mut large = Vec::new();
        for (place, group) in wave.iter().enumerate() {
            let small_group = |files: &[DataFile]| SmallGroup {
                place,
                group: Group { partition: group.partition.clone(), files: files.to_vec() },
            };
            if spec.keeps_row_order() {
                // Each task ends in a file that is not full, so it gets several files' worth.
                let bytes = task_bytes.max(spec.sizing.target_bytes.saturating_mul(4));
                small.extend(chunks_by_bytes(&group.files, |file| file.bytes, bytes).map(small_group));
            } else if group.bytes() <= task_bytes || group.expected_files(spec.sizing) == 1 {
                small.push(small_group(&group.files));
            } else {
                let slice_bytes = task_bytes.max(group.bytes() / MAX_TASKS_PER_GROUP);
                let slices = GroupSlice::cut(&group.files, slice_bytes);
                large.push(LargeGroup { place, group, slices });
            }
        }
        (small, large)
    }

    /// The first stage rewrites the small groups and samples the large ones, and its results come in that order.
    fn rewrite(&self, rewriter: &Rewriter, wave: &[Group]) -> Result<Vec<Vec<NewFile>>> {
        let spec = rewriter.spec;
        let task_bytes = self.task_bytes(wave.iter().map(Group::bytes).sum());
        let (small, large) = Self::split_by_size(spec, wave, task_bytes);

        let bundles: Vec<_> = chunks_by_bytes(&small, |small| small.group.bytes(), task_bytes).collect();
        let rewrite_tasks = bundles.iter().map(|bundle| {
            let groups = bundle.iter().map(|small| small.group.clone()).collect();
            Work::Rewrite(spec.clone(), groups)
        });
        let sample_tasks = large.iter().flat_map(|LargeGroup { group, slices, .. }| {
            let rate = GroupSource::new(rewriter, FileSet::new(&group.files), ResourceBudget::all(self.resources))
                .sample_rate();
            slices.iter().map(move |slice| Work::Sample { spec: spec.clone(), slice: slice.clone(), rate })
        });
        let mut results = self.run_stage(rewrite_tasks.chain(sample_tasks))?.into_iter();

        let mut written = vec![Vec::new(); wave.len()];
        for (bundle, result) in bundles.iter().zip(results.by_ref()) {
            let TaskResult::Rewritten(files_by_group) = result else { return Err(unexpected_result()) };
            for (small, files) in bundle.iter().zip(files_by_group) {
                written[small.place].extend(files);
            }
        }
        for (place, files) in self.cluster(rewriter, &large, results)? {
            written[place] = files;
        }
        Ok(written)
    }

    /// An executor with a store of its own under the same name would otherwise have its rows lost by the commit.
    fn require_stored(&self, written: &[Vec<NewFile>]) -> Result<()> {
        let storage = self.table.storage();
        let check = async |file: &NewFile| {
            let found = storage.store().head(&storage.path(&file.location)?).await;
            found
                .map(drop)
                .map_err(|error| Error::from(error).context("the driver does not find a file that an executor wrote"))
        };
        let checks = stream::iter(written.iter().flatten()).map(check).buffer_unordered(CONCURRENT_CHECKS);
        self.resources.io.wait(checks.try_collect())
    }

    /// Gives exactly one result for each piece of work, in order.
    pub(super) fn run_stage(&self, work_items: impl Iterator<Item = Work>) -> Result<Vec<TaskResult>> {
        let TableInfo { format, id, .. } = self.table.info();
        let storage = self.table.storage();
        let table = Address {
            format: format.name.into(),
            id: id.clone(),
            root: storage.root().into(),
            encryption: storage.encryption().map(str::to_owned),
        };
        let memory_limit =
            (self.resources.memory.limit() / self.resources.pool.threads() as u64).max(Settings::MIN_MEMORY);
        let mut ids = Vec::new();
        let mut tasks = Vec::new();
        for mut work in work_items {
            let id = Uuid::new_v4().as_u128();
            let equality_deletes = SharedDeletes::take(work.files());
            let task = Task {
                id,
                table: table.clone(),
                memory_limit,
                staging: self.staging.folder.clone(),
                also_measured: self.also_measured.to_vec(),
                equality_deletes,
                work,
            };
            ids.push(id);
            tasks.push(encode(&task)?);
        }
        self.resources.stop.check()?;
        let replies = if tasks.is_empty() { Vec::new() } else { self.executor.map(tasks)? };
        self.results_in_order(&ids, replies)
    }

    /// An executor may reply in any order, and more than once to a task.
    fn results_in_order(&self, ids: &[u128], replies: Vec<Vec<u8>>) -> Result<Vec<TaskResult>> {
        let mut replies: Vec<Reply> = replies.into_iter().map(|reply| decode(&reply)).collect::<Result<_>>()?;
        // Of several attempts the last is kept, which is so a successful one if any is.
        replies.sort_by_key(|(_, reply)| reply.is_ok());
        let mut replies: HashMap<_, _> = replies.into_iter().collect();
        let take = |id| match replies.remove(id) {
            Some(Ok((result, absent))) => {
                self.absent.extend(absent);
                Ok(result)
            }
            Some(Err((kind, message))) => Err(Error::new(kind, message)),
            None => Err(Error::invalid("the executor gave no result for one of its tasks; have it return them all")),
        };
        ids.iter().map(take).collect()
    }
}

pub(super) fn unexpected_result() -> Error {
    Error::internal("a task gave the result of another kind of task")
}

/// Consecutive items, as many at a time as reach `bytes`. Sizes of 3, 4, 9 and 1 give [3, 4], [9] and [1] for 5.
fn chunks_by_bytes<T>(mut items: &[T], size: impl Fn(&T) -> u64, bytes: u64) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut sum = 0;
        let last = items.iter().position(|item| {
            sum += size(item);
            sum >= bytes
        });
        let count = last.map_or(items.len(), |last| last + 1);
        items.split_off(..count).filter(|chunk| !chunk.is_empty())
    })
}
