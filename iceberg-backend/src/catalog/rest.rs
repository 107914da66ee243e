//! The REST catalog.

use async_trait::async_trait;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::StatusCode;
use serde_json::{Value as Json, json};
use skipping_core::backend::CommitOutcome;
use skipping_core::error::{Error, Result};
use skipping_core::properties::Properties;

use super::rest_client::{RestClient, pause};
use super::vended::Vended;
use super::{Catalog, CatalogOptions, Identifier, KeptStorage, Version};
use crate::metadata::{Metadata, Update};

const COMMIT_ATTEMPTS: u32 = 3;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) struct RestCatalog {
    client: RestClient,
    table: Identifier,
    storage_options: Properties,
    storage: KeptStorage,
}

impl RestCatalog {
    pub(super) fn new(options: &CatalogOptions, table: Identifier) -> Result<Self> {
        let storage_options = options.storage_options.clone();
        Ok(Self { client: RestClient::new(options)?, table, storage_options, storage: KeptStorage::default() })
    }

    /// The first two parts are the namespace's path, and the first three that of its tables.
    async fn table_path(&self) -> Result<[String; 4]> {
        let separator = self.client.configuration().await?.get("namespace-separator").map_or("%1F", String::as_str);
        let escaped = |name: &String| utf8_percent_encode(name, ESCAPED).to_string();
        let namespace = self.table.namespace.iter().map(escaped).collect::<Vec<_>>().join(separator);
        Ok(["namespaces".into(), namespace, "tables".into(), escaped(&self.table.name)])
    }

    /// A version from a `LoadTableResult`, with the storage settings that it vends.
    async fn version(&self, mut result: Json, exists: bool) -> Result<Version> {
        let metadata = Metadata::from_json(result["metadata"].take())?;
        let vended = Vended::new(self.client.configuration().await?, &result, &metadata.location);
        vended.require_client_planning()?;
        self.client.set_table_token(vended.table_token()).await;
        let options = vended.storage_options(&self.storage_options)?;
        let file = exists.then(|| result["metadata-location"].as_str().unwrap_or_default().to_owned());
        Ok(Version { storage: self.storage.at(&metadata.location, &options)?, metadata, file })
    }

    /// What became of a commit whose reply did not say; `None` while the table is still at `base`,
    /// where a request that is under way could yet succeed.
    async fn fate(&self, base: &Version, update: &Update) -> Result<Option<CommitOutcome<()>>> {
        let Some(now) = self.load().await? else { return Ok(None) };
        let is_ours = now.metadata.has(update);
        let has_moved = base.file.is_none() || requirements(&now.metadata) != requirements(&base.metadata);
        Ok(if is_ours { Some(CommitOutcome::Committed(())) } else { has_moved.then_some(CommitOutcome::LostRace) })
    }
}

/// What must not have changed for a commit on top of this version to be right.
fn requirements(base: &Metadata) -> Vec<Json> {
    let main = base.current_snapshot().ok().flatten().map(|snapshot| snapshot.snapshot_id);
    vec![
        json!({ "type": "assert-table-uuid", "uuid": base.table_uuid }),
        json!({ "type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": main }),
        json!({ "type": "assert-current-schema-id", "current-schema-id": base.json["current-schema-id"].as_i64().unwrap_or(0) }),
        json!({ "type": "assert-default-spec-id", "default-spec-id": base.default_spec_id }),
    ]
}

