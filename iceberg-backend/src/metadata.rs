//! Table metadata. A new version is the old JSON with our change made in it, so whatever we do not
//! know about, or do not touch, such as branches and tags, stays exactly as it was.

use std::io::Read;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use skipping_core::{Error, Properties, Result};

const NEWEST_FORMAT_VERSION: u64 = 3;
const DEFAULT_METADATA_LOG_LENGTH: usize = 100;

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

impl Metadata {
    /// Reads a metadata file, gzipped or not.
    pub(crate) fn parse(location: &str, bytes: &[u8]) -> Result<Self> {
        let (mut bytes, mut unzipped) = (bytes, Vec::new());
        if bytes.starts_with(&[0x1f, 0x8b]) {
            flate2::read::MultiGzDecoder::new(bytes)
                .read_to_end(&mut unzipped)
                .map_err(|error| Error::damaged(location, error))?;
            bytes = &unzipped;
        }
        Self::from_json(serde_json::from_slice(bytes).map_err(|error| Error::damaged(location, error))?)
            .map_err(|error| error.context(location))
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

    /// The next version. `previous_file` is where this one is recorded to be, if it is stored.
    fn updated(&self, update: &Update, previous_file: Option<&str>) -> Json {
        fn list(json: &mut Json, key: &str, item: Json, most: usize) {
            let mut items = if let Json::Array(items) = json[key].take() { items } else { Vec::new() };
            items.push(item);
            json[key] = Json::Array(items.split_off(items.len().saturating_sub(most.max(1))));
        }
        let mut json = self.json.clone();
        match update {
            Update::Properties(properties) => {
                json["properties"] = json!(properties);
                json["last-updated-ms"] = json!(self.next_timestamp());
            }
            Update::Snapshot(snapshot) => {
                let (id, time) = (snapshot.snapshot_id, snapshot.timestamp_ms);
                list(&mut json, "snapshots", json!(snapshot), usize::MAX);
                list(&mut json, "snapshot-log", json!({ "snapshot-id": id, "timestamp-ms": time }), usize::MAX);
                (json["current-snapshot-id"], json["last-updated-ms"]) = (json!(id), json!(time));
                json["refs"]["main"] = self.main_branch_at(id);
                if let Some(sequence) = snapshot.sequence_number {
                    json["last-sequence-number"] = json!(sequence);
                }
                if let Some((first, added)) = snapshot.first_row_id.zip(snapshot.added_rows) {
                    json["next-row-id"] = json!(first + added);
                }
            }
        }
        if let Some(file) = previous_file {
            let most = self.properties.get("write.metadata.previous-versions-max").and_then(|text| text.parse().ok());
            let entry = json!({ "metadata-file": file, "timestamp-ms": self.last_updated_ms });
            list(&mut json, "metadata-log", entry, most.unwrap_or(DEFAULT_METADATA_LOG_LENGTH));
        }
        json
    }

    /// The main branch with its retention settings, moved to a snapshot.
    pub(crate) fn main_branch_at(&self, snapshot_id: i64) -> Json {
        let mut branch = self.json["refs"]["main"].as_object().cloned().unwrap_or_default();
        branch.extend([("snapshot-id".into(), json!(snapshot_id)), ("type".into(), json!("branch"))]);
        branch.into()
    }

    /// The ending and content of the next version's file. Writers that race must agree on its name, so
    /// it follows the compression setting of this version, which they share.
    pub(crate) fn encode_next(&self, update: &Update, previous_file: Option<&str>) -> Result<(&'static str, Vec<u8>)> {
        let is_zipped = self
            .properties
            .get("write.metadata.compression-codec")
            .is_some_and(|codec| codec.eq_ignore_ascii_case("gzip"));
        let plain = self.updated(update, previous_file).to_string().into_bytes();
        if !is_zipped {
            return Ok((".metadata.json", plain));
        }
        let mut zipped = Vec::new();
        flate2::read::GzEncoder::new(plain.as_slice(), flate2::Compression::default()).read_to_end(&mut zipped)?;
        Ok((".gz.metadata.json", zipped))
    }
}
