//! Which table features each operation honours. A feature that is not named here is refused.

use delta_kernel::schema::StructType;
use skipping_core::backend::Operation;
use skipping_core::error::{Error, Result};
use skipping_core::properties::Properties;
use skipping_core::schema::{Field, Type};

use crate::actions::Protocol;
use crate::schema::all_fields;

const READER_FEATURES: &[&str] = &[
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
];

/// Some of these put rules on new rows; see [`ROW_RULES`].
const WRITER_FEATURES: &[&str] = &[
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "checkpointProtection",
    "clustering",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "inCommitTimestamp",
    "invariants",
    "rowTracking",
];

/// The keys in a field's metadata that an append cannot honour, and their names.
const ROW_RULES: &[(&str, &str)] = &[
    ("delta.invariants", "an invariant (invariants)"),
    ("delta.generationExpression", "a generation expression (generatedColumns)"),
    ("delta.identity.start", "an identity (identityColumns)"),
    ("CURRENT_DEFAULT", "a default value (allowColumnDefaults)"),
    ("__CHAR_VARCHAR_TYPE_STRING", "a CHAR or VARCHAR length"),
];

impl Protocol {
    /// The oldest protocol that a new table can have.
    pub(crate) fn for_new_table(fields: &[Field], is_mapped: bool) -> Self {
        let has = |wanted: Type| fields.iter().any(|field| field.ty.contains(&|ty| *ty == wanted));
        let needs = [
            ("timestampNtz", has(Type::TIMESTAMP_NTZ)),
            ("variantType", has(Type::Variant)),
            ("columnMapping", is_mapped),
        ];
        let features: Vec<String> =
            needs.iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| (*name).to_owned()).collect();
        let (min_reader_version, min_writer_version, features) = match features.as_slice() {
            [] => (1, 2, None),
            [_] if is_mapped => (2, 5, None),
            _ => (3, 7, Some(features)),
        };
        Self { min_reader_version, min_writer_version, reader_features: features.clone(), writer_features: features }
    }

    /// Whether a reader that follows the protocol maps columns when the table's mode says so.
    pub(crate) fn has_column_mapping(&self) -> bool {
        self.min_reader_version == 2 || self.reader_features.iter().flatten().any(|listed| listed == "columnMapping")
    }

    /// Whether the protocol lists a feature by name.
    pub(crate) fn lists(&self, feature: &str) -> bool {
        self.writer_features.iter().flatten().any(|listed| listed == feature)
    }

    pub(crate) fn describe(&self) -> Vec<String> {
        let versions = [
            format!("reader version {}", self.min_reader_version),
            format!("writer version {}", self.min_writer_version),
        ];
        versions.into_iter().chain(self.writer_features.iter().flatten().cloned()).collect()
    }

    pub(crate) fn check_read(&self) -> Result<()> {
        let unknown =
            self.reader_features.iter().flatten().find(|feature| !READER_FEATURES.contains(&feature.as_str()));
        match unknown {
            _ if self.min_reader_version > 3 => {
                Err(refusal(&format!("reader version {}", self.min_reader_version), "read"))
            }
            Some(feature) => Err(refusal(&format!("the feature {feature}"), "read")),
            None => Ok(()),
        }
    }

    pub(crate) fn check_write(&self, operation: Operation, schema: &StructType, properties: &Properties) -> Result<()> {
        if self.min_writer_version > 7 {
            return Err(refusal(&format!("writer version {}", self.min_writer_version), "change"));
        }
        let is_known = |feature: &str| READER_FEATURES.contains(&feature) || WRITER_FEATURES.contains(&feature);
        if let Some(feature) = self.writer_features.iter().flatten().find(|feature| !is_known(feature)) {
            return Err(refusal(&format!("the feature {feature}"), "change"));
        }
        if operation != Operation::Append {
            return Ok(());
        }
        let constraint = properties.keys().find_map(|key| {
            Some(format!(
                "the CHECK constraint {} (checkConstraints)",
                key.to_lowercase().strip_prefix("delta.constraints.")?
            ))
        });
        let column_rule = all_fields(schema).into_iter().find_map(|field| {
            let (_, rule) = ROW_RULES.iter().find(|(key, _)| field.metadata.contains_key(*key))?;
            Some(format!("{rule} on the column `{}`", field.name))
        });
        constraint.or(column_rule).map_or(Ok(()), |rule| Err(refusal(&rule, "append to")))
    }
}

fn refusal(what: &str, verb: &str) -> Error {
    Error::unsupported(format!(
        "the table has {what}, which lakeskip cannot honour; {verb} it with an engine that can, such as Spark"
    ))
}