fn commit_request(base: &Version, update: &Update) -> Json {
    let metadata = &base.metadata;
    let json = &base.metadata.json;
    let (requirements, mut updates) = match base.file {
        Some(_) => (requirements(metadata), Vec::new()),
        None => (
            vec![json!({ "type": "assert-create" })],
            vec![
                json!({ "action": "assign-uuid", "uuid": metadata.table_uuid }),
                json!({ "action": "upgrade-format-version", "format-version": metadata.format_version }),
                json!({ "action": "add-schema", "schema": json["schemas"][0], "last-column-id": json["last-column-id"] }),
                json!({ "action": "set-current-schema", "schema-id": -1 }),
                json!({ "action": "add-spec", "spec": json["partition-specs"][0] }),
                json!({ "action": "set-default-spec", "spec-id": -1 }),
                json!({ "action": "add-sort-order", "sort-order": json["sort-orders"][0] }),
                json!({ "action": "set-default-sort-order", "sort-order-id": -1 }),
                json!({ "action": "set-location", "location": metadata.location }),
                json!({ "action": "set-properties", "updates": metadata.properties }),
            ],
        ),
    };
    match update {
        Update::Snapshot(snapshot) => {
            let mut branch = metadata.main_branch_at(snapshot.snapshot_id);
            branch["action"] = json!("set-snapshot-ref");
            branch["ref-name"] = json!("main");
            updates.extend([json!({ "action": "add-snapshot", "snapshot": snapshot }), branch]);
        }
        Update::Properties(properties) => {
            let set: Properties = properties
                .clone()
                .into_iter()
                .filter(|(key, value)| metadata.properties.get(key) != Some(value))
                .collect();
            let removed: Vec<_> = metadata.properties.keys().filter(|key| !properties.contains_key(*key)).collect();
            updates.extend([
                json!({ "action": "set-properties", "updates": set }),
                json!({ "action": "remove-properties", "removals": removed }),
            ]);
        }
    }
    json!({ "requirements": requirements, "updates": updates })
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn load(&self) -> Result<Option<Version>> {
        let reply = self.client.get(&self.table_path().await?).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        self.version(self.client.success(reply, &format!("load {}", self.table))?, true).await.map(Some)
    }

    /// A staged creation, which the catalog does not record until it is committed.
    async fn draft(&self, metadata: Json) -> Result<Version> {
        let mut request = json!({
            "name": self.table.name,
            "schema": metadata["schemas"][0],
            "partition-spec": metadata["partition-specs"][0],
            "properties": metadata["properties"],
            "stage-create": true,
        });
        request["properties"][crate::create::FORMAT_VERSION] = metadata["format-version"].to_string().into();
        if self.client.get(&self.table_path().await?[..2]).await?.status == StatusCode::NOT_FOUND {
            self.client.post(&["namespaces".into()], &json!({ "namespace": self.table.namespace })).await??;
        }
        let reply = self.client.post(&self.table_path().await?[..3], &request).await??;
        self.version(self.client.success(reply, &format!("create {}", self.table))?, false).await
    }

    /// The request asserts the main branch's snapshot, so sending it again cannot apply it twice.
    async fn publish(&self, base: &Version, update: &Update) -> Result<CommitOutcome<()>> {
        let request = commit_request(base, update);
        let action = format!("commit to {}", self.table);
        let path = self.table_path().await?;
        let mut doubt: Option<Error> = None;
        for attempt in 0..COMMIT_ATTEMPTS {
            let mut asked_pause = None;
            let refusal = match self.client.post_to_table(&path, &request).await {
                Ok(Ok(reply)) if reply.status.is_success() && reply.body["metadata"].is_object() => {
                    return Ok(CommitOutcome::Committed(()));
                }
                Ok(Ok(reply)) if reply.may_pass() && !reply.is_throttled() || reply.status.is_success() => {
                    asked_pause = reply.retry_after;
                    doubt = Some(self.client.refusal(&reply, &action));
                    None
                }
                Ok(Err(error)) => {
                    doubt = Some(error);
                    None
                }
                Ok(Ok(reply)) => Some((reply.status == StatusCode::CONFLICT, self.client.refusal(&reply, &action))),
                Err(error) => Some((false, error)),
            };
            // Even a refusal may answer a proxy's second try of a request that succeeded.
            let certain_refusal = if doubt.is_none() { refusal } else { None };
            match (self.fate(base, update).await, certain_refusal) {
                (Ok(Some(outcome)), _) => return Ok(outcome),
                (Ok(None), Some((true, _))) => return Ok(CommitOutcome::LostRace),
                // Some servers call a sequence number that another branch has taken invalid.
                (Ok(None), Some(_)) if self.load().await?.is_some_and(|now| now.file != base.file) => {
                    return Ok(CommitOutcome::LostRace);
                }
                (Ok(None), Some((false, error))) => return Err(error),
                (Err(error), _) => doubt = doubt.or(Some(error)),
                (Ok(None), None) => {}
            }
            pause(attempt, asked_pause).await;
        }
        Ok(CommitOutcome::Unknown(doubt.unwrap_or_else(|| Error::internal("no commit was attempted"))))
    }

    fn describe(&self) -> String {
        format!("{} in the catalog {}", self.table, self.client.describe())
    }

    fn sql_name(&self) -> String {
        self.table.to_string()
    }
}
