//! Iceberg's own `write.metadata.metrics.*` properties: obeying them, and mirroring a statistics list
//! into them so that Spark collects the same columns.

use std::collections::{BTreeMap, BTreeSet};

use skipping_core::error::{Error, Result};
use skipping_core::properties::{
    Choice, DEFAULT_INDEXED_COLUMNS, NativeRules, Properties, Reason, Selection, lookup, read,
};
use skipping_core::schema::{Field, Schema, Type};
use skipping_core::stats::Detail;

use crate::format::{COLUMN_PREFIX, FORMAT};

const DEFAULT_KEY: &str = "write.metadata.metrics.default";
const INFERRED_KEY: &str = "write.metadata.metrics.max-inferred-column-defaults";
const BUILT_IN: Detail = Detail::Bounds { prefix: Some(16) };
const BUILT_IN_INFERRED: usize = 100;

/// Records what we mirrored, as JSON: each key, with our value and the one that it replaced.
const MIRROR_KEY: &str = "lakeskip.mirroredMetrics";
type Mirror = BTreeMap<String, (String, Option<String>)>;

/// The outer `None` is for text that is not a mode.
fn parse_mode(text: &str) -> Option<Option<Detail>> {
    Some(match text.trim().to_lowercase().as_str() {
        "none" => None,
        "counts" => Some(Detail::Counts),
        "full" => Some(Detail::Bounds { prefix: None }),
        other => Some(Detail::Bounds {
            prefix: Some(
                other.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok().filter(|&length| length > 0)?,
            ),
        }),
    })
}

/// Fails on a setting that [`selection`] cannot read. Java would log a warning, and collect other statistics.
pub(crate) fn require_readable(properties: &Properties) -> Result<()> {
    for key in properties.keys().filter(|key| *key == DEFAULT_KEY || key.starts_with(COLUMN_PREFIX)) {
        read(properties, key, "none, counts, truncate(N) or full", parse_mode)?;
    }
    read(properties, INFERRED_KEY, "a whole number", |text| text.trim().parse::<i32>().ok())?;
    read(properties, MIRROR_KEY, "what lakeskip stores there", |json| serde_json::from_str::<Mirror>(json).ok())
        .map(drop)
}

/// The properties as they would be had we mirrored nothing. A key that someone has since changed is theirs.
fn without_mirror(properties: &Properties) -> Properties {
    let mut own = properties.clone();
    let mirror: Mirror = own.remove(MIRROR_KEY).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
    for (key, (ours, replaced)) in mirror {
        if own.get(&key) == Some(&ours) {
            own.remove(&key);
            own.extend(replaced.map(|value| (key, value)));
        }
    }
    own
}

/// `sorted_by` are the field ids that the table's sort order keeps in order.
pub(crate) fn selection(schema: &Schema, properties: &Properties, sorted_by: &[i32]) -> Selection {
    let own = without_mirror(properties);
    let mode = |key: &str| parse_mode(own.get(key)?);
    let limit = own.get(INFERRED_KEY).and_then(|text| text.trim().parse().ok()).unwrap_or(BUILT_IN_INFERRED);
    let mut inferred = Vec::new();
    add_inferred(schema.fields().iter().collect(), &mut inferred);
    let inferred: BTreeSet<_> = inferred.into_iter().take(limit).collect();

    let mut overrides = BTreeMap::new();
    let mut defaults = BTreeMap::new();
    for (id, column) in schema.leaves() {
        let key = format!("{COLUMN_PREFIX}{}", column.path.join("."));
        overrides.extend(mode(&key).map(|detail| (id, Choice { detail, reason: Reason::Override(key) })));
        let (detail, rule) = match mode(DEFAULT_KEY) {
            Some(detail) => (detail, DEFAULT_KEY),
            None if inferred.contains(&column.field.id) => (Some(BUILT_IN), DEFAULT_KEY),
            None => (None, INFERRED_KEY),
        };
        let is_raised =
            column.field.id.is_some_and(|id| sorted_by.contains(&id)) && !matches!(detail, Some(Detail::Bounds { .. }));
        let (detail, rule) = if is_raised { (Some(BUILT_IN), "the sort order") } else { (detail, rule) };
        defaults.insert(id, Choice { detail, reason: Reason::Native(rule.into()) });
    }
    Selection::resolve(
        &FORMAT,
        schema,
        &[],
        properties,
        NativeRules { overrides, defaults: Some(defaults), opaque: Vec::new() },
    )
}

