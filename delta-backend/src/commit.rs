//! One attempt at a commit, with everything that the table's features ask of it.

use std::collections::{HashMap, HashSet};

use futures::TryStreamExt;
use serde_json::{Value as Json, json};
use skipping_core::backend::{Change, CommitOutcome, DataFile, NewFile, Rewrite};
use skipping_core::error::{Error, Result};

use crate::actions::{Action, Add, FileFields, Metadata, Remove, TextMap, now_ms};
use crate::configuration::Configuration;
use crate::log::Log;
use crate::stats::EXTRA_TAG;
use crate::table::{CLUSTERING_PROVIDER, DeltaTable};
use crate::{partition, paths};

const ROW_TRACKING_DOMAIN: &str = "delta.rowTracking";

struct Commit<'a> {
    table: &'a DeltaTable,
    version: i64,
    time: i64,
    /// The highest row id in use, where the table assigns them.
    last_row_id: Option<i64>,
    actions: Vec<Action>,
}

/// The parts of `commitInfo` that depend on the change.
struct Summary {
    operation: &'static str,
    parameters: Json,
    metrics: Vec<(&'static str, u64)>,
}

pub(crate) async fn commit(table: &DeltaTable, change: &Change) -> Result<CommitOutcome<Option<i64>>> {
    let assigns_row_ids =
        table.protocol.lists("rowTracking") && !table.configuration.is_on("delta.rowTrackingSuspended");
    let last_row_id = match assigns_row_ids {
        true => Some(table.domain(ROW_TRACKING_DOMAIN).await?["rowIdHighWaterMark"].as_i64().unwrap_or(-1)),
        false => None,
    };
    let mut commit =
        Commit { table, version: table.info.sequence + 1, time: now_ms(), last_row_id, actions: Vec::new() };
    if table.snapshot.is_none() {
        commit.actions.extend([Action::Protocol(table.protocol.clone()), Action::MetaData(table.metadata.clone())]);
    }
    let summary = match change {
        Change::Append(files) => commit.append(files)?,
        Change::Rewrite(rewrite) => commit.rewrite(rewrite).await?,
        Change::Restate(files) => commit.restate(files).await?,
        Change::SetProperties(properties) => commit.set_properties(properties),
    };
    if let Some(mark) = commit.last_row_id.filter(|&mark| Some(mark) != last_row_id) {
        let configuration = json!({ "rowIdHighWaterMark": mark }).to_string();
        commit.actions.push(Action::DomainMetadata { domain: ROW_TRACKING_DOMAIN, configuration, removed: false });
    }

    let mut content = Vec::new();
    for action in [&commit.info(summary, matches!(change, Change::Append(_))).await?].into_iter().chain(&commit.actions)
    {
        serde_json::to_writer(&mut content, action).map_err(Error::internal)?;
        content.push(b'\n');
    }
    let outcome = table.log.storage.commit(&table.log.commit_location(commit.version), content.into()).await?;
    if matches!(outcome, CommitOutcome::Committed(())) && commit.is_due_a_checkpoint(change) {
        // The commit stands without its checkpoint, which only makes readers quicker.
        drop(checkpoint(table, commit.version).await);
    }
    Ok(outcome.with(Some(commit.version)))
}

async fn checkpoint(table: &DeltaTable, version: i64) -> Result<()> {
    // The table's own view of the log is from before this commit.
    let log = Log::new(table.log.storage.clone())?;
    let Some(snapshot) = log.snapshot(Some(version)).await? else { return Ok(()) };
    // Hadoop would hold the new pointer against its checksum of the old one.
    log.storage.discard([log.storage.child("_delta_log/._last_checkpoint.crc")]).await;
    // The checkpoint's own metadata action is copied from the log, so it keeps its spellings.
    log.on_snapshot(snapshot, |snapshot, engine| snapshot.checkpoint(engine, None).map(drop)).await
}

impl Commit<'_> {
    fn append(&mut self, files: &[NewFile]) -> Result<Summary> {
        for file in files {
            let add = self.new_add(
                file,
                partition::encode(self.table.info.partition_fields(partition::EXACT_SPEC), &file.partition)?,
            )?;
            self.actions.push(Action::Add(Add { data_change: true, ..add }));
        }
        Ok(Summary {
            operation: "WRITE",
            parameters: json!({ "mode": "Append", "partitionBy": json!(self.table.metadata.partition_columns).to_string() }),
            metrics: vec![
                ("numFiles", files.len() as u64),
                ("numOutputRows", files.iter().map(|file| file.rows).sum()),
                ("numOutputBytes", files.iter().map(|file| file.bytes).sum()),
            ],
        })
    }

