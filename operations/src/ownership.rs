//! Which property values are `maintain`'s own choice, and which are a user's. `maintain` changes only its own.

use skipping_core::backend::TableInfo;
use skipping_core::error::{Error, Result};
use skipping_core::properties::{
    AUTO, CHOSEN, DEFAULT_TARGET_FILE_SIZE, Properties, ZORDER_BY, ZORDER_FILE_SIZE, ZORDER_QUERIES, ZORDER_WEIGHTS,
    listed_leaves, lookup, parse_size, parse_weights,
};
use skipping_core::property_change::{PropertyChange, check_key, check_list};
use skipping_core::schema::ColumnId;

/// In [`CHOSEN`]: keys that `maintain` took over from a user's OPTIMIZE, and so must not replace.
pub(crate) const ADOPTED: &str = "adopted";

/// In [`CHOSEN`]: what a user has left to `maintain`. That is every OPTIMIZE up to a version, and a sort order on
/// some columns. They last until a user sets keys.
pub(crate) const RELEASED_VERSION: &str = "releasedVersion";
pub(crate) const RELEASED_SORT_ORDER: &str = "releasedSortOrder";

/// In [`CHOSEN`]: a file size that `maintain` stored because a user asked for it, and which is never outgrown.
pub(crate) const ASKED_FILE_SIZE: &str = "askedFileSize";

/// A table in a few large files has nothing to skip, so a size is chosen that gives about this many.
const FILES_WANTED: u64 = 64;

/// But below these sizes, on a disk and in a bucket, opening more files costs a query more than skipping saves it.
const MIN_LOCAL_FILE_SIZE: u64 = 4 << 20;
const MIN_DISTANT_FILE_SIZE: u64 = 16 << 20;

/// A chosen size holds until the table calls for one this many times as large: 16 MiB, until 128 MiB would suit.
const OUTGROWN: u64 = 8;

fn is_release(entry: &str) -> bool {
    entry == RELEASED_VERSION || entry == RELEASED_SORT_ORDER
}

/// The property that an entry of [`CHOSEN`] is about.
fn property_of(entry: &str) -> &str {
    match entry {
        ADOPTED | RELEASED_VERSION | RELEASED_SORT_ORDER => ZORDER_BY,
        ASKED_FILE_SIZE => ZORDER_FILE_SIZE,
        property => property,
    }
}

/// A size of clustered files for so many bytes. It is a power of two: 3 GiB over 64 files is 48 MiB, which gives 32 MiB.
pub(crate) fn suitable_file_size(table: &TableInfo, bytes: u64) -> u64 {
    let smallest = if table.is_local() { MIN_LOCAL_FILE_SIZE } else { MIN_DISTANT_FILE_SIZE };
    let size = (bytes / FILES_WANTED).clamp(smallest, DEFAULT_TARGET_FILE_SIZE);
    1 << size.ilog2()
}

/// The entries of [`CHOSEN`]. A property is `maintain`'s only while it still has the value that is recorded here.
fn read_chosen(properties: &Properties) -> Properties {
    lookup(properties, CHOSEN).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn store_chosen(properties: &mut Properties, chosen: Properties) {
    properties.remove(CHOSEN);
    if !chosen.is_empty() {
        properties.insert(CHOSEN.to_owned(), serde_json::json!(chosen).to_string());
    }
}

/// Records values as `maintain`'s own.
pub(crate) fn record_as_maintains<'a>(
    properties: &mut Properties,
    values: impl Iterator<Item = (&'a String, &'a String)>,
) {
    let mut chosen = read_chosen(properties);
    chosen.extend(values.map(|(key, value)| (key.clone(), value.clone())));
    chosen.retain(|key, value| is_release(key) || lookup(properties, property_of(key)) == Some(value));
    store_chosen(properties, chosen);
}

/// Makes whatever a user's change names the user's, even where its value stays. What `maintain` chose to go
/// with the old keys or the old file size goes with them.
pub(crate) fn hand_over_to_user(properties: &mut Properties, table: &TableInfo, change: &PropertyChange) {
    let is_named =
        |key: &str| change.set.keys().chain(&change.unset).any(|named| named.trim().eq_ignore_ascii_case(key));
    let ownership = Ownership::of(table);
    let before = read_chosen(properties);
    let mut chosen = before.clone();
    chosen.retain(|key, _| !is_named(property_of(key)));
    if is_named(ZORDER_BY) && lookup(properties, ZORDER_BY) == Some(AUTO) {
        chosen.insert(RELEASED_VERSION.into(), ownership.version_text());
    }
    let keys_changed = lookup(properties, ZORDER_BY) != lookup(&table.properties, ZORDER_BY);
    let size_is_named = is_named(table.format.target_size_key);
    for (key, is_obsolete) in [(ZORDER_WEIGHTS, keys_changed), (ZORDER_FILE_SIZE, size_is_named)] {
        if !is_obsolete {
            continue;
        }
        let was_recorded = chosen.remove(key).is_some();
        if was_recorded && ownership.is_set_by_maintain(key) {
            properties.remove(key);
        }
    }
    // Keys that a user names are cut evenly, unless the same change says otherwise.
    let names_keys = is_named(ZORDER_BY) && lookup(properties, ZORDER_BY) != Some(AUTO);
    if (names_keys || is_named(ZORDER_WEIGHTS)) && !is_named(ZORDER_QUERIES) {
        properties.remove(ZORDER_QUERIES);
    }
    if chosen != before {
        store_chosen(properties, chosen);
    }
}

