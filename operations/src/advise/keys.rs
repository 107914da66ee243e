//! The keys that a table has, whose they are, and the size of file to cluster into.

use skipping_core::backend::{DataFile, TableInfo};
use skipping_core::error::{Error, Result};
use skipping_core::properties::{
    AUTO, Properties, ZORDER_BY, ZORDER_FILE_SIZE, ZORDER_QUERIES, ZORDER_WEIGHTS, lookup,
};
use skipping_core::property_change::statement_to_select;
use skipping_core::schema::ColumnId;
use table_io::write::{Cube, Sizing};

use super::names;
use crate::listing::bytes_of;
use crate::ownership::{ADOPTED, Ownership, RELEASED_SORT_ORDER, RELEASED_VERSION, suitable_file_size};
use crate::rewrite::{ClusteringSpec, fingerprint};

/// Who chose a table's keys.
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
        manual_keys: Option<Vec<ColumnId>>,
        files: &[DataFile],
        asked_size: Option<u64>,
    ) -> Result<Option<Self>> {
        let ownership = Ownership::of(info);
        let table_keys = ownership.keys();
        let are_set_by_user = !info.clustering.is_empty() || ownership.is_set_by_user(ZORDER_BY);
        let are_table_keys = manual_keys.as_ref().is_none_or(|keys| *keys == table_keys);
        let (keys, owner) = match manual_keys {
            Some(keys) => (keys, Owner::LastOptimize),
            None if table_keys.is_empty() => return Ok(None),
            None if are_set_by_user => (table_keys, Owner::User),
            None if ownership.is_set_by_maintain(ADOPTED) => (table_keys, Owner::LastOptimize),
            None => (table_keys, Owner::Maintain),
        };
        let plain = ClusteringSpec::of_keys(info, keys, asked_size, None)?;
        let plain = if owner == Owner::LastOptimize { plain } else { plain.with_table_queries(info)? };
        let has_files = |spec: &ClusteringSpec| {
            let layout = spec.layout(info);
            files.iter().any(|file| Cube::of_file(&file.location).is_some_and(|cube| cube.layout == layout))
        };
        let is_size_open = if are_table_keys {
            ownership.is_set_by_maintain(ZORDER_FILE_SIZE)
        } else {
            ownership.is_set_by_user(ZORDER_FILE_SIZE)
        };
        let keeps_size = has_files(&plain) && !is_size_open;
        let spec =
            if keeps_size { plain } else { ClusteringSpec { sizing: sizing(info, files, asked_size)?, ..plain } };
        let is_binding = are_table_keys || has_files(&spec);
        Ok(Some(Self { spec, owner, is_binding }))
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
        let column = table.schema.find_named(name).ok().filter(|&key| !table.is_partition_column(key));
        column.ok_or_else(|| {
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
    let ownership = Ownership::of(table);
    let unchanged_keys = current_keys.filter(|current| current.spec.keys == keys);
    let mut marks = Properties::new();
    match unchanged_keys {
        Some(current) if current.owner == Owner::LastOptimize => {
            let are_table_keys = keys == ownership.keys();
            let is_marked_already = are_table_keys && ownership.is_set_by_maintain(ADOPTED);
            if !is_marked_already {
                let stored_list = if are_table_keys { lookup(&table.properties, ZORDER_BY) } else { None };
                let list = stored_list.map_or_else(|| key_list(table, keys), str::to_owned);
                marks.insert(ADOPTED.to_owned(), list);
            }
        }
        None if !keys.is_empty() => {
            marks.insert(RELEASED_VERSION.to_owned(), ownership.version_text());
            if !table.sorted_by.is_empty() {
                marks.insert(RELEASED_SORT_ORDER.to_owned(), ownership.sort_order_names());
            }
        }
        _ => {}
    }
    marks
}

/// The size that is asked for, or set, or else one that suits the table. An empty table suits none yet.
pub(super) fn sizing(table: &TableInfo, files: &[DataFile], asked: Option<u64>) -> Result<Sizing> {
    let suitable = suitable_file_size(table, bytes_of(files));
    let ownership = Ownership::of(table);
    let stored = if ownership.has_outgrown_file_size(suitable) { None } else { ownership.file_size() };
    let may_choose = lookup(&table.properties, table.format.target_size_key).is_none() && !files.is_empty();
    let chosen = if may_choose { Some(suitable) } else { None };
    Sizing::new(table, asked.or(stored).or(chosen), None)
}

fn key_list(table: &TableInfo, keys: &[ColumnId]) -> String {
    let quoted = |name: String| if name.eq_ignore_ascii_case(AUTO) { format!("`{name}`") } else { name };
    names(table, keys).into_iter().map(quoted).collect::<Vec<_>>().join(", ")
}

/// The properties under which a plain OPTIMIZE, or a large write, follows an order.
pub(super) fn properties(table: &TableInfo, spec: &ClusteringSpec) -> Properties {
    let ownership = Ownership::of(table);
    let mut properties = Properties::new();
    let has_new_keys = spec.keys != ownership.keys();
    if has_new_keys {
        properties.insert(ZORDER_BY.to_owned(), key_list(table, &spec.keys));
    }
    let has_new_weights = if has_new_keys {
        spec.weights.iter().any(|&weight| weight > 1) || lookup(&table.properties, ZORDER_WEIGHTS).is_some()
    } else {
        spec.weights != ownership.weights()
    };
    if has_new_weights {
        let weights: Vec<String> = spec.weights.iter().map(u32::to_string).collect();
        properties.insert(ZORDER_WEIGHTS.to_owned(), weights.join(", "));
    }
    let queries = lookup(&table.properties, ZORDER_QUERIES);
    let has_new_queries = match &spec.fitted {
        Some(fitted) => has_new_keys || has_new_weights || queries.map(fingerprint) != Some(fitted.identity),
        None => queries.is_some_and(|text| !text.is_empty()),
    };
    if has_new_queries {
        let text = spec.fitted.as_ref().map(|fitted| fitted.text.clone());
        properties.insert(ZORDER_QUERIES.to_owned(), text.unwrap_or_default());
    }
    let current_size = ownership.file_size().unwrap_or(table.target_file_size());
    if spec.sizing.target_bytes != current_size {
        properties.insert(ZORDER_FILE_SIZE.to_owned(), spec.sizing.target_bytes.to_string());
    }
    properties
}
