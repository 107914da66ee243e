//! The properties of predictive optimization, and the record of which values are `maintain`'s own.

use super::{Properties, PropertyChange, flag, listed_leaves, lookup, parse_size};
use crate::{ColumnId, TableInfo};

/// Whether reads record their use, and large writes are clustered.
pub const PREDICTIVE_OPTIMIZATION: &str = "lakeskip.predictiveOptimization";

/// The keys that `maintain`, large writes and a plain OPTIMIZE cluster by; or `auto`, to let `maintain` choose.
pub const ZORDER_BY: &str = "lakeskip.zorderBy";

/// For each of those keys, how many times as finely it is cut as one of weight 1.
pub const ZORDER_WEIGHTS: &str = "lakeskip.zorderWeights";

/// The size of the files that are clustered by those keys.
pub const ZORDER_FILE_SIZE: &str = "lakeskip.zorderFileSize";

pub(crate) const AUTO: &str = "auto";
pub(crate) const MAX_WEIGHT: u32 = 64;

/// A JSON object of the properties that `maintain` set. One that has another value by now is a user's.
pub(super) const CHOSEN: &str = "lakeskip.chosen";

/// In [`CHOSEN`]: keys that `maintain` took over from a user's OPTIMIZE, and so must not replace.
pub(crate) const ADOPTED: &str = "adopted";

/// The property that an entry of [`CHOSEN`] is about.
fn property_of(entry: &str) -> &str {
    if entry == ADOPTED { ZORDER_BY } else { entry }
}

fn chosen(properties: &Properties) -> Properties {
    lookup(properties, CHOSEN).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn store_chosen(properties: &mut Properties, chosen: Properties) {
    properties.remove(CHOSEN);
    properties.extend((!chosen.is_empty()).then(|| (CHOSEN.to_owned(), serde_json::json!(chosen).to_string())));
}

/// Records values as `maintain`'s own.
pub(crate) fn claim(properties: &mut Properties, own: Properties) {
    let mut chosen = chosen(properties);
    chosen.extend(own);
    chosen.retain(|key, value| lookup(properties, property_of(key)) == Some(value));
    store_chosen(properties, chosen);
}

/// Makes whatever a user's change names the user's, even where its value stays. What `maintain` chose to go
/// with the old keys or the old file size goes with them.
pub(crate) fn cede(properties: &mut Properties, table: &TableInfo, change: &PropertyChange) {
    let is_named = |key: &str| change.set.keys().chain(&change.unset).any(|own| own.trim().eq_ignore_ascii_case(key));
    let mut chosen = chosen(properties);
    let count = chosen.len();
    chosen.retain(|key, _| !is_named(property_of(key)));
    let keys_changed = lookup(properties, ZORDER_BY) != lookup(&table.properties, ZORDER_BY);
    for (key, is_void) in [(ZORDER_WEIGHTS, keys_changed), (ZORDER_FILE_SIZE, is_named(table.format.target_size_key))] {
        if is_void && chosen.remove(key).is_some() && table.is_chosen(key) {
            properties.remove(key);
        }
    }
    if chosen.len() < count {
        store_chosen(properties, chosen);
    }
}

impl TableInfo {
    /// Whether predictive optimization is enabled.
    pub fn is_predictive(&self) -> bool {
        flag(&self.properties, PREDICTIVE_OPTIMIZATION) == Some(true)
    }

    /// Whether a property has the value that `maintain` gave it.
    pub(crate) fn is_chosen(&self, key: &str) -> bool {
        let value = lookup(&self.properties, property_of(key));
        value.is_some_and(|value| chosen(&self.properties).get(key).is_some_and(|own| own == value))
    }

    /// Whether a user has set a property.
    pub(crate) fn is_users(&self, key: &str) -> bool {
        lookup(&self.properties, key).is_some() && !self.is_chosen(key)
    }

    pub(crate) fn asks_for_any_keys(&self) -> bool {
        lookup(&self.properties, ZORDER_BY).is_some_and(|list| list.eq_ignore_ascii_case(AUTO))
    }

    /// The keys that the table asks to be clustered by, as far as they still can be keys.
    pub(crate) fn own_keys(&self) -> Vec<ColumnId> {
        let list = lookup(&self.properties, ZORDER_BY).filter(|_| !self.asks_for_any_keys());
        let mut listed = listed_leaves(&self.schema, list.unwrap_or(""));
        listed.retain(|&key| self.schema[key].field.ty.is_orderable() && !self.is_partition_column(key));
        if self.clustering.is_empty() { listed } else { self.clustering.clone() }
    }

    /// A weight for each of [`Self::own_keys`].
    pub(crate) fn own_weights(&self) -> Vec<u32> {
        let (count, weights) =
            (self.own_keys().len(), lookup(&self.properties, ZORDER_WEIGHTS).and_then(parse_weights));
        weights.filter(|weights| weights.len() == count).unwrap_or_else(|| vec![1; count])
    }

    pub(crate) fn own_file_size(&self) -> Option<u64> {
        parse_size(lookup(&self.properties, ZORDER_FILE_SIZE)?).ok()
    }
}

pub(super) fn parse_weights(list: &str) -> Option<Vec<u32>> {
    list.split(',').map(|text| text.trim().parse().ok().filter(|weight| (1..=MAX_WEIGHT).contains(weight))).collect()
}
