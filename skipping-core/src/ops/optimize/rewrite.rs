//! Rewriting groups of files. The rows read are checked against the rows written before anything is committed.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::scatter::narrowed;
use super::{Clusterer, Group, Order, Share, Source};
use crate::backend::{Backend, NewFile};
use crate::parquet_io::{AbsentColumns, Checksum, Output, Part, Reader, Request, Written};
use crate::schema::arrow_schema;
use crate::workers::{Sink, Workers, lock};
use crate::{Field, Result, TableInfo};

/// A cautious guess at how much larger rows are in memory than in a file.
const EXPANSION: u64 = 10;

pub(crate) struct Rewriter<'a> {
    pub(super) table: &'a TableInfo,
    pub(super) workers: &'a Workers,
    pub(crate) order: &'a Order,
    pub(super) reader: Reader<'a>,
    pub(crate) output: Output<'a>,
    /// The table's fields, and then its lineage fields.
    pub(crate) fields: Vec<Field>,
}

impl<'a> Rewriter<'a> {
    pub(crate) fn new(backend: &'a dyn Backend, workers: &'a Workers, order: &'a Order) -> Result<Self> {
        let table = backend.info();
        let hidden = table.lineage.as_ref().map_or(&[][..], |fields| fields);
        let (reader, output) = (Reader::new(backend, workers), Output::new(table, workers, hidden)?);
        Ok(Self { table, workers, order, reader, output, fields: [table.schema.fields(), hidden].concat() })
    }

    /// A rewriter whose files will be committed: see [`Reader::noting`].
    pub(crate) fn noting(self, absent: &'a AbsentColumns) -> Self {
        Self { reader: self.reader.noting(absent), ..self }
    }

    pub(crate) fn clusterer(&self, share: Share) -> Clusterer<'_> {
        Clusterer { table: self.table, workers: self.workers, output: &self.output, order: self.order, share }
    }

    /// The schema of rows that wait in cells.
    pub(crate) fn cell_schema(&self) -> Result<SchemaRef> {
        Ok(narrowed(RecordBatch::new_empty(arrow_schema(&self.fields)))?.schema())
    }

    /// A request for whole live rows.
    pub(super) fn whole_rows(&self) -> Request<'_> {
        Request { fields: &self.fields, with_lineage: self.table.lineage.is_some(), ..Request::default() }
    }

    /// Gives a part's whole live rows to `sink`, and returns their checksum.
    pub(super) fn read(&self, part: &Part, sink: Sink) -> Result<Checksum> {
        let mut checksum = Checksum::default();
        let promised_rows = self.reader.read(part, self.whole_rows(), &mut |batch| {
            checksum.update(&batch);
            sink(batch)
        })?;
        // The count is the footer's, less the deletes, so that it does not rest on the decoding.
        checksum.rows = promised_rows;
        Ok(checksum)
    }

    /// Rewrites groups from the front for about `duration`, and at least one. Small groups get a
    /// thread each; a large one gets them all.
    pub(super) fn rewrite_some(&self, groups: &[Group], duration: Duration) -> Result<Vec<Vec<NewFile>>> {
        let (threads, memory, started) = (self.workers.threads(), self.workers.cell_memory(), Instant::now());
        let is_small = |group: &&Group| group.bytes() * EXPANSION <= (memory / threads) as u64;
        let mut outputs = Vec::new();
        while outputs.len() < groups.len() && (outputs.is_empty() || started.elapsed() < duration) {
            let rest = &groups[outputs.len()..];
            if rest.iter().take(threads).take_while(is_small).count() == threads {
                let timely = rest
                    .iter()
                    .take_while(is_small)
                    .enumerate()
                    .take_while(|(place, _)| *place == 0 || started.elapsed() < duration);
                let share = Share::one_thread(self.workers);
                outputs.extend(self.workers.map(threads, timely.fuse(), |(_, group)| self.rewrite(group, share))?);
            } else {
                outputs.push(self.rewrite(&rest[0], Share::all(self.workers))?);
            }
        }
        Ok(outputs)
    }

    pub(crate) fn rewrite(&self, group: &Group, share: Share) -> Result<Vec<NewFile>> {
        let (read, written) = if self.order.keeps_row_order() {
            self.compact(group, share)?
        } else {
            Source::new(self, &group.files, share).cluster(&group.partition)?
        };
        written.verified(&read, &self.fields)
    }

    fn compact(&self, group: &Group, share: Share) -> Result<(Checksum, Written)> {
        let all_read = Mutex::new(Checksum::default());
        let read = |part: Part, sink: Sink| {
            let checksum = self.read(&part, sink)?;
            lock(&all_read).add(&checksum);
            Ok(())
        };
        let written = self.workers.in_order(share.lanes, Part::of(&group.files), read, |batches| {
            let mut writer = self.output.writer(&group.partition, self.order.sizing);
            for batch in batches {
                writer.write(batch?)?;
            }
            writer.finish()
        })?;
        Ok((lock(&all_read).clone(), written))
    }
}
