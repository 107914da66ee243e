//! Which files to rewrite, in which groups. Planning reads metadata only.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use skipping_core::backend::{DataFile, FileRequest, Partition, TableInfo};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::schema::Schema;
use table_io::resources::Resources;
use table_io::source::DynBackend;
use table_io::write::Cube;

use super::OptimizeOptions;
use super::keys::clustering_spec;
use crate::listing::{bind, bytes_of, each_file, matching_files, sort_oldest_first};
use crate::rewrite::{ClusteringSpec, Group, newest_start};

/// The most that is clustered together. It bounds the spill, and the work that a crash loses.
const MAX_GROUP_BYTES: u64 = 100 << 30;

/// Files below this share of their target are compacted, and those above the next are split.
const SMALL: f64 = 0.75;
const OVERSIZED: f64 = 1.8;

/// A file is rewritten for its deletes alone once they remove this share of its rows.
const MANY_DELETED: f64 = 0.05;

/// New rows are clustered together with an earlier cube up to this many times their size.
///
/// A query reads some files of every cube, so few cubes are better; but merging rewrites old rows.
/// Merging only like sizes keeps both the number of cubes and each row's rewrites logarithmic. 10 GB of new rows
/// take in a cube of 20 GB, and those 30 GB then one of 60 GB, but not one of 70 GB.
const MERGE_RATIO: f64 = 2.2;

/// Files to cluster, and how.
pub(crate) struct Assignment {
    /// The schema that the columns of `spec` are of.
    pub(crate) schema: Arc<Schema>,
    pub(crate) spec: ClusteringSpec,
    /// The files' keys.
    pub(crate) files: HashSet<String>,
}

/// The groups of files that an OPTIMIZE rewrites, and what they are to become.
pub(crate) struct OptimizePlan {
    pub(super) spec: ClusteringSpec,
    layout: u32,
    pub(crate) groups: Vec<Group>,
    pub(super) files_considered: u64,
    pub(crate) bytes_deferred: u64,
}

impl OptimizePlan {
    pub(super) fn new(
        table: &DynBackend,
        resources: &Resources,
        options: &OptimizeOptions,
        allowance: Option<u64>,
        in_scope: impl Fn(&DataFile) -> bool,
    ) -> Result<Self> {
        let info = table.info();
        let mut spec = clustering_spec(info, options)?;
        if let Some(fitted) = &mut spec.fitted {
            let request = FileRequest { columns: fitted.columns.iter().copied().collect(), ..FileRequest::default() };
            let mut all_files = Vec::new();
            each_file(table, resources, request, |file| all_files.push(file))?;
            fitted.advance(|column| newest_start(info, &all_files, column));
        }
        let filter = bind(info, options.filter.as_ref())?;
        if let Some(unknown) = filter.iter().flat_map(|filter| filter.unknown_parts()).next() {
            return Err(Error::invalid(format!(
                "cannot choose files by {unknown}, so every file would be rewritten; leave it out"
            )));
        }
        let (files, _) = matching_files(table, resources, filter.as_ref())?;
        let files_considered = files.len() as u64;
        let has_given_size = options.automatic || options.target_file_size.is_some();
        let spec = if has_given_size { spec } else { spec.grown_to(info, bytes_of(&files)) };
        let plan = Self::of_files(info, spec, files.into_iter().filter(in_scope), options.full, allowance)?;
        Ok(Self { files_considered, ..plan })
    }

    pub(super) fn assigned(
        table: &DynBackend,
        resources: &Resources,
        assignment: &Assignment,
        in_scope: impl Fn(&DataFile) -> bool,
    ) -> Result<Self> {
        if table.info().schema != assignment.schema {
            return Err(Error::new(ErrorKind::Conflict, "the table's schema changed meanwhile; run it again"));
        }
        let (files, _) = matching_files(table, resources, None)?;
        let assigned = files.into_iter().filter(|file| assignment.files.contains(&file.key) && in_scope(file));
        Self::of_files(table.info(), assignment.spec.clone(), assigned, true, None)
    }

