//! Table metadata. A new version is the old JSON with our change made in it, so whatever we do not
//! know about, or do not touch, such as branches and tags, stays exactly as it was.

use std::io::Read;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use skipping_core::error::{Error, Result};
use skipping_core::properties::{Properties, unreadable};

use crate::configuration;

const NEWEST_FORMAT_VERSION: u64 = 3;

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Metadata {
    pub(crate) format_version: u8,
    pub(crate) table_uuid: Option<String>,
    pub(crate) location: String,
    pub(crate) last_updated_ms: i64,
    #[serde(default)]
    pub(crate) last_sequence_number: i64,
    #[serde(default)]
    pub(crate) default_spec_id: i32,
    #[serde(default)]
    pub(crate) properties: Properties,
    current_snapshot_id: Option<i64>,
    #[serde(default)]
    pub(crate) snapshots: Vec<Snapshot>,
    pub(crate) next_row_id: Option<u64>,
    #[serde(skip)]
    pub(crate) json: Json,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Snapshot {
    pub(crate) snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parent_snapshot_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sequence_number: Option<i64>,
    pub(crate) timestamp_ms: i64,
    pub(crate) manifest_list: Option<String>,
    #[serde(default)]
    pub(crate) summary: Properties,
    pub(crate) schema_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) first_row_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) added_rows: Option<u64>,
}

impl Snapshot {
    pub(crate) fn total(&self, key: &str) -> Option<i64> {
        self.summary.get(key)?.parse().ok()
    }
}

/// What a commit changes.
pub(crate) enum Update {
    /// Adds a snapshot, and moves the main branch to it.
    Snapshot(Snapshot),
    /// Replaces the properties.
    Properties(Properties),
}

/// The file of a table's next version.
pub(crate) struct NextFile {
    pub(crate) ending: &'static str,
    pub(crate) content: Vec<u8>,
    /// The recorded paths of the earlier files that are to be deleted once it is committed, oldest first.
    pub(crate) obsolete: Vec<String>,
}

impl Metadata {
    /// Reads a metadata file, gzipped or not.
    pub(crate) fn parse(location: &str, bytes: &[u8]) -> Result<Self> {
        let mut bytes = bytes;
        let mut unzipped = Vec::new();
        if bytes.starts_with(&[0x1f, 0x8b]) {
            flate2::read::MultiGzDecoder::new(bytes)
                .read_to_end(&mut unzipped)
                .map_err(|error| Error::damaged(location, error))?;
            bytes = &unzipped;
        }
        let undecodable = |error: serde_json::Error| match error.to_string().starts_with("recursion limit") {
            true => Error::unsupported(format!("the schema in {location} nests more deeply than lakeskip can read")),
            false => Error::damaged(location, error),
        };
        Self::from_json(serde_json::from_slice(bytes).map_err(undecodable)?).map_err(|error| error.context(location))
    }

    pub(crate) fn from_json(json: Json) -> Result<Self> {
        if let Some(version) =
            json["format-version"].as_u64().filter(|version| !(1..=NEWEST_FORMAT_VERSION).contains(version))
        {
            return Err(Error::unsupported(format!(
                "the table has format version {version}, and lakeskip knows 1 to {NEWEST_FORMAT_VERSION}; use a newer engine"
            )));
        }
        let fields = Self::deserialize(&json)
            .map_err(|error| Error::corrupt(format!("this is not Iceberg table metadata: {error}")))?;
        Ok(Self { json, ..fields })
    }