    async fn rewrite(&mut self, rewrite: &Rewrite) -> Result<Summary> {
        let info = &self.table.info;
        let removed = self.live_entries(&rewrite.removed, false).await?;
        // The old text is kept: other engines may read a timestamp in it in a zone of their own.
        let partition_texts: HashMap<_, _> = rewrite
            .removed
            .iter()
            .zip(&removed)
            .map(|(file, add)| (&file.partition, &add.file.partition_values))
            .collect();
        // Spark takes a cube for its own only if the names are quoted just as it quotes them, which is where SQL must.
        let keys = json!(rewrite.keys.iter().map(|&key| info.schema[key].to_string()).collect::<Vec<_>>()).to_string();
        for file in &rewrite.added {
            let texts = partition_texts
                .get(&file.partition)
                .ok_or_else(|| Error::internal("a rewritten file changed partition"))?;
            let mut add = self.new_add(file, TextMap::clone(texts))?;
            if !info.clustering.is_empty() {
                add.clustering_provider = Some(CLUSTERING_PROVIDER.into());
                add.file
                    .tags
                    .extend([("ZCUBE_ID".into(), file.cube.clone()), ("ZCUBE_ZORDER_BY".into(), Some(keys.clone()))]);
            }
            self.actions.push(Action::Add(add));
        }
        let remove = |add: Add| {
            Action::Remove(Remove {
                file: add.file,
                deletion_timestamp: self.time,
                data_change: false,
                extended_file_metadata: true,
            })
        };
        self.actions.extend(removed.into_iter().map(remove));

        let mut sizes: Vec<u64> = rewrite.added.iter().map(|file| file.bytes).collect();
        sizes.sort_unstable();
        let quartile = |quarters: usize| sizes.get(sizes.len().saturating_sub(1) * quarters / 4).copied().unwrap_or(0);
        let (zorder_by, cluster_by) =
            if info.clustering.is_empty() { (keys.as_str(), "[]") } else { ("[]", keys.as_str()) };
        Ok(Summary {
            operation: "OPTIMIZE",
            parameters: json!({ "predicate": json!(rewrite.filter.as_slice()).to_string(), "zOrderBy": zorder_by, "clusterBy": cluster_by, "auto": rewrite.automatic.to_string() }),
            metrics: vec![
                ("numAddedFiles", sizes.len() as u64),
                ("numAddedBytes", sizes.iter().sum()),
                ("numRemovedFiles", rewrite.removed.len() as u64),
                ("numRemovedBytes", rewrite.removed.iter().map(|file| file.bytes).sum()),
                ("numDeletionVectorsRemoved", rewrite.removed.iter().filter(|file| file.has_deletes()).count() as u64),
                ("minFileSize", quartile(0)),
                ("p25FileSize", quartile(1)),
                ("p50FileSize", quartile(2)),
                ("p75FileSize", quartile(3)),
                ("maxFileSize", quartile(4)),
            ],
        })
    }

    /// Adds each file again, as its newest entry has it, with no `remove`.
    async fn restate(&mut self, files: &[DataFile]) -> Result<Summary> {
        for (file, mut add) in files.iter().zip(self.live_entries(files, true).await?) {
            let rows = file.rows.ok_or_else(|| Error::internal("a file was analyzed without a row count"))?;
            let (stats, extra) =
                self.table.encode_stats(rows, &file.stats, add.file.deletion_vector.is_some(), add.stats.as_deref());
            add.stats = Some(stats);
            add.file.tags.remove(EXTRA_TAG);
            add.file.tags.extend(extra.map(|extra| (EXTRA_TAG.into(), Some(extra))));
            self.assign_row_ids(&mut add.file, rows);
            self.actions.push(Action::Add(add));
        }
        Ok(Summary {
            operation: "COMPUTE STATS",
            parameters: json!({ "predicate": "[]" }),
            metrics: vec![("numFiles", files.len() as u64)],
        })
    }

