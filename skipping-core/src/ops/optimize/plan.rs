//! Which files to rewrite, in which groups. Planning reads metadata only.

use std::collections::{BTreeMap, HashMap};

use super::OptimizeOptions;
use crate::backend::{Backend, Partition};
use crate::ops::listing::{bind, matching_files, sort_oldest_first, total_rows};
use crate::parquet_io::{Cube, Sizing};
use crate::workers::Workers;
use crate::{ColumnId, DataFile, Error, Result, TableInfo};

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
/// Merging only like sizes keeps both the number of cubes and each row's rewrites logarithmic.
const MERGE_RATIO: f64 = 1.5;

pub(super) struct Plan {
    pub(super) keys: Vec<ColumnId>,
    pub(super) sizing: Sizing,
    /// Identifies the keys and sizing in [`Cube::layout`].
    pub(super) layout: u32,
    pub(super) groups: Vec<Group>,
    pub(super) files_considered: u64,
    pub(super) bytes_deferred: u64,
}

/// Files of one partition that are rewritten together, oldest first.
pub(super) struct Group {
    pub(super) partition: Partition,
    pub(super) files: Vec<DataFile>,
}

impl Group {
    pub(super) fn bytes(&self) -> u64 {
        bytes_of(&self.files)
    }

    pub(super) fn expected_files(&self, sizing: Sizing) -> u64 {
        let by_rows = total_rows(&self.files).zip(sizing.max_rows).map_or(1, |(rows, most)| rows.div_ceil(most));
        self.bytes().div_ceil(sizing.target_bytes).max(by_rows)
    }
}

fn bytes_of(files: &[DataFile]) -> u64 {
    files.iter().map(|file| file.bytes).sum()
}

impl Plan {
    pub(super) fn new(
        table: &dyn Backend,
        workers: &Workers,
        options: &OptimizeOptions,
        allowance: Option<u64>,
        in_scope: impl Fn(&DataFile) -> bool,
    ) -> Result<Self> {
        let info = table.info();
        let (keys, sizing) =
            (keys(info, &options.zorder_by)?, Sizing::new(info, options.target_file_size, options.max_rows_per_file)?);
        let filter = bind(info, options.filter.as_deref())?;
        if let Some(unknown) = filter.iter().flat_map(|filter| filter.unknown_parts()).next() {
            return Err(Error::invalid(format!(
                "cannot choose files by {unknown}, so every file would be rewritten; leave it out"
            )));
        }
        let (files, _) = matching_files(table, workers, filter.as_ref())?;
        let layout = layout_hash(info, &keys, sizing);
        let mut plan =
            Self { keys, sizing, layout, groups: Vec::new(), files_considered: files.len() as u64, bytes_deferred: 0 };

        let (mut partitions, mut places) = (Vec::<Group>::new(), HashMap::new());
        for file in files.into_iter().filter(|file| !file.reserved && in_scope(file)) {
            let place = *places.entry(file.partition.clone()).or_insert(partitions.len());
            if place == partitions.len() {
                partitions.push(Group { partition: file.partition.clone(), files: Vec::new() });
            }
            partitions[place].files.push(file);
        }
        let mut allowance = allowance.unwrap_or(u64::MAX);
        for Group { partition, files } in partitions {
            let mut chosen = match plan.keys.is_empty() {
                _ if options.full => files,
                true => files.into_iter().filter(|file| plan.is_small(file) || plan.needs_rewrite(file)).collect(),
                false => plan.to_cluster(files, allowance.min(MAX_GROUP_BYTES)),
            };
            sort_oldest_first(&mut chosen);
            plan.add_groups(&partition, chosen, options.full, &mut allowance);
        }
        match plan
            .groups
            .iter()
            .flat_map(|group| &group.files)
            .find_map(|file| Some((file, file.foreign_format.as_ref()?)))
        {
            Some((file, format)) => Err(Error::unsupported(format!(
                "{} is an {format} file, and only Parquet can be rewritten; leave it out with WHERE, or rewrite it with another engine",
                file.location
            ))),
            None => Ok(plan),
        }
    }

    fn add_groups(&mut self, partition: &Partition, files: Vec<DataFile>, full: bool, allowance: &mut u64) {
        let mut files = files.into_iter().peekable();
        while files.peek().is_some() {
            let (mut group, mut bytes) = (Group { partition: partition.clone(), files: Vec::new() }, 0);
            while let Some(file) = files.next_if(|file| bytes == 0 || bytes + file.bytes <= MAX_GROUP_BYTES) {
                if bytes + file.bytes <= *allowance {
                    bytes += file.bytes;
                    group.files.push(file);
                } else {
                    self.bytes_deferred += file.bytes;
                }
            }
            let gives_fewer_files = group.expected_files(self.sizing) < group.files.len() as u64;
            if gives_fewer_files
                || group.files.iter().any(|file| full || !self.keys.is_empty() || self.needs_rewrite(file))
            {
                *allowance -= bytes;
                self.groups.push(group);
            }
        }
    }