    pub(crate) fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| snapshot.snapshot_id == id)
    }

    pub(crate) fn current_snapshot(&self) -> Result<Option<&Snapshot>> {
        let find = |id| {
            self.snapshot(id)
                .ok_or_else(|| Error::corrupt(format!("the table's current snapshot {id} is not in its metadata")))
        };
        self.current_snapshot_id.filter(|&id| id != -1).map(find).transpose()
    }

    /// The schemas: the one with this id or else the current one, and then the others, newest first.
    pub(crate) fn schemas(&self, first: Option<i64>) -> Vec<&Json> {
        let mut schemas: Vec<&Json> =
            self.json["schemas"].as_array().map_or_else(|| vec![&self.json["schema"]], |all| all.iter().collect());
        let current = self.json["current-schema-id"].as_i64();
        schemas.sort_by_key(|schema| {
            let id = schema["schema-id"].as_i64();
            std::cmp::Reverse((first.is_some() && id == first, id == current, id))
        });
        schemas
    }

    /// Each partition spec's id and list of fields.
    pub(crate) fn specs(&self) -> Vec<(i32, &Json)> {
        match self.json["partition-specs"].as_array() {
            Some(specs) => {
                specs.iter().map(|spec| (spec["spec-id"].as_i64().unwrap_or(0) as i32, &spec["fields"])).collect()
            }
            None => vec![(0, &self.json["partition-spec"])],
        }
    }

    /// The fields of the default sort order.
    pub(crate) fn sort_fields(&self) -> impl Iterator<Item = &Json> {
        let orders = self.json["sort-orders"].as_array().into_iter().flatten();
        orders
            .filter(|order| order["order-id"] == self.json["default-sort-order-id"])
            .filter_map(|order| order["fields"].as_array())
            .flatten()
    }

    /// Whether this version shows an update.
    pub(crate) fn has(&self, update: &Update) -> bool {
        match update {
            Update::Snapshot(snapshot) => self.snapshot(snapshot.snapshot_id).is_some(),
            Update::Properties(properties) => self.properties == *properties,
        }
    }

    /// A time for the next version, which never runs backwards.
    pub(crate) fn next_timestamp(&self) -> i64 {
        chrono::Utc::now().timestamp_millis().max(self.last_updated_ms + 1)
    }

    /// The properties after an update.
    pub(crate) fn properties_after<'a>(&'a self, update: &'a Update) -> &'a Properties {
        match update {
            Update::Properties(properties) => properties,
            Update::Snapshot(_) => &self.properties,
        }
    }

    /// The next version, but for its list of earlier ones.
    fn updated(&self, update: &Update) -> Json {
        let mut json = self.json.clone();
        match update {
            Update::Properties(properties) => {
                json["properties"] = json!(properties);
                json["last-updated-ms"] = json!(self.next_timestamp());
            }
            Update::Snapshot(snapshot) => {
                let id = snapshot.snapshot_id;
                let time = snapshot.timestamp_ms;
                push(&mut json["snapshots"], json!(snapshot));
                push(&mut json["snapshot-log"], json!({ "snapshot-id": id, "timestamp-ms": time }));
                json["current-snapshot-id"] = json!(id);
                json["last-updated-ms"] = json!(time);
                json["refs"]["main"] = self.main_branch_at(id);
                if let Some(sequence) = snapshot.sequence_number {
                    json["last-sequence-number"] = json!(sequence);
                }
                if let Some((first, added)) = snapshot.first_row_id.zip(snapshot.added_rows) {
                    json["next-row-id"] = json!(first + added);
                }
            }
        }
        json
    }

    /// The main branch with its retention settings, moved to a snapshot.
    pub(crate) fn main_branch_at(&self, snapshot_id: i64) -> Json {
        let mut branch = self.json["refs"]["main"].as_object().cloned().unwrap_or_default();
        branch.extend([("snapshot-id".into(), json!(snapshot_id)), ("type".into(), json!("branch"))]);
        branch.into()
    }

    /// The next version's file. `previous_file` is where this one is recorded to be, if it is stored.
    pub(crate) fn next_file(&self, update: &Update, previous_file: Option<&str>) -> Result<NextFile> {
        let properties = self.properties_after(update);
        let mut json = self.updated(update);
        let mut obsolete = Vec::new();
        if let Some(file) = previous_file {
            let most = configuration::previous_versions(properties).map_err(unreadable)?;
            push(&mut json["metadata-log"], json!({ "metadata-file": file, "timestamp-ms": self.last_updated_ms }));
            if let Json::Array(log) = &mut json["metadata-log"] {
                let unlisted = log.drain(..log.len().saturating_sub(most));
                obsolete.extend(unlisted.filter_map(|entry| Some(entry["metadata-file"].as_str()?.to_owned())));
            }
        }
        if !configuration::deletes_old_metadata(properties) {
            obsolete.clear();
        }

        let plain = json.to_string().into_bytes();
        // Writers that race must agree on the file's name, so it follows the setting of the version that they share.
        let is_zipped = configuration::is_metadata_zipped(&self.properties)
            .or_else(|_| configuration::is_metadata_zipped(properties));
        if !is_zipped.map_err(unreadable)? {
            return Ok(NextFile { ending: ".metadata.json", content: plain, obsolete });
        }
        let mut zipped = Vec::new();
        flate2::read::GzEncoder::new(plain.as_slice(), flate2::Compression::default()).read_to_end(&mut zipped)?;
        Ok(NextFile { ending: ".gz.metadata.json", content: zipped, obsolete })
    }
}

/// Adds to a list, which may be absent so far.
fn push(list: &mut Json, item: Json) {
    match list {
        Json::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}
