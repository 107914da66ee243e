//! What an executor is sent, and what it does with it.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use skipping_core::backend::{DataFile, EqualityDeletes, EqualitySeries, NewFile, Partition};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::schema::ColumnId;
use skipping_core::stats::{Detail, FileStats};
use table_io::read::{AbsentByFile, AbsentColumns, Reader};
use table_io::resources::{Resources, Settings};
use table_io::source::DynBackend;
use table_io::storage::Storage;
use table_io::write::{Checksum, Cube, WrittenFiles};
use zorder::{RowTargets, SplitTree};

use super::staging::{StagedCells, StagedPiece, Staging, read_pin};
use crate::measure::measure;
use crate::rewrite::{
    CellLoad, ClusteringSpec, Correction, Destination, Group, GroupSlice, GroupSource, ResourceBudget, Rewriter,
};

/// Tasks are not a stored format: both ends must run one release.
const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A piece of OPTIMIZE or ANALYZE. It says where its table is, but holds no credential.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub(super) id: u128,
    pub(super) table: Address,
    /// The driver's memory for each thread, so that both ends agree on what fits.
    pub(super) memory_limit: u64,
    pub(super) staging: String,
    /// Columns that new files get statistics for, besides the selected ones.
    pub(super) also_measured: Vec<ColumnId>,
    pub(super) work: Work,
    pub(super) equality_deletes: SharedDeletes,
}

/// The equality deletes of a task's files. A series may apply to thousands of them, and is sent once.
#[derive(Serialize, Deserialize)]
pub(super) struct SharedDeletes {
    series: Vec<Arc<EqualitySeries>>,
    /// The place of each of a file's series, and how many of its files apply.
    of_each_file: Vec<Vec<(usize, usize)>>,
}

/// Where an executor finds the table, and how it tells that it is the same one.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Address {
    pub(super) format: String,
    pub(super) id: Option<String>,
    pub(super) root: String,
    /// As [`Storage::encryption`] gives it on the driver.
    pub(super) encryption: Option<String>,
}

/// What one task is to do.
#[derive(Serialize, Deserialize)]
pub(super) enum Work {
    Measure(Vec<(DataFile, Vec<(ColumnId, Detail)>)>),
    /// Groups that are small enough for one task.
    Rewrite(ClusteringSpec, Vec<Group>),
    Sample {
        spec: ClusteringSpec,
        slice: GroupSlice,
        rate: f64,
    },
    /// Stages the rows of a slice.
    Route {
        tree: Tree,
        slice: GroupSlice,
    },
    /// Encodes some cells to learn their size.
    Probe {
        tree: Tree,
        chosen: Vec<usize>,
        pieces: Vec<StagedPiece>,
    },
    Finish {
        tree: Tree,
        files: Range<usize>,
        pieces: Vec<StagedPiece>,
        partition: Partition,
        cube: Cube,
    },
}

/// Each task builds the split tree anew from the staged sample, which always gives the same one.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tree {
    pub(super) spec: ClusteringSpec,
    pub(super) sample: String,
    pub(super) file_rows: u64,
    pub(super) cell_rows: u64,
    pub(super) corrections: Vec<Correction>,
    /// The files and the cells that it must have.
    pub(super) size: (usize, usize),
}

/// What a task gives back, with one variant for each kind of [`Work`].
#[derive(Serialize, Deserialize)]
pub(super) enum TaskResult {
    Measured(Vec<(u64, FileStats)>),
    /// The files of each group, checked against its rows.
    Rewritten(Vec<Vec<NewFile>>),
    /// Some files of a group. Only the driver has all that it takes to check them.
    Finished(WrittenFiles),
    Sampled {
        sample: Vec<u8>,
        rows: u64,
    },
    Routed {
        cells: StagedCells,
        loads: Vec<CellLoad>,
        read: Checksum,
    },
    /// The bytes of each chosen cell.
    Probed(Vec<(usize, u64)>),
}

/// A task's id, with its result or with a failure that another try would only repeat.
pub(super) type Reply = (u128, Result<(TaskResult, AbsentByFile), (ErrorKind, String)>);

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(&(RELEASE, value)).map_err(Error::internal)
}

