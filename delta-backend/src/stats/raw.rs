//! Picks the texts of some columns out of a statistics document, in one pass and without building it.
//! Numbers stay text, since a double cannot hold every long or decimal.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The JSON texts of one column's statistics.
#[derive(Clone, Copy, Default)]
pub(super) struct RawColumn<'a> {
    pub(super) min: Option<&'a str>,
    pub(super) max: Option<&'a str>,
    pub(super) null_count: Option<&'a str>,
    pub(super) nan_count: Option<&'a str>,
}

#[derive(Default)]
pub(super) struct RawStats<'a> {
    pub(super) rows: Option<u64>,
    pub(super) is_wide: bool,
    /// In the order of the picker's paths.
    pub(super) columns: Vec<RawColumn<'a>>,
}

/// The wanted columns, as a tree of their physical names.
#[derive(Default)]
pub(super) struct Picker {
    slot: Option<usize>,
    members: BTreeMap<String, Picker>,
    slots: usize,
}

impl Picker {
    pub(super) fn new<'a>(paths: impl Iterator<Item = &'a [String]>) -> Self {
        let mut root = Self::default();
        for (slot, path) in paths.enumerate() {
            root.slots += 1;
            path.iter().fold(&mut root, |node, name| node.members.entry(name.clone()).or_default()).slot = Some(slot);
        }
        root
    }

    /// Most names are not wanted. Among a few, their lengths nearly always tell so without a look at their bytes.
    fn member(&self, name: &str) -> Option<&Self> {
        if self.members.len() > 8 {
            return self.members.get(name);
        }
        self.members.iter().find(|(own, _)| *own == name).map(|(_, member)| member)
    }

    /// A document that is absent or malformed says nothing.
    pub(super) fn pick<'a>(&self, json: Option<&'a str>) -> RawStats<'a> {
        let nothing = || RawStats { columns: vec![RawColumn::default(); self.slots], ..RawStats::default() };
        let parsed = json
            .and_then(|json| serde_json::Deserializer::from_str(json).deserialize_map(Document(self, nothing())).ok());
        parsed.unwrap_or_else(nothing)
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Document<'p, 'a>(&'p Picker, RawStats<'a>);

impl<'a> Visitor<'a> for Document<'_, 'a> {
    type Value = RawStats<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a statistics object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let Self(picker, mut stats) = self;
        while let Some(Key(key)) = map.next_key()? {
            let store: Store = match &*key {
                "minValues" => |column, text| column.min = Some(text),
                "maxValues" => |column, text| column.max = Some(text),
                "nullCount" => |column, text| column.null_count = Some(text),
                "nanCount" => |column, text| column.nan_count = Some(text),
                other => {
                    let text = map.next_value::<&RawValue>()?.get();
                    stats.rows = if other == "numRecords" { text.parse().ok() } else { stats.rows };
                    stats.is_wide |= other == "tightBounds" && text == "false";
                    continue;
                }
            };
            map.next_value_seed(Section { picker, store, columns: &mut stats.columns })?;
        }
        Ok(stats)
    }
}

type Store = for<'a> fn(&mut RawColumn<'a>, &'a str);

/// One kind of statistic for the members of a struct, or for the top-level columns.
struct Section<'p, 'a> {
    picker: &'p Picker,
    store: Store,
    columns: &'p mut [RawColumn<'a>],
}

impl<'a> DeserializeSeed<'a> for Section<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Section<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or null")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    /// Some writers give a struct one null count of its own, which says nothing about its members.
    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(Key(key)) = map.next_key()? {
            match self.picker.member(&key) {
                Some(Picker { slot: Some(slot), .. }) => match map.next_value::<&RawValue>()?.get() {
                    "null" => {}
                    text => (self.store)(&mut self.columns[*slot], text),
                },
                Some(picker) => map.next_value_seed(Section { picker, store: self.store, columns: self.columns })?,
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}