/// A table's clustering settings, and who chose each: a user, whose choice `maintain` must keep, or `maintain`.
#[derive(Clone, Copy)]
pub(crate) struct Ownership<'a> {
    table: &'a TableInfo,
}

impl<'a> Ownership<'a> {
    pub(crate) fn of(table: &'a TableInfo) -> Self {
        Self { table }
    }

    /// Whether a property has the value that `maintain` gave it.
    pub(crate) fn is_set_by_maintain(&self, key: &str) -> bool {
        let Some(value) = lookup(&self.table.properties, property_of(key)) else { return false };
        let chosen = read_chosen(&self.table.properties);
        chosen.get(key).is_some_and(|recorded| recorded == value)
    }

    /// Whether a user has set a property.
    pub(crate) fn is_set_by_user(&self, key: &str) -> bool {
        lookup(&self.table.properties, key).is_some() && !self.is_set_by_maintain(key)
    }

    pub(crate) fn asks_for_any_keys(&self) -> bool {
        lookup(&self.table.properties, ZORDER_BY).is_some_and(|list| list.eq_ignore_ascii_case(AUTO))
    }

    /// Whether the keys are `maintain`'s own choice, which it may change.
    pub(crate) fn has_automatic_keys(&self) -> bool {
        self.is_set_by_maintain(ZORDER_BY) && !self.is_set_by_maintain(ADOPTED)
    }

    /// An entry about what is left to `maintain`, unless another engine has set the keys since.
    pub(crate) fn released_to_maintain(&self, entry: &str) -> Option<String> {
        let mut chosen = read_chosen(&self.table.properties);
        let still_applies =
            self.is_set_by_maintain(ZORDER_BY) || (self.asks_for_any_keys() && !chosen.contains_key(ZORDER_BY));
        if still_applies { chosen.remove(entry) } else { None }
    }

    pub(crate) fn version_text(&self) -> String {
        self.table.version.map(|version| version.to_string()).unwrap_or_default()
    }

    pub(crate) fn sort_order_names(&self) -> String {
        self.table.sorted_by.iter().map(|&id| self.table.schema[id].stable_name()).collect::<Vec<_>>().join(",")
    }

    /// Whether the table has a sort order that its user has not left to `maintain`.
    pub(crate) fn keeps_sort_order(&self) -> bool {
        !self.table.sorted_by.is_empty()
            && !self.asks_for_any_keys()
            && self.released_to_maintain(RELEASED_SORT_ORDER) != Some(self.sort_order_names())
    }

    /// The keys in [`ZORDER_BY`]. Some of them would be another order, so one that can no longer be a key, as after
    /// a renaming, fails them all.
    pub(crate) fn listed_keys(&self) -> Result<Vec<ColumnId>> {
        let is_followed = !self.asks_for_any_keys() && self.table.clustering.is_empty();
        let list = if is_followed { lookup(&self.table.properties, ZORDER_BY) } else { None };
        let stale = |error: Error| error.context(format!("cannot follow '{ZORDER_BY}', so set it again"));
        check_list(self.table, list.unwrap_or(""), check_key).map_err(stale)?;
        Ok(listed_leaves(&self.table.schema, list.unwrap_or("")))
    }

    /// The keys that the table asks to be clustered by. Those of `maintain` give way to what a user set since.
    pub(crate) fn keys(&self) -> Vec<ColumnId> {
        if !self.table.clustering.is_empty() {
            return self.table.clustering.clone();
        }
        let Ok(listed) = self.listed_keys() else { return Vec::new() };
        let all_have_bounds = listed.iter().all(|&key| self.table.selection.has_bounds(key));
        let gives_way = self.has_automatic_keys() && (self.keeps_sort_order() || !all_have_bounds);
        if gives_way { Vec::new() } else { listed }
    }

    /// A weight for each of [`Self::keys`].
    pub(crate) fn weights(&self) -> Vec<u32> {
        let count = self.keys().len();
        let weights = lookup(&self.table.properties, ZORDER_WEIGHTS).and_then(parse_weights);
        weights.filter(|weights| weights.len() == count).unwrap_or_else(|| vec![1; count])
    }

    pub(crate) fn file_size(&self) -> Option<u64> {
        parse_size(lookup(&self.table.properties, ZORDER_FILE_SIZE)?).ok()
    }

    /// Whether `maintain` chose the file size for a table much smaller than one that `suitable` suits.
    pub(crate) fn has_outgrown_file_size(&self, suitable: u64) -> bool {
        let is_own = self.is_set_by_maintain(ZORDER_FILE_SIZE) && !self.is_set_by_maintain(ASKED_FILE_SIZE);
        // A table of format version 1 does not say that a size was asked for, but no such size was ever chosen.
        let could_be_chosen = |size: &u64| size.is_power_of_two() && *size >= 64 << 10;
        is_own && self.file_size().filter(could_be_chosen).is_some_and(|size| suitable / OUTGROWN >= size)
    }
}