pub(super) fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let garbled = |_| Error::invalid("this is not a lakeskip task or its result; pass both on unchanged");
    match postcard::take_from_bytes::<&str>(bytes).map_err(garbled)? {
        (RELEASE, rest) => postcard::from_bytes(rest).map_err(garbled),
        (other, _) => Err(Error::invalid(format!(
            "lakeskip {RELEASE} got a task or result of release '{other:.20}'; install one release on every machine"
        ))),
    }
}

impl Task {
    /// Reads a task that an [`Executor`](crate::api::Executor) was given.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        decode(bytes)
    }

    /// The table's format and folder.
    pub fn table(&self) -> (&str, &str) {
        (&self.table.format, &self.table.root)
    }

    /// Runs the task on one thread, in the table's store, with the spill folder and cancellation of `settings`.
    /// Each backend's `run_task` gives `open`, which makes its table from the folder and a `Backend::pin`.
    ///
    /// An error is worth another try. A failure that would only recur is part of the result instead, and
    /// the driver reports it.
    pub async fn run<F: Future<Output = Result<Option<Arc<DynBackend>>>>>(
        self,
        store: &Storage,
        settings: Settings,
        open: impl FnOnce(Storage, Vec<u8>) -> F,
    ) -> Result<Vec<u8>> {
        let Self { id, table, memory_limit, staging, also_measured, mut work, equality_deletes } = self;
        equality_deletes.restore(work.files());
        let result = async {
            if let Some(wanted) = table.encryption.as_deref().filter(|&wanted| store.encryption() != Some(wanted)) {
                return Err(Error::unsupported(format!(
                    "the table's files are to be encrypted ({wanted}), which an executor's store does not do; give the \
                     executors AWS_SERVER_SIDE_ENCRYPTION and its key"
                )));
            }
            let storage = store.at(&table.root)?;
            let pin = read_pin(&storage, &staging).await?;
            let backend = open(storage, pin).await?.filter(|found| found.info().id == table.id);
            let backend = backend.ok_or_else(|| Error::new(ErrorKind::Conflict, "the table was replaced meanwhile"))?;
            let settings = settings.with_threads(NonZeroUsize::MIN).with_memory_limit(memory_limit).with_executor(None);
            let info = backend.info().clone();
            Resources::run(&settings, &info, move |resources| {
                let staging = Staging::at(backend.storage(), resources, staging);
                let absent = AbsentColumns::default();
                let result = work.run(&*backend, resources, &staging, &also_measured, &absent)?;
                Ok((result, absent.take()))
            })
            .await
        };
        let reply: Reply = match result.await {
            Err(error) if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Cancelled) => return Err(error),
            result => (id, result.map_err(|error| (error.kind(), error.to_string()))),
        };
        encode(&reply)
    }
}

impl SharedDeletes {
    pub(super) fn take(files: Vec<&mut DataFile>) -> Self {
        let mut series = Vec::new();
        let mut places = HashMap::new();
        let mut to_reference = |deletes: EqualityDeletes| {
            let place = *places.entry(Arc::as_ptr(&deletes.series)).or_insert(series.len());
            if place == series.len() {
                series.push(deletes.series);
            }
            (place, deletes.count)
        };
        let take_references = |file: &mut DataFile| file.deletes.equality.drain(..).map(&mut to_reference).collect();
        Self { of_each_file: files.into_iter().map(take_references).collect(), series }
    }

    fn restore(self, files: Vec<&mut DataFile>) {
        let restored = |&(place, count): &(usize, usize)| EqualityDeletes { series: self.series[place].clone(), count };
        for (file, references) in files.into_iter().zip(&self.of_each_file) {
            file.deletes.equality = references.iter().map(restored).collect();
        }
    }
}

impl Work {
    pub(super) fn files(&mut self) -> Vec<&mut DataFile> {
        match self {
            Self::Measure(files) => files.iter_mut().map(|(file, _)| file).collect(),
            Self::Rewrite(_, groups) => groups.iter_mut().flat_map(|group| &mut group.files).collect(),
            Self::Sample { slice, .. } | Self::Route { slice, .. } => slice.files.iter_mut().collect(),
            Self::Probe { .. } | Self::Finish { .. } => Vec::new(),
        }
    }