    fn set_properties(&mut self, properties: &skipping_core::properties::Properties) -> Summary {
        let old = &self.table.metadata;
        self.actions.push(Action::MetaData(Metadata { configuration: properties.clone(), ..old.clone() }));
        let set: HashMap<_, _> =
            properties.iter().filter(|(key, value)| old.configuration.get(*key) != Some(value)).collect();
        let unset: Vec<_> = old.configuration.keys().filter(|key| !properties.contains_key(*key)).collect();
        let (operation, listed) =
            if set.is_empty() { ("UNSET TBLPROPERTIES", json!(unset)) } else { ("SET TBLPROPERTIES", json!(set)) };
        Summary { operation, parameters: json!({ "properties": listed.to_string() }), metrics: Vec::new() }
    }

    fn new_add(&mut self, new: &NewFile, partition_values: TextMap) -> Result<Add> {
        let (stats, extra) = self.table.encode_stats(new.rows, &new.stats, false, None);
        let mut file = FileFields {
            path: paths::recorded(&self.table.log.storage, &new.location)?,
            partition_values,
            size: new.bytes as i64,
            tags: extra.map(|extra| (EXTRA_TAG.into(), Some(extra))).into_iter().collect(),
            ..FileFields::default()
        };
        self.assign_row_ids(&mut file, new.rows);
        Ok(Add {
            file,
            modification_time: self.time,
            data_change: false,
            stats: Some(stats),
            clustering_provider: None,
        })
    }

    fn assign_row_ids(&mut self, file: &mut FileFields, rows: u64) {
        if file.base_row_id.is_none()
            && let Some(last) = &mut self.last_row_id
        {
            file.base_row_id = Some(*last + 1);
            file.default_row_commit_version = Some(self.version);
            *last += rows as i64;
        }
    }

    /// The log's entry for each file. Core has checked that they are live; this checks again.
    async fn live_entries(&self, files: &[DataFile], with_stats: bool) -> Result<Vec<Add>> {
        let wanted: HashSet<&str> = files.iter().map(|file| file.key.as_str()).collect();
        let mut found = HashMap::new();
        let mut batches = self.table.adds(with_stats);
        while let Some(batch) = batches.try_next().await? {
            for add in batch.adds()? {
                let add = add?;
                if wanted.contains(add.file.path.as_str())
                    && let Some(twin) = found.insert(add.file.path.clone(), add)
                {
                    return Err(Error::corrupt(format!(
                        "the log has two live entries for {}; repair it with Spark's RESTORE",
                        twin.file.path
                    )));
                }
            }
        }
        files
            .iter()
            .map(|file| {
                found.remove(&file.key).ok_or_else(|| Error::internal(format!("{} is not a live file", file.key)))
            })
            .collect()
    }

    async fn info(&self, summary: Summary, is_append: bool) -> Result<Action> {
        let metrics: HashMap<_, _> =
            summary.metrics.into_iter().map(|(name, value)| (name, value.to_string())).collect();
        let mut info = json!({
            "timestamp": self.time,
            "operation": summary.operation,
            "operationParameters": summary.parameters,
            "operationMetrics": metrics,
            "isBlindAppend": is_append,
            "isolationLevel": if matches!(summary.operation, "OPTIMIZE" | "COMPUTE STATS") { "SnapshotIsolation" } else { "Serializable" },
            "engineInfo": concat!("lakeskip/", env!("CARGO_PKG_VERSION")),
            "txnId": uuid::Uuid::new_v4().to_string(),
        });
        if let Some(snapshot) = self.table.snapshot.clone() {
            info["readVersion"] = json!(snapshot.version());
            if self.table.protocol.lists("inCommitTimestamp")
                && self.table.configuration.is_on("delta.enableInCommitTimestamps")
            {
                let previous =
                    self.table.log.on_snapshot(snapshot, |snapshot, engine| snapshot.get_timestamp(engine)).await?;
                info["inCommitTimestamp"] = json!(self.time.max(previous + 1));
            }
        }
        if self.table.info.lineage.is_some() {
            info["tags"] = json!({ "delta.rowTracking.preserved": "true" });
        }
        Ok(Action::CommitInfo(info))
    }

    fn is_due_a_checkpoint(&self, change: &Change) -> bool {
        let properties = if let Change::SetProperties(new) = change { new } else { &self.table.info.properties };
        Configuration::new(properties).is_due_a_checkpoint(self.version)
    }
}