    fn is_small(&self, file: &DataFile) -> bool {
        let has_few_rows =
            file.rows.zip(self.sizing.max_rows).is_none_or(|(rows, most)| (rows as f64) < SMALL * most as f64);
        (file.bytes as f64) < SMALL * self.sizing.target_bytes as f64 && has_few_rows
    }

    fn needs_rewrite(&self, file: &DataFile) -> bool {
        let has_many_rows = file.rows.zip(self.sizing.max_rows).is_some_and(|(rows, most)| rows > most);
        let is_oversized = file.bytes as f64 > OVERSIZED * self.sizing.target_bytes as f64 && file.rows != Some(1);
        has_many_rows || is_oversized || has_many_deletes(file)
    }

    /// The files that are not yet clustered as asked, and the cubes worth merging with them.
    fn to_cluster(&self, files: Vec<DataFile>, most_bytes: u64) -> Vec<DataFile> {
        let (mut chosen, mut cubes) = (Vec::new(), BTreeMap::<Cube, Vec<DataFile>>::new());
        for file in files {
            match Cube::of_file(&file.location).filter(|cube| cube.layout == self.layout && !has_many_deletes(&file)) {
                Some(cube) => cubes.entry(cube).or_default().push(file),
                None => chosen.push(file),
            }
        }
        let mut cubes: Vec<_> = cubes.into_values().collect();
        cubes.sort_by_key(|cube| bytes_of(cube));
        for cube in cubes {
            let (so_far, bytes) = (bytes_of(&chosen), bytes_of(&cube));
            if bytes as f64 > MERGE_RATIO * so_far as f64 || so_far + bytes > most_bytes {
                break;
            }
            chosen.extend(cube);
        }
        chosen
    }
}

fn has_many_deletes(file: &DataFile) -> bool {
    file.has_deletes()
        && file.live_rows().zip(file.rows).is_none_or(|(live, all)| (live as f64) < (1.0 - MANY_DELETED) * all as f64)
}

fn keys(table: &TableInfo, names: &[String]) -> Result<Vec<ColumnId>> {
    let keys = names.iter().map(|name| table.schema.find_named(name)).collect::<Result<Vec<_>>>()?;
    if !table.clustering.is_empty() {
        let own: Vec<_> = table.clustering.iter().map(|&key| table.schema[key].to_string()).collect();
        return (keys.is_empty() || keys == table.clustering).then(|| table.clustering.clone()).ok_or_else(|| {
            Error::invalid(format!(
                "the table is clustered by {}, so it takes no ZORDER BY; run OPTIMIZE {}",
                own.join(", "),
                table.sql_name
            ))
        });
    }
    for (place, &key) in keys.iter().enumerate() {
        let column = &table.schema[key];
        let refusal = if !column.field.ty.is_orderable() {
            format!(
                "values of the type {} have no order; choose a column, or a struct's member, that does",
                column.field.ty
            )
        } else if keys[..place].contains(&key) {
            "it is named twice; name it once".into()
        } else if table.is_partition_column(key) {
            let others: Vec<_> = keys
                .iter()
                .filter(|&&key| !table.is_partition_column(key))
                .map(|&key| table.schema[key].to_string())
                .collect();
            let clause = if others.is_empty() { String::new() } else { format!(" ZORDER BY ({})", others.join(", ")) };
            format!(
                "it is a partition column, so each file has one value already; run OPTIMIZE {}{clause}",
                table.sql_name
            )
        } else {
            continue;
        };
        return Err(Error::invalid(format!("cannot ZORDER BY {column}: {refusal}")));
    }
    let unselected: Vec<_> = keys
        .iter()
        .copied()
        .filter(|&key| !matches!(table.selection.detail(key), Some(crate::Detail::Bounds { .. })))
        .collect();
    match unselected.first() {
        Some(&key) => Err(Error::invalid(format!(
            "cannot ZORDER BY {}: no statistics are collected for it, so no file could be skipped; first run {}",
            table.schema[key],
            table.statement_to_select(&unselected)
        ))),
        None => Ok(keys),
    }
}

/// Stored in file names, so it must never change: 32-bit FNV-1a of the sizing and the keys' stable names.
fn layout_hash(table: &TableInfo, keys: &[ColumnId], sizing: Sizing) -> u32 {
    let name = |&key: &ColumnId| {
        table.schema[key].field.id.map_or_else(|| table.schema[key].physical_path.join("."), |id| id.to_string())
    };
    let text = format!(
        "{} {} {}",
        sizing.target_bytes,
        sizing.max_rows.unwrap_or(0),
        keys.iter().map(name).collect::<Vec<_>>().join(",")
    );
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
