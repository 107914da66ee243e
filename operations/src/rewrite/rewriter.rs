//! Rewriting groups of files. The rows read are checked against the rows written before anything is committed.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use skipping_core::backend::{NewFile, Partition, TableInfo};
use skipping_core::error::Result;
use skipping_core::schema::{Field, arrow_schema};
use table_io::read::{AbsentColumns, FileSet, PartRead, ReadRequest, Reader};
use table_io::resources::{Resources, Sink, lock};
use table_io::source::DynBackend;
use table_io::write::{Checksum, Output, WrittenFiles};

use super::cluster::{Clusterer, ResourceBudget};
use super::group::Group;
use super::scatter::narrowed;
use super::source::GroupSource;
use super::spec::ClusteringSpec;

/// A cautious guess at how much larger rows are in memory than in a file.
const EXPANSION: u64 = 10;

/// Encoding is slower than decoding, so more would only wait.
const BATCHES_AHEAD: usize = 4;

/// Reads groups of a table's files and writes their rows anew, as a [`ClusteringSpec`] says.
pub(crate) struct Rewriter<'a> {
    pub(super) table: &'a TableInfo,
    pub(super) resources: &'a Resources,
    pub(crate) spec: &'a ClusteringSpec,
    pub(super) reader: Reader<'a>,
    pub(crate) output: Output<'a>,
    /// The table's fields, and then its lineage fields.
    pub(crate) fields: Vec<Field>,
}

impl<'a> Rewriter<'a> {
    pub(crate) fn new(backend: &'a DynBackend, resources: &'a Resources, spec: &'a ClusteringSpec) -> Result<Self> {
        let table = backend.info();
        let lineage_fields = table.lineage.as_ref().map_or(&[][..], |fields| fields);
        let reader = Reader::new(backend, resources);
        let output = Output::new(backend, resources, lineage_fields)?;
        Ok(Self { table, resources, spec, reader, output, fields: [table.schema.fields(), lineage_fields].concat() })
    }

    /// A rewriter whose files will be committed: see [`Reader::noting`].
    pub(crate) fn noting(self, absent: &'a AbsentColumns) -> Self {
        Self { reader: self.reader.noting(absent), ..self }
    }

    pub(crate) fn clusterer(&self, budget: ResourceBudget) -> Clusterer<'_> {
        Clusterer { table: self.table, resources: self.resources, output: &self.output, spec: self.spec, budget }
    }

    /// The schema of rows that wait in cells.
    pub(crate) fn cell_schema(&self) -> Result<SchemaRef> {
        Ok(narrowed(RecordBatch::new_empty(arrow_schema(&self.fields)))?.schema())
    }

    /// A request for whole live rows.
    pub(super) fn whole_rows(&self) -> ReadRequest<'_> {
        ReadRequest { fields: &self.fields, with_lineage: self.table.lineage.is_some(), ..ReadRequest::default() }
    }

    /// Gives a part's rows to `sink`, and returns their checksum.
    pub(super) fn read(part: PartRead, sink: Sink) -> Result<Checksum> {
        let mut checksum = Checksum::default();
        let promised_rows = part.read(&mut |batch| {
            checksum.update(&batch);
            sink(batch)
        })?;
        // The count is the footer's, less the deletes, so that it does not rest on the decoding.
        checksum.rows = promised_rows;
        Ok(checksum)
    }

    /// Rewrites groups from the front for about `duration`, and at least one. Small groups get a
    /// thread each; a large one gets them all.
    pub(crate) fn rewrite_some(&self, groups: &[Group], duration: Duration) -> Result<Vec<Vec<NewFile>>> {
        let threads = self.resources.pool.threads();
        let memory = self.resources.memory.for_cells();
        let started = Instant::now();
        let is_small = |group: &&Group| group.bytes() * EXPANSION <= (memory / threads) as u64;
        let mut outputs = Vec::new();
        while outputs.len() < groups.len() && (outputs.is_empty() || started.elapsed() < duration) {
            let rest = &groups[outputs.len()..];
            let has_small_group_for_each_thread = rest.iter().take(threads).take_while(is_small).count() == threads;
            if has_small_group_for_each_thread {
                let small_files = rest.iter().take_while(is_small).map(|group| &group.files[..]);
                let small_groups = self.reader.fetch_sets(small_files).zip(rest).enumerate();
                let begun_in_time =
                    small_groups.take_while(|(place, _)| *place == 0 || started.elapsed() < duration).fuse();
                let budget = ResourceBudget::one_thread(self.resources);
                let written = self.resources.pool.map(threads, begun_in_time, |(_, (fetched_files, group))| {
                    self.rewrite_files(fetched_files()?, &group.partition, budget)
                })?;
                outputs.extend(written);
            } else {
                outputs.push(self.rewrite(&rest[0], ResourceBudget::all(self.resources))?);
            }
        }
        Ok(outputs)
    }

    pub(crate) fn rewrite(&self, group: &Group, budget: ResourceBudget) -> Result<Vec<NewFile>> {
        self.rewrite_files(FileSet::new(&group.files), &group.partition, budget)
    }

    fn rewrite_files(&self, files: FileSet, partition: &Partition, budget: ResourceBudget) -> Result<Vec<NewFile>> {
        let (read, written) = if self.spec.keeps_row_order() {
            self.compact(&files, partition, budget)?
        } else {
            GroupSource::new(self, files, budget).cluster(partition)?
        };
        written.verified(&read, &self.fields)
    }

    fn compact(
        &self,
        files: &FileSet,
        partition: &Partition,
        budget: ResourceBudget,
    ) -> Result<(Checksum, WrittenFiles)> {
        let all_read = Mutex::new(Checksum::default());
        let read = |part: PartRead, sink: Sink| {
            let checksum = Self::read(part, sink)?;
            lock(&all_read).add(&checksum);
            Ok(())
        };
        let parts = self.reader.load(budget.lanes, files.parts().map(|part| (part, self.whole_rows())));
        let written = self.resources.pool.in_order(budget.lanes, BATCHES_AHEAD, parts, read, |batches| {
            let mut writer = self.output.writer(partition, self.spec.sizing);
            for batch in batches {
                writer.write(batch?)?;
            }
            writer.finish()
        })?;
        Ok((lock(&all_read).clone(), written))
    }
}