/// Java's order for the limit: a level's own primitives come before those nested in it.
fn add_inferred(level: Vec<&Field>, ids: &mut Vec<Option<i32>>) {
    ids.extend(level.iter().filter(|field| field.ty.children().is_empty()).map(|field| field.id));
    for field in level.iter() {
        add_inferred(field.ty.children(), ids);
    }
}

/// Checks the modes that change, and brings the mirror in line with the list. A new table gets the
/// same 32 columns as a Delta table, unless it is given Iceberg's own settings.
pub(crate) fn complete(
    schema: &Schema,
    current: &Properties,
    mut wanted: Properties,
    is_new: bool,
) -> Result<Properties> {
    for (key, value) in wanted.iter().filter(|(key, value)| current.get(*key) != Some(value)) {
        let column = key.strip_prefix(COLUMN_PREFIX);
        if (column.is_some() || key == DEFAULT_KEY) && parse_mode(value).is_none() {
            return Err(Error::invalid(format!(
                "cannot set '{key}': '{value}' is not none, counts, truncate(N) or full"
            )));
        }
        // Spark refuses every later change of properties while such a key names no column.
        if let Some(name) = column.filter(|name| !names_a_field(schema.fields().iter().collect(), name)) {
            let hint = schema
                .find_named(name)
                .map_or_else(|error| error.to_string(), |id| format!("spell the column {}", schema[id].path.join(".")));
            return Err(Error::invalid(format!("cannot set '{key}': {hint}")));
        }
    }
    if is_new && [DEFAULT_KEY, INFERRED_KEY].iter().all(|key| !wanted.contains_key(*key)) {
        wanted.entry(FORMAT.indexed_columns_key()).or_insert(DEFAULT_INDEXED_COLUMNS.to_string());
    }
    let list_key = FORMAT.stats_columns_key();
    let is_unchanged = |key: &String| lookup(&wanted, key) == lookup(current, key);
    if [&list_key, &FORMAT.prefix_length_key()].into_iter().all(is_unchanged) && wanted.contains_key(MIRROR_KEY) {
        return Ok(wanted);
    }
    let mut properties = without_mirror(&wanted);
    if lookup(&properties, &list_key).is_none() {
        return Ok(properties);
    }
    let mut modes = vec![(DEFAULT_KEY.to_owned(), "none".to_owned())];
    for (&id, _) in
        selection(schema, &properties, &[]).choices().iter().filter(|(_, choice)| choice.reason == Reason::Listed)
    {
        let mode = match FORMAT.prefix_length(&properties) {
            0 if matches!(schema[id].field.ty, Type::String | Type::Binary) => "counts".into(),
            length => format!("truncate({})", length.max(1)),
        };
        modes.push((format!("{COLUMN_PREFIX}{}", schema[id].path.join(".")), mode));
    }
    let mirror: Mirror =
        modes.into_iter().map(|(key, mode)| (key.clone(), (mode.clone(), properties.insert(key, mode)))).collect();
    properties.insert(MIRROR_KEY.into(), serde_json::to_string(&mirror).map_err(Error::internal)?);
    Ok(properties)
}

fn names_a_field(level: Vec<&Field>, dotted: &str) -> bool {
    level.iter().any(|field| match dotted.strip_prefix(field.name.as_str()) {
        Some("") => true,
        Some(rest) => rest.strip_prefix('.').is_some_and(|rest| names_a_field(field.ty.children(), rest)),
        None => false,
    })
}
