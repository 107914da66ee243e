//! The keys that a table has, whose they are, and the size of file to cluster into.

use super::names;
use crate::backend::Backend;
use crate::ops::listing::bytes_of;
use crate::ops::optimize::Order;
use crate::parquet_io::{Cube, Sizing};
use crate::properties::tuning::ADOPTED;
use crate::properties::{DEFAULT_TARGET_FILE_SIZE, ZORDER_BY, ZORDER_FILE_SIZE, ZORDER_WEIGHTS, lookup};
use crate::workers::Workers;
use crate::{ColumnId, DataFile, Properties, Result, TableInfo};

/// A table in a few large files has nothing to skip, so a size is chosen that gives about this many.
const FILES_WANTED: u64 = 64;

/// But no file gets smaller than this, unless the table's are already.
const MIN_FILE_SIZE: u64 = 16 << 20;

/// A chosen size holds until the table calls for one this many times as large.
const OUTGROWN: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Maintain,
    /// A user set them in the table.
    User,
    /// A user named them in an OPTIMIZE.
    LastOptimize,
}

/// The keys that a table has now.
pub(super) struct Held {
    pub(super) order: Order,
    pub(super) owner: Owner,
    /// Whether new rows are to follow them, whatever the gain.
    pub(super) is_binding: bool,
}

impl Held {
    pub(super) fn find(
        table: &dyn Backend,
        workers: &Workers,
        files: &[DataFile],
        size: Option<u64>,
    ) -> Result<Option<Self>> {
        let (info, own) = (table.info(), table.info().own_keys());
        let is_users = !info.clustering.is_empty() || info.is_users(ZORDER_BY);
        let by_hand = if is_users { None } else { last_keys_by_hand(table, workers)? };
        let (keys, owner) = match by_hand {
            Some(keys) => (keys, Owner::LastOptimize),
            None if own.is_empty() => return Ok(None),
            None if is_users => (own, Owner::User),
            None => (own, if info.is_chosen(ADOPTED) { Owner::LastOptimize } else { Owner::Maintain }),
        };
        let is_set = keys == info.own_keys();
        let plain = Order::of_keys(info, keys, size, None)?;
        let has_files = |order: &Order| {
            let layout = order.layout(info);
            files.iter().any(|file| Cube::of_file(&file.location).is_some_and(|cube| cube.layout == layout))
        };
        let keeps_size = has_files(&plain) && !(is_set && info.is_chosen(ZORDER_FILE_SIZE));
        let order = if keeps_size { plain } else { Order { sizing: sizing(info, files, size)?, ..plain } };
        Ok(Some(Self { is_binding: is_set || has_files(&order), order, owner }))
    }

    pub(super) fn reason(&self) -> &'static str {
        match self.owner {
            Owner::Maintain => "no other keys would gain enough over the table's present ones",
            Owner::User => "they are the table's own keys",
            Owner::LastOptimize => "they are the keys of a user's OPTIMIZE",
        }
    }
}

/// The keys of the last clustering, unless that was routine upkeep.
fn last_keys_by_hand(table: &dyn Backend, workers: &Workers) -> Result<Option<Vec<ColumnId>>> {
    let (info, history) = (table.info(), workers.wait(table.history())?);
    let last = history.iter().find(|entry| !entry.zorder_by.is_empty()).filter(|entry| !entry.automatic);
    let can_be_key = |&key: &ColumnId| info.selection.has_bounds(key) && !info.is_partition_column(key);
    Ok(last.and_then(|last| {
        last.zorder_by.iter().map(|name| info.schema.find_named(name).ok().filter(can_be_key)).collect()
    }))
}

/// The size that is asked for, or set, or else one that suits the table.
pub(super) fn sizing(table: &TableInfo, files: &[DataFile], asked: Option<u64>) -> Result<Sizing> {
    let mean = bytes_of(files) / files.len().max(1) as u64;
    let suitable = (bytes_of(files) / FILES_WANTED).clamp(mean.min(MIN_FILE_SIZE), DEFAULT_TARGET_FILE_SIZE);
    let suitable = 1 << suitable.max(1 << 16).ilog2();
    let own = table.own_file_size().filter(|&size| table.is_users(ZORDER_FILE_SIZE) || suitable < OUTGROWN * size);
    let has_target = lookup(&table.properties, table.format.target_size_key).is_some();
    Sizing::new(table, asked.or(own).or((!has_target).then_some(suitable)), None)
}

/// The properties under which a plain OPTIMIZE, or a large write, follows an order.
pub(super) fn properties(table: &TableInfo, order: &Order) -> Properties {
    let weights: Vec<String> = order.weights.iter().map(u32::to_string).collect();
    let keys: Vec<String> = names(table, &order.keys)
        .into_iter()
        .map(|name| if name.eq_ignore_ascii_case("auto") { format!("`{name}`") } else { name })
        .collect();
    let has_new_keys = order.keys != table.own_keys();
    let has_new_weights = match has_new_keys {
        true => order.weights.iter().any(|&weight| weight > 1) || lookup(&table.properties, ZORDER_WEIGHTS).is_some(),
        false => order.weights != table.own_weights(),
    };
    let has_new_size = order.sizing.target_bytes != table.own_file_size().unwrap_or(table.target_file_size());
    let all = [
        (has_new_keys, ZORDER_BY, keys.join(", ")),
        (has_new_weights, ZORDER_WEIGHTS, weights.join(", ")),
        (has_new_size, ZORDER_FILE_SIZE, order.sizing.target_bytes.to_string()),
    ];
    all.into_iter().filter(|(is_new, ..)| *is_new).map(|(_, key, value)| (key.to_owned(), value)).collect()
}
