//! The keys that a table has, whose they are, and the size of file to cluster into.

use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::error::{Error, Result};
use skipping_core::properties::{AUTO, Properties, ZORDER_BY, ZORDER_FILE_SIZE, ZORDER_WEIGHTS, lookup};
use skipping_core::property_change::statement_to_select;
use skipping_core::schema::ColumnId;
use table_io::write::{Cube, Sizing};

use super::names;
use crate::listing::bytes_of;
use crate::ownership::{ADOPTED, Ownership, RELEASED_SORT_ORDER, RELEASED_VERSION, suitable_file_size};
use crate::rewrite::ClusteringSpec;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Maintain,
    /// A user set them in the table.
    User,
    /// A user named them in an OPTIMIZE.
    LastOptimize,
}

/// The keys that a table has now.
pub(super) struct CurrentKeys {
    pub(super) spec: ClusteringSpec,
    pub(super) owner: Owner,
    /// Whether new rows are to follow them, whatever the gain.
    pub(super) is_binding: bool,
}

impl CurrentKeys {
    pub(super) fn find(
        info: &TableInfo,
        by_hand: Option<Vec<ColumnId>>,
        files: &[DataFile],
        size: Option<u64>,
    ) -> Result<Option<Self>> {
        let own = Ownership::of(info).keys();
        let is_users = !info.clustering.is_empty() || Ownership::of(info).is_set_by_user(ZORDER_BY);
        let is_set = by_hand.as_ref().is_none_or(|keys| *keys == own);
        let (keys, owner) = match by_hand {
            Some(keys) => (keys, Owner::LastOptimize),
            None if own.is_empty() => return Ok(None),
            None if is_users => (own, Owner::User),
            None => (
                own,
                if Ownership::of(info).is_set_by_maintain(ADOPTED) { Owner::LastOptimize } else { Owner::Maintain },
            ),
        };
        let plain = ClusteringSpec::of_keys(info, keys, size, None)?;
        let has_files = |spec: &ClusteringSpec| {
            let layout = spec.layout(info);
            files.iter().any(|file| Cube::of_file(&file.location).is_some_and(|cube| cube.layout == layout))
        };
        let keeps_size = has_files(&plain)
            && !if is_set {
                Ownership::of(info).is_set_by_maintain(ZORDER_FILE_SIZE)
            } else {
                Ownership::of(info).is_set_by_user(ZORDER_FILE_SIZE)
            };
        let spec = if keeps_size { plain } else { ClusteringSpec { sizing: sizing(info, files, size)?, ..plain } };
        Ok(Some(Self { is_binding: is_set || has_files(&spec), spec, owner }))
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
pub(super) fn obstacle(widened: &TableInfo, current_keys: Option<&CurrentKeys>) -> Option<String> {
    let Some(current_keys) = current_keys else {
        let ownership = Ownership::of(widened);
        if ownership.has_automatic_keys() {
            return None;
        }
        return ownership.listed_keys().err().map(|error| error.to_string());
    };
    let lacking: Vec<_> =
        current_keys.spec.keys.iter().copied().filter(|&key| !widened.selection.has_bounds(key)).collect();
    if !widened.clustering.is_empty() {
        return None;
    }
    let key = &widened.schema[*lacking.first()?];
    Some(format!("the key {key} has no statistics; run {}", statement_to_select(widened, &lacking)))
}

/// What to record along with `keys`, so that later runs know whose they are after the history has moved on.
pub(super) fn marks(table: &TableInfo, keys: &[ColumnId], current_keys: Option<&CurrentKeys>) -> Properties {
    let marks = match current_keys
        .filter(|current_keys| current_keys.spec.keys == keys)
        .map(|current_keys| current_keys.owner)
    {
        Some(Owner::LastOptimize)
            if !Ownership::of(table).is_set_by_maintain(ADOPTED) || keys != Ownership::of(table).keys() =>
        {
            let list = if keys == Ownership::of(table).keys() { lookup(&table.properties, ZORDER_BY) } else { None };
            vec![(ADOPTED, list.map_or_else(|| key_list(table, keys), str::to_owned))]
        }
        None if !keys.is_empty() => {
            let sort_order =
                (!table.sorted_by.is_empty()).then(|| (RELEASED_SORT_ORDER, Ownership::of(table).sort_order_names()));
            [(RELEASED_VERSION, Ownership::of(table).version_text())].into_iter().chain(sort_order).collect()
        }
        _ => Vec::new(),
    };
    marks.into_iter().map(|(entry, value)| (entry.to_owned(), value)).collect()
}

/// The size that is asked for, or set, or else one that suits the table. An empty table suits none yet.
pub(super) fn sizing(table: &TableInfo, files: &[DataFile], asked: Option<u64>) -> Result<Sizing> {
    let suitable = suitable_file_size(bytes_of(files), bytes_of(files) / files.len().max(1) as u64);
    let ownership = Ownership::of(table);
    let own = if ownership.has_outgrown_file_size(suitable) { None } else { ownership.file_size() };
    let is_free = lookup(&table.properties, table.format.target_size_key).is_none() && !files.is_empty();
    Sizing::new(table, asked.or(own).or(is_free.then_some(suitable)), None)
}

fn key_list(table: &TableInfo, keys: &[ColumnId]) -> String {
    let quoted = |name: String| if name.eq_ignore_ascii_case(AUTO) { format!("`{name}`") } else { name };
    names(table, keys).into_iter().map(quoted).collect::<Vec<_>>().join(", ")
}

/// The properties under which a plain OPTIMIZE, or a large write, follows an order.
pub(super) fn properties(table: &TableInfo, spec: &ClusteringSpec) -> Properties {
    let weights: Vec<String> = spec.weights.iter().map(u32::to_string).collect();
    let has_new_keys = spec.keys != Ownership::of(table).keys();
    let has_new_weights = match has_new_keys {
        true => spec.weights.iter().any(|&weight| weight > 1) || lookup(&table.properties, ZORDER_WEIGHTS).is_some(),
        false => spec.weights != Ownership::of(table).weights(),
    };
    let has_new_size = spec.sizing.target_bytes != Ownership::of(table).file_size().unwrap_or(table.target_file_size());
    let all = [
        (has_new_keys, ZORDER_BY, key_list(table, &spec.keys)),
        (has_new_weights, ZORDER_WEIGHTS, weights.join(", ")),
        (has_new_size, ZORDER_FILE_SIZE, spec.sizing.target_bytes.to_string()),
    ];
    all.into_iter().filter(|(is_new, ..)| *is_new).map(|(_, key, value)| (key.to_owned(), value)).collect()
}
