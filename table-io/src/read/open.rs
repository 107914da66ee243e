//! Opening a data file: its footer, its deletes, and the row groups and pages that may hold a match.

use std::ops::Range;

use futures::future::join;
use roaring::RoaringTreemap;
use skipping_core::backend::{DataFile, FileFacts, TableInfo};
use skipping_core::error::{Error, Result};
use skipping_core::predicate::{Filter, Verdict};

use super::choice::RowChoice;
use super::file::ParquetFile;
use super::part::{FilePart, SharedFile};
use super::prune::Pruner;
use super::remote::{Remote, request_cost};
use super::unreadable;
use crate::convert::{Calendar, Origin, field_id};
use crate::resources::{Resources, Turn};
use crate::source::DynBackend;
use crate::storage::{FileKey, HeldBytes};

/// About what a column takes in a footer with its page index, as stored and as parsed.
const STORED_COLUMN_BYTES: u64 = 256;
const PARSED_COLUMN_BYTES: u64 = 1024;

/// What pruning inside a part leaves of one row group.
pub struct KeptRows {
    /// The rows that may match.
    pub rows: RowChoice,
    /// All rows of the row group.
    pub group_rows: u64,
    /// Its stored size.
    pub group_bytes: u64,
    /// See [`Pruner::undecided_conditions`].
    pub(super) undecided: Vec<usize>,
}

/// Opens the data files of one version of a table.
#[derive(Clone, Copy)]
pub(super) struct Opener<'a> {
    pub(super) backend: &'a DynBackend,
    pub(super) resources: &'a Resources,
}

