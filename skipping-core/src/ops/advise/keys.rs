//! The keys that a table has, whose they are, and the size of file to cluster into.

use super::names;
use crate::ops::listing::bytes_of;
use crate::ops::optimize::Order;
use crate::parquet_io::{Cube, Sizing};
use crate::properties::tuning::{ADOPTED, AUTO, RELEASED_SORT_ORDER, RELEASED_VERSION, suitable_file_size};
use crate::properties::{ZORDER_BY, ZORDER_FILE_SIZE, ZORDER_WEIGHTS, lookup};
use crate::{ColumnId, DataFile, Error, Properties, Result, TableInfo};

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
        info: &TableInfo,
        by_hand: Option<Vec<ColumnId>>,
        files: &[DataFile],
        size: Option<u64>,
    ) -> Result<Option<Self>> {
        let (own, is_users) = (info.own_keys(), !info.clustering.is_empty() || info.is_users(ZORDER_BY));
        let is_set = by_hand.as_ref().is_none_or(|keys| *keys == own);
        let (keys, owner) = match by_hand {
            Some(keys) => (keys, Owner::LastOptimize),
            None if own.is_empty() => return Ok(None),
            None if is_users => (own, Owner::User),
            None => (own, if info.is_chosen(ADOPTED) { Owner::LastOptimize } else { Owner::Maintain }),
        };
        let plain = Order::of_keys(info, keys, size, None)?;
        let has_files = |order: &Order| {
            let layout = order.layout(info);
            files.iter().any(|file| Cube::of_file(&file.location).is_some_and(|cube| cube.layout == layout))
        };
        let keeps_size = has_files(&plain)
            && !if is_set { info.is_chosen(ZORDER_FILE_SIZE) } else { info.is_users(ZORDER_FILE_SIZE) };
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

/// The columns that a user's OPTIMIZE named, if they still can be keys.
pub(super) fn resolve(table: &TableInfo, names: &[String]) -> Result<Vec<ColumnId>> {
    let key = |name: &String| {
        table.schema.find_named(name).ok().filter(|&key| !table.is_partition_column(key)).ok_or_else(|| {
            Error::invalid(format!(
                "{name}, a key of the last OPTIMIZE, is renamed or cannot be one; set '{ZORDER_BY}'"
            ))
        })
    };
    names.iter().map(key).collect()
}

/// Why keys that a user chose cannot be clustered by, once the table has the statistics of `widened`.
pub(super) fn obstacle(widened: &TableInfo, held: Option<&Held>) -> Option<String> {
    let Some(held) = held else {
        return widened.listed_keys().err().filter(|_| !widened.has_automatic_keys()).map(|error| error.to_string());
    };
    let lacking: Vec<_> = held.order.keys.iter().copied().filter(|&key| !widened.selection.has_bounds(key)).collect();
    let key = &widened.schema[*lacking.first().filter(|_| widened.clustering.is_empty())?];
    Some(format!("the key {key} has no statistics; run {}", widened.statement_to_select(&lacking)))
}

/// What to record along with `keys`, so that later runs know whose they are after the history has moved on.
pub(super) fn marks(table: &TableInfo, keys: &[ColumnId], held: Option<&Held>) -> Properties {
    let marks = match held.filter(|held| held.order.keys == keys).map(|held| held.owner) {
        Some(Owner::LastOptimize) if !table.is_chosen(ADOPTED) || keys != table.own_keys() => {
            let list = lookup(&table.properties, ZORDER_BY).filter(|_| keys == table.own_keys());
            vec![(ADOPTED, list.map_or_else(|| key_list(table, keys), str::to_owned))]
        }
        None if !keys.is_empty() => {
            let sort_order = (!table.sorted_by.is_empty()).then(|| (RELEASED_SORT_ORDER, table.sort_order_names()));
            [(RELEASED_VERSION, table.version_text())].into_iter().chain(sort_order).collect()
        }
        _ => Vec::new(),
    };
    marks.into_iter().map(|(entry, value)| (entry.to_owned(), value)).collect()
}

/// The size that is asked for, or set, or else one that suits the table. An empty table suits none yet.
pub(super) fn sizing(table: &TableInfo, files: &[DataFile], asked: Option<u64>) -> Result<Sizing> {
    let suitable = suitable_file_size(bytes_of(files), bytes_of(files) / files.len().max(1) as u64);
    let own = table.own_file_size().filter(|_| !table.has_outgrown_file_size(suitable));
    let is_free = lookup(&table.properties, table.format.target_size_key).is_none() && !files.is_empty();
    Sizing::new(table, asked.or(own).or(is_free.then_some(suitable)), None)
}

fn key_list(table: &TableInfo, keys: &[ColumnId]) -> String {
    let quoted = |name: String| if name.eq_ignore_ascii_case(AUTO) { format!("`{name}`") } else { name };
    names(table, keys).into_iter().map(quoted).collect::<Vec<_>>().join(", ")
}

/// The properties under which a plain OPTIMIZE, or a large write, follows an order.
pub(super) fn properties(table: &TableInfo, order: &Order) -> Properties {
    let weights: Vec<String> = order.weights.iter().map(u32::to_string).collect();
    let has_new_keys = order.keys != table.own_keys();
    let has_new_weights = match has_new_keys {
        true => order.weights.iter().any(|&weight| weight > 1) || lookup(&table.properties, ZORDER_WEIGHTS).is_some(),
        false => order.weights != table.own_weights(),
    };
    let has_new_size = order.sizing.target_bytes != table.own_file_size().unwrap_or(table.target_file_size());
    let all = [
        (has_new_keys, ZORDER_BY, key_list(table, &order.keys)),
        (has_new_weights, ZORDER_WEIGHTS, weights.join(", ")),
        (has_new_size, ZORDER_FILE_SIZE, order.sizing.target_bytes.to_string()),
    ];
    all.into_iter().filter(|(is_new, ..)| *is_new).map(|(_, key, value)| (key.to_owned(), value)).collect()
}