    pub(crate) fn of_files(
        table: &TableInfo,
        spec: ClusteringSpec,
        files: impl Iterator<Item = DataFile>,
        full: bool,
        allowance: Option<u64>,
    ) -> Result<Self> {
        let layout = spec.layout(table);
        let mut plan = Self { spec, layout, groups: Vec::new(), files_considered: 0, bytes_deferred: 0 };

        let mut allowance = allowance.unwrap_or(u64::MAX);
        for Group { partition, files } in by_partition(files.filter(|file| !file.reserved)) {
            let mut chosen = if full {
                files
            } else if plan.spec.keys.is_empty() {
                files.into_iter().filter(|file| plan.is_small(file) || plan.needs_rewrite(file)).collect()
            } else {
                plan.to_cluster(files, allowance.min(MAX_GROUP_BYTES))
            };
            sort_oldest_first(&mut chosen);
            plan.add_groups(&partition, chosen, full, &mut allowance);
        }
        plan.require_parquet()?;
        Ok(plan)
    }

    fn require_parquet(&self) -> Result<()> {
        for file in self.groups.iter().flat_map(|group| &group.files) {
            if let Some(format) = &file.foreign_format {
                return Err(Error::unsupported(format!(
                    "{} is an {format} file, and only Parquet can be rewritten; leave it out with WHERE, or rewrite it with another engine",
                    file.location
                )));
            }
        }
        Ok(())
    }

    fn add_groups(&mut self, partition: &Partition, files: Vec<DataFile>, full: bool, allowance: &mut u64) {
        let mut files = files.into_iter().peekable();
        while files.peek().is_some() {
            let mut group = Group { partition: partition.clone(), files: Vec::new() };
            let mut bytes = 0;
            while let Some(file) = files.next_if(|file| bytes == 0 || bytes + file.bytes <= MAX_GROUP_BYTES) {
                if bytes + file.bytes <= *allowance {
                    bytes += file.bytes;
                    group.files.push(file);
                } else {
                    self.bytes_deferred += file.bytes;
                }
            }
            let gives_fewer_files = group.expected_files(self.spec.sizing) < group.files.len() as u64;
            let is_due = |file: &DataFile| full || !self.spec.keys.is_empty() || self.needs_rewrite(file);
            if gives_fewer_files || group.files.iter().any(is_due) {
                *allowance -= bytes;
                self.groups.push(group);
            }
        }
    }

    fn is_small(&self, file: &DataFile) -> bool {
        let has_few_rows =
            file.rows.zip(self.spec.sizing.max_rows).is_none_or(|(rows, most)| (rows as f64) < SMALL * most as f64);
        (file.bytes as f64) < SMALL * self.spec.sizing.target_bytes as f64 && has_few_rows
    }

    fn needs_rewrite(&self, file: &DataFile) -> bool {
        let has_many_rows = file.rows.zip(self.spec.sizing.max_rows).is_some_and(|(rows, most)| rows > most);
        let is_oversized = file.bytes as f64 > OVERSIZED * self.spec.sizing.target_bytes as f64 && file.rows != Some(1);
        has_many_rows || is_oversized || has_many_deletes(file)
    }

    /// The files that are not yet clustered as asked, and the cubes worth merging with them.
    fn to_cluster(&self, files: Vec<DataFile>, most_bytes: u64) -> Vec<DataFile> {
        let mut chosen = Vec::new();
        let mut cubes = BTreeMap::<Cube, Vec<DataFile>>::new();
        for file in files {
            match Cube::of_file(&file.location).filter(|cube| cube.layout == self.layout && !has_many_deletes(&file)) {
                Some(cube) => cubes.entry(cube).or_default().push(file),
                None => chosen.push(file),
            }
        }
        let mut cubes: Vec<_> = cubes.into_values().collect();
        cubes.sort_by_key(|cube| bytes_of(cube));
        for cube in cubes {
            let so_far = bytes_of(&chosen);
            let bytes = bytes_of(&cube);
            if bytes as f64 > MERGE_RATIO * so_far as f64 || so_far + bytes > most_bytes {
                break;
            }
            chosen.extend(cube);
        }
        chosen
    }
}

/// One group for each partition, in the order of their first files.
fn by_partition(files: impl Iterator<Item = DataFile>) -> Vec<Group> {
    let mut partitions = Vec::<Group>::new();
    let mut places = HashMap::new();
    for file in files {
        let place = *places.entry(file.partition.clone()).or_insert(partitions.len());
        if place == partitions.len() {
            partitions.push(Group { partition: file.partition.clone(), files: Vec::new() });
        }
        partitions[place].files.push(file);
    }
    partitions
}

fn has_many_deletes(file: &DataFile) -> bool {
    file.has_deletes()
        && file.live_rows().zip(file.rows).is_none_or(|(live, all)| (live as f64) < (1.0 - MANY_DELETED) * all as f64)
}