    fn run(
        self,
        table: &DynBackend,
        resources: &Resources,
        staging: &Staging,
        also_measured: &[ColumnId],
        absent: &AbsentColumns,
    ) -> Result<TaskResult> {
        let budget = ResourceBudget::all(resources);
        let hand_over = |rewriter: &Rewriter, files: &[NewFile]| {
            rewriter.output.release(files)?;
            staging.hand_over(files)
        };
        let fetch = |rewriter: &Rewriter, pieces: &[StagedPiece]| {
            let cells = rewriter.clusterer(budget).cells(u64::MAX);
            let schema = rewriter.cell_schema()?;
            staging.load_pieces(pieces, |bytes| Ok(cells.import(&schema, bytes)?))?;
            Ok::<_, Error>(cells)
        };
        match self {
            Self::Measure(files) => {
                let (files, columns): (Vec<_>, Vec<_>) = files.into_iter().unzip();
                let by_key: HashMap<_, _> = files.iter().map(|file| &file.key).zip(&columns).collect();
                let columns_of = |file: &DataFile| by_key[&file.key].clone();
                let reader = Reader::new(table, resources).noting(absent);
                measure(&reader, table.info(), resources, &files, &columns_of, true).map(TaskResult::Measured)
            }
            Self::Rewrite(spec, groups) => {
                let mut rewriter = Rewriter::new(table, resources, &spec)?.noting(absent);
                rewriter.output.also_measure(also_measured);
                let files = groups.iter().map(|group| rewriter.rewrite(group, budget)).collect::<Result<Vec<_>>>()?;
                hand_over(&rewriter, &files.concat())?;
                Ok(TaskResult::Rewritten(files))
            }
            Self::Sample { spec, slice, rate } => {
                let rewriter = Rewriter::new(table, resources, &spec)?;
                let (sample, rows) = GroupSource::of_slice(&rewriter, &slice, budget).sample(rate)?;
                Ok(TaskResult::Sampled { sample: sample.to_bytes()?, rows })
            }
            Self::Route { tree, slice } => {
                let rewriter = Rewriter::new(table, resources, &tree.spec)?.noting(absent);
                let tree = tree.rebuild(staging)?;
                let cells = rewriter.clusterer(budget).cells(u64::MAX);
                let to = Destination::new(&tree, &cells);
                let read = GroupSource::of_slice(&rewriter, &slice, budget).route(&to, false)?;
                let staged = staging.store_cells(&cells, tree.cells())?;
                Ok(TaskResult::Routed { cells: staged, loads: to.into_loads(), read })
            }
            Self::Probe { tree, chosen, pieces } => {
                let rewriter = Rewriter::new(table, resources, &tree.spec)?;
                let tree = tree.rebuild(staging)?;
                let cells = fetch(&rewriter, &pieces)?;
                rewriter.clusterer(budget).measure(&tree, &cells, chosen).map(TaskResult::Probed)
            }
            Self::Finish { tree, files, pieces, partition, cube } => {
                let mut rewriter = Rewriter::new(table, resources, &tree.spec)?;
                rewriter.output.also_measure(also_measured);
                let tree = tree.rebuild(staging)?;
                let cells = fetch(&rewriter, &pieces)?;
                let written = rewriter.clusterer(budget).write(&tree, &cells, files, &partition, cube)?;
                hand_over(&rewriter, &written.files)?;
                Ok(TaskResult::Finished(written))
            }
        }
    }
}

impl Tree {
    pub(super) fn build(&self, sample: &[u8]) -> Result<SplitTree> {
        let whole_sample = self.spec.sample(1.0, usize::MAX);
        whole_sample.merge(sample)?;
        let targets = RowTargets {
            file_rows: self.file_rows,
            max_file_rows: self.spec.sizing.max_rows,
            cell_rows: self.cell_rows,
        };
        let mut tree = SplitTree::build(whole_sample, targets)?;
        for correction in &self.corrections {
            tree = correction.apply_to(&tree);
        }
        Ok(tree)
    }

    /// A tree with other cells would leave rows in a cell that no task writes.
    fn rebuild(&self, staging: &Staging) -> Result<SplitTree> {
        let tree = self.build(&staging.read(&self.sample)?)?;
        if (tree.files().len(), tree.cells()) != self.size {
            return Err(Error::internal("an executor built another split tree than the driver"));
        }
        Ok(tree)
    }
}