impl<'a> Opener<'a> {
    pub(super) fn table(&self) -> &'a TableInfo {
        self.backend.info()
    }

    /// Names the file in an error. What is kept of it is forgotten, so that a restored copy is read.
    pub(super) fn unreadable(&self, file: &DataFile, error: Error) -> Error {
        self.backend.storage().forget_files();
        unreadable(&file.location, error)
    }

    pub(super) async fn naming<T>(self, file: &DataFile, work: impl Future<Output = Result<T>>) -> Result<T> {
        work.await.map_err(|error| self.unreadable(file, error))
    }

    /// How much of a file's end to ask for first: all of a small file, and else enough for most footers with their
    /// page index. Our own index takes about a 500th of a file.
    pub(super) fn tail_bytes(&self, file: &DataFile) -> u64 {
        if self.is_small(file) {
            return file.bytes;
        }
        let footer = self.table().schema.columns().len() as u64 * STORED_COLUMN_BYTES + file.bytes / 400;
        (footer + (16 << 10)).min(2 << 20).min(file.bytes)
    }

    fn is_small(&self, file: &DataFile) -> bool {
        file.bytes <= 2 * request_cost(self.backend.storage())
    }

    /// About what an open file takes, beside the bytes that are held of it, if each part is a row group.
    pub(super) fn memory_when_open(&self, file: &DataFile) -> u64 {
        let deleted_rows = file.deletes.position_count.unwrap_or(0);
        let chunks = self.table().schema.columns().len() * FilePart::of([file]).count();
        chunks as u64 * PARSED_COLUMN_BYTES + deleted_rows.saturating_mul(2).min(1 << 20)
    }

    pub(super) async fn footer<'s>(
        &self,
        file: &DataFile,
        shared: &'s SharedFile,
        tail_bytes: u64,
    ) -> Result<&'s ParquetFile> {
        if let Some(format) = &file.foreign_format {
            return Err(Error::unsupported(format!(
                "it is an {format} file, and only Parquet can be read; rewrite it as Parquet with another engine"
            )));
        }
        let open = async || {
            let storage = self.backend.storage();
            let remote = Remote::new(storage, &self.resources.io, &file.location, file.bytes)?;
            if let Some(held) = storage.footers.get(&self.footer_key(file)) {
                return ParquetFile::with_held(remote, held).await;
            }
            ParquetFile::open(remote, tail_bytes).await.inspect(|parquet| self.keep_footer(file, parquet))
        };
        shared.plain.get_or_init(open).await.as_ref().map_err(Error::clone)
    }

    /// The file with its page index, which has the bounds that `filter` can use. One that cannot be read prunes nothing.
    pub(super) async fn indexed<'s>(
        &self,
        part: &'s FilePart<'_>,
        plain: &ParquetFile,
        origin: &Origin<'_>,
        filter: Option<&Filter>,
    ) -> &'s ParquetFile {
        let load = async || {
            let leaves_of = |filter| {
                let facts = FileFacts::of_file(self.table(), part.file);
                Pruner::new(plain, origin, &self.table().schema, filter, &facts).leaves()
            };
            let leaves = filter.map(leaves_of).unwrap_or_default();
            let indexed = plain.with_page_index(&leaves).await.unwrap_or_else(|_| plain.clone());
            if indexed.held.size() > plain.held.size() {
                self.keep_footer(part.file, &indexed);
            }
            indexed
        };
        part.shared.indexed.get_or_init(load).await
    }

    /// A small file is kept whole.
    fn keep_footer(&self, file: &DataFile, parquet: &ParquetFile) {
        if parquet.remote.size == file.bytes {
            let held = parquet.held.copied_from(if self.is_small(file) { 0 } else { parquet.data_end() });
            self.backend.storage().footers.put(&self.footer_key(file), held, self.resources.memory.for_footers());
        }
    }

    fn footer_key(&self, file: &DataFile) -> FileKey {
        FileKey { table: self.table().id.clone(), location: file.location.clone(), size: file.bytes }
    }

    /// The rows that a file's deletion vector or position deletes name.
    pub(super) async fn deleted_rows<'s>(&self, file: &DataFile, shared: &'s SharedFile) -> Result<&'s RoaringTreemap> {
        let load = async || match file.has_deletes() {
            true => self.resources.io.request(self.backend.deleted_rows(file)).await,
            false => Ok(RoaringTreemap::new()),
        };
        shared.deleted.get_or_init(load).await.as_ref().map_err(Error::clone)
    }

    pub(super) fn origin(&self, file: &'a DataFile, parquet: &ParquetFile) -> Result<Origin<'a>> {
        let table = self.table();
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
        Ok(Origin::Stored { by_id, constants, calendar })
    }

    /// Those of a part's row groups and their pages that may hold a match, and the file with its index if that was needed.
    pub(super) async fn kept_rows(
        &self,
        part: &FilePart<'_>,
        groups: Range<usize>,
        plain: &ParquetFile,
        origin: &Origin<'_>,
        filter: Option<&Filter>,
        turn: &Turn,
    ) -> (ParquetFile, Vec<KeptRows>) {
        let whole_group = |group: usize| {
            let rows = plain.all_rows(group);
            let group_bytes = plain.metadata().row_group(group).compressed_size() as u64;
            KeptRows { group_rows: rows.count(), rows, group_bytes, undecided: Vec::new() }
        };
        let table = self.table();
        let facts = FileFacts::of_file(table, part.file);
        let Some(filter) = filter.filter(|filter| filter.judge(&facts) != Verdict::All) else {
            return (plain.clone(), groups.map(whole_group).collect());
        };

        // Statistics come first, so that the index and Bloom filters are fetched only where they leave a doubt.
        let (verdicts, bloom_ranges): (Vec<_>, Vec<_>) = {
            let pruner = Pruner::new(plain, origin, &table.schema, filter, &facts);
            groups.clone().map(|group| pruner.judge_group(group)).unzip()
        };
        let mut file = plain.clone();
        if verdicts.contains(&Verdict::Some) {
            let blooms = self.fetch_bloom_filters(plain, bloom_ranges.concat(), turn);
            let (indexed, held) = join(self.indexed(part, plain, origin, Some(filter)), blooms).await;
            file = ParquetFile::clone(indexed);
            file.held = held;
        }

        let pruner = Pruner::new(&file, origin, &table.schema, filter, &facts);
        let kept_in_group = |(group, verdict): (usize, Verdict)| match verdict {
            Verdict::All => Some(whole_group(group)),
            Verdict::Some if pruner.passes_bloom_filters(group) => {
                let undecided = pruner.undecided_conditions(group);
                Some(KeptRows { rows: pruner.matching_pages(group), undecided, ..whole_group(group) })
            }
            _ => None,
        };
        let kept = groups.zip(verdicts).filter_map(kept_in_group).collect();
        (file, kept)
    }

    /// What is held of the file, with these ranges too if they can be had. One that is missing is asked for again later.
    async fn fetch_bloom_filters(&self, file: &ParquetFile, ranges: Vec<Range<u64>>, turn: &Turn) -> HeldBytes {
        let mut held = file.held.clone();
        let most_bytes = self.resources.memory.decode_budget().stored_bytes;
        file.remote.fetch_ahead(&mut held, ranges, most_bytes, turn).await.ok();
        held
    }
}
