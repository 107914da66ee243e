//! Rewriting groups of files. Rows in are checked against rows out before anything is committed.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::cluster::cluster;
use super::plan::{Group, Plan};
use crate::backend::{Backend, NewFile};
use crate::ops::listing::total_rows;
use crate::parquet_io::{Output, Part, Reader, Request};
use crate::workers::{Sink, Workers};
use crate::{Error, Field, Result, TableInfo};

/// A cautious guess at how much larger rows are in memory than in a file.
const EXPANSION: u64 = 10;

pub(super) struct Rewriter<'a> {
    pub(super) table: &'a TableInfo,
    pub(super) workers: &'a Workers,
    pub(super) plan: &'a Plan,
    pub(super) reader: Reader<'a>,
    pub(super) output: Output<'a>,
    /// The table's fields, and then its lineage fields.
    fields: Vec<Field>,
}

/// The threads and memory that one group may use.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) lanes: usize,
    pub(super) cell_memory: usize,
}

impl<'a> Rewriter<'a> {
    pub(super) fn new(backend: &'a dyn Backend, workers: &'a Workers, plan: &'a Plan) -> Result<Self> {
        let table = backend.info();
        let hidden = table.lineage.as_ref().map_or(&[][..], |fields| fields);
        // Clustering handles each row twice: to route it and to write it.
        let passes = if plan.keys.is_empty() { 1 } else { 2 };
        let rows = total_rows(plan.groups.iter().flat_map(|group| &group.files));
        workers.begin(if plan.keys.is_empty() { "Compacting" } else { "Clustering" }, rows.map(|rows| rows * passes));
        let (reader, output) = (Reader::new(backend, workers), Output::new(table, workers, hidden)?);
        Ok(Self { table, workers, plan, reader, output, fields: [table.schema.fields(), hidden].concat() })
    }

    /// A request for whole live rows.
    pub(super) fn whole_rows(&self) -> Request<'_> {
        Request { fields: &self.fields, with_lineage: self.table.lineage.is_some(), ..Request::default() }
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
                let share = Share { lanes: 1, cell_memory: memory / threads };
                outputs.extend(self.workers.map(threads, timely.fuse(), |(_, group)| self.rewrite(group, share))?);
            } else {
                outputs.push(self.rewrite(&rest[0], Share { lanes: threads, cell_memory: memory })?);
            }
        }
        Ok(outputs)
    }

    fn rewrite(&self, group: &Group, share: Share) -> Result<Vec<NewFile>> {
        let (rows_in, files) =
            if self.plan.keys.is_empty() { self.compact(group, share)? } else { cluster(self, group, share)? };
        let rows_out: u64 = files.iter().map(|file| file.rows).sum();
        if rows_in != rows_out {
            return Err(Error::internal(format!(
                "{rows_in} rows were read but {rows_out} written, so nothing was committed"
            )));
        }
        Ok(files)
    }

    fn compact(&self, group: &Group, share: Share) -> Result<(u64, Vec<NewFile>)> {
        let rows_in = AtomicU64::new(0);
        let read = |part: Part, sink: Sink| {
            rows_in.fetch_add(self.reader.read(&part, self.whole_rows(), sink)?, Ordering::Relaxed);
            Ok(())
        };
        let files = self.workers.in_order(share.lanes, Part::of(&group.files), read, |batches| {
            let mut writer = self.output.writer(&group.partition, self.plan.sizing);
            for batch in batches {
                writer.write(batch?)?;
            }
            writer.finish()
        })?;
        Ok((rows_in.into_inner(), files))
    }
}
