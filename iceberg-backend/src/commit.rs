//! One attempt at a commit: manifests, a manifest list, a snapshot, and the catalog's swap.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::TryStreamExt;
use iceberg::spec::{ManifestContentType, ManifestFile};
use skipping_core::backend::{Change, CommitOutcome, DataFile, NewFile, Partition, Rewrite};
use skipping_core::error::{Error, Result};
use skipping_core::predicate::ValueRange;
use skipping_core::value::Value;
use uuid::Uuid;

use crate::configuration::MergePolicy;
use crate::deletes::Survivors;
use crate::manifest::{Entry, ManifestWriter, Status, write_list};
use crate::metadata::{Snapshot, Update};
use crate::schema;
use crate::summary::{AUTOMATIC_NOTE, Summary, ZORDER_BY_NOTE};
use crate::table::{DECODERS, FetchedManifest, IcebergTable};

/// Keeps a manifest near Iceberg's target of 8 MB.
const MANIFEST_ENTRIES: usize = 8192;

pub(crate) async fn commit(table: &IcebergTable, change: &Change) -> Result<CommitOutcome<Option<i64>>> {
    let mut next = NextSnapshot::new(table);
    let publish = async {
        let update = match change {
            Change::SetProperties(properties) => Update::Properties(properties.clone()),
            Change::Append(files) => next.append(files).await?,
            Change::Rewrite(rewrite) => next.rewrite(rewrite).await?,
            Change::Restate(files) => next.restate(files).await?,
        };
        let version =
            if let Update::Snapshot(snapshot) = &update { Some(snapshot.snapshot_id) } else { table.info.version };
        Ok(table.catalog.publish(&table.version, &update).await?.with(version))
    };
    let outcome = publish.await;
    if matches!(outcome, Err(_) | Ok(CommitOutcome::LostRace)) {
        table.version.storage.discard(next.written).await;
    }
    outcome
}

/// What becomes of a manifest's entry.
#[derive(Clone, Copy, PartialEq)]
enum Edit {
    Unchanged,
    Changed,
    /// It is left out of the new manifest, with no record of its removal.
    Omitted,
}

struct NextSnapshot<'a> {
    table: &'a IcebergTable,
    id: i64,
    /// Always 0 in format version 1.
    sequence: i64,
    manifests: Vec<ManifestFile>,
    summary: Summary,
    /// The metadata files written so far.
    written: Vec<String>,
}

impl<'a> NextSnapshot<'a> {
    fn new(table: &'a IcebergTable) -> Self {
        let metadata = table.metadata();
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let sequence = if metadata.format_version == 1 { 0 } else { metadata.last_sequence_number + 1 };
        Self {
            table,
            id: ((high ^ low) >> 1) as i64,
            sequence,
            manifests: Vec::new(),
            summary: Summary::default(),
            written: Vec::new(),
        }
    }

    async fn append(&mut self, files: &[NewFile]) -> Result<Update> {
        let added = files.iter().map(|file| self.new_entry(file, self.sequence)).collect();
        self.add_manifests(added).await?;
        self.carry_merged(ManifestContentType::Data).await?;
        self.carry_merged(ManifestContentType::Deletes).await?;
        self.finish("append").await
    }

    /// The new files take the sequence number that their rows were read at, so that equality deletes
    /// committed since then apply to them, and those applied already do not.
    async fn rewrite(&mut self, rewrite: &Rewrite) -> Result<Update> {
        let table = self.table;
        let mut survivors = Survivors::new(table.delete_index().await?);
        let added: Vec<Entry> = rewrite.added.iter().map(|file| self.new_entry(file, rewrite.read_sequence)).collect();
        for entry in added.iter() {
            survivors.add_new(entry);
        }
        self.add_manifests(added).await?;

        let mut doomed: HashSet<&str> = rewrite.removed.iter().map(|file| file.key.as_str()).collect();
        let all_doomed = doomed.clone();
        // Whether a delete file is still needed can depend on any data file.
        let has_deletes = !table.live_manifests(ManifestContentType::Deletes).await?.is_empty();
        let touched = if has_deletes { None } else { Some(&rewrite.removed[..]) };
        self.edit(ManifestContentType::Data, touched, |next, entry| {
            if !all_doomed.contains(entry.path.as_str()) {
                survivors.add_kept(entry);
                return Ok(Edit::Unchanged);
            }
            doomed.remove(entry.path.as_str()).then_some(()).ok_or_else(|| listed_twice(entry))?;
            next.remove(entry);
            Ok(Edit::Changed)
        })
        .await?;
        require_all_found(doomed.into_iter())?;

        self.edit(ManifestContentType::Deletes, None, |next, entry| {
            if survivors.need(table, entry)? {
                return Ok(Edit::Unchanged);
            }
            next.remove(entry);
            // When Java expires this snapshot, it deletes the file of every entry that is marked as deleted, even a
            // Puffin file whose other vectors are live.
            Ok(if survivors.need_file_of(entry) { Edit::Omitted } else { Edit::Changed })
        })
        .await?;

        let keys: Vec<_> = rewrite.keys.iter().map(|&key| self.table.info.schema[key].to_string()).collect();
        self.summary
            .notes
            .extend(Some(keys.join(", ")).filter(|keys| !keys.is_empty()).map(|keys| (ZORDER_BY_NOTE.into(), keys)));
        self.summary.notes.extend(rewrite.automatic.then(|| (AUTOMATIC_NOTE.into(), "true".into())));
        self.summary.notes.extend(rewrite.filter.clone().map(|filter| ("lakeskip.predicate".into(), filter)));
        self.finish("replace").await
    }

    /// Only metrics change. Deleting and adding the file again would take it out of reach of its
    /// equality deletes, and let snapshot expiry delete it while it is live.
    async fn restate(&mut self, files: &[DataFile]) -> Result<Update> {
        let mut pending: HashMap<&str, &DataFile> = files.iter().map(|file| (file.key.as_str(), file)).collect();
        let variants: Vec<i32> = self
            .table
            .info
            .schema
            .leaves()
            .filter(|(_, column)| column.field.ty == skipping_core::schema::Type::Variant)
            .filter_map(|(_, column)| column.field.id)
            .collect();
        self.edit(ManifestContentType::Data, Some(files), |next, entry| {
            let Some((rows, file)) = pending.remove(entry.path.as_str()).and_then(|file| Some((file.rows?, file)))
            else {
                return Ok(Edit::Unchanged);
            };
            next.summary.corrected_records += rows as i64 - std::mem::replace(&mut entry.rows, rows as i64);
            let old = std::mem::replace(&mut entry.metrics, next.table.encode_metrics(rows, &file.stats));
            entry.metrics.carry_over(old, &variants);
            Ok(Edit::Changed)
        })
        .await?;
        require_all_found(pending.into_keys())?;
        self.carry(ManifestContentType::Deletes).await?;
        self.summary.notes.insert("lakeskip.analyzed-files".into(), files.len().to_string());
        self.finish("replace").await
    }

    fn new_entry(&mut self, file: &NewFile, sequence: i64) -> Entry {
        let schema = &self.table.info.schema;
        let entry = Entry {
            status: Status::Added,
            snapshot_id: self.id,
            sequence,
            file_sequence: Some(self.sequence),
            path: self.table.locations.recorded(&file.location),
            format: "PARQUET".into(),
            partition: file.partition.clone(),
            rows: file.rows as i64,
            bytes: file.bytes as i64,
            column_sizes: file
                .column_bytes
                .iter()
                .filter_map(|&(column, bytes)| Some((schema[column].field.id?, bytes as i64)))
                .collect(),
            metrics: self.table.encode_metrics(file.rows, &file.stats),
            split_offsets: file.split_offsets.clone(),
            sort_order_id: file.sort_order.map(i64::from),
            ..Entry::default()
        };
        self.summary.added(&entry);
        entry
    }

    fn remove(&mut self, entry: &mut Entry) {
        self.summary.removed(entry);
        entry.status = Status::Deleted;
        entry.snapshot_id = self.id;
    }

    async fn carry(&mut self, content: ManifestContentType) -> Result<()> {
        self.manifests.extend(self.table.live_manifests(content).await?);
        Ok(())
    }

    /// Carries the manifests of one kind over, with small ones merged as the table's properties say.
    async fn carry_merged(&mut self, content: ManifestContentType) -> Result<()> {
        let table = self.table;
        let new_count = self.manifests.iter().filter(|manifest| manifest.content == content).count();
        let policy = MergePolicy::of(&table.info.properties)?;
        for bin in policy.bins(table.live_manifests(content).await?, new_count, MANIFEST_ENTRIES as u64) {
            // The values of a partition field that we do not know could not be written again.
            let is_known =
                table.spec(bin[0].partition_spec_id).is_ok_and(|spec| spec.fields.iter().all(|own| own.is_known));
            let is_encrypted = bin.iter().any(|manifest| manifest.key_metadata.is_some());
            if bin.len() == 1 || !is_known || is_encrypted {
                self.manifests.extend(bin);
                continue;
            }
            let decode = |table: &IcebergTable, manifest| table.entries(&manifest, &|_| true);
            let mut entries = table.decode_manifests(table.fetch_manifests(bin), DECODERS, decode).try_concat().await?;
            entries.iter_mut().for_each(|entry| entry.status = Status::Existing);
            self.add_manifests(entries).await?;
        }
        Ok(())
    }

    /// Carries the manifests of one kind over, and writes anew those in which `change` alters an entry. If it alters
    /// only the `touched` files, it is not shown the manifests that have none of them.
    async fn edit(
        &mut self,
        content: ManifestContentType,
        touched: Option<&[DataFile]>,
        mut change: impl FnMut(&mut Self, &mut Entry) -> Result<Edit> + Send,
    ) -> Result<()> {
        let table = self.table;
        let partitions = touched.map(|files| files.iter().map(|file| &file.partition).collect::<HashSet<_>>());
        let mut to_open = Vec::new();
        for manifest in table.live_manifests(content).await? {
            match &partitions {
                Some(partitions) if !may_hold_any(table, &manifest, partitions)? => self.manifests.push(manifest),
                _ => to_open.push(manifest),
            }
        }
        let paths = touched.map(|files| files.iter().map(|file| file.key.clone()).collect::<HashSet<_>>());
        let decode = move |table: &IcebergTable, manifest: FetchedManifest| {
            // Without their metrics, entries decode several times faster.
            let is_touched = match &paths {
                Some(paths) => table.entries(&manifest, &|_| false)?.iter().any(|entry| paths.contains(&entry.path)),
                None => true,
            };
            let entries = if is_touched { table.entries(&manifest, &|_| true)? } else { Vec::new() };
            Ok((manifest.file, entries))
        };
        let mut manifests = table.decode_manifests(table.fetch_manifests(to_open), DECODERS, decode);
        let mut moved = Vec::new();
        while let Some((manifest, entries)) = manifests.try_next().await? {
            let mut is_changed = false;
            let mut listed = Vec::with_capacity(entries.len());
            for mut entry in entries {
                entry.status = Status::Existing;
                let edit = change(self, &mut entry)?;
                is_changed |= edit != Edit::Unchanged;
                if edit != Edit::Omitted {
                    listed.push(entry);
                }
            }
            if is_changed {
                moved.extend(listed)
            } else {
                self.manifests.push(manifest)
            }
            if moved.len() >= MANIFEST_ENTRIES {
                self.add_manifests(std::mem::take(&mut moved)).await?;
            }
        }
        self.add_manifests(moved).await
    }

    async fn add_manifests(&mut self, entries: Vec<Entry>) -> Result<()> {
        let metadata = self.table.metadata();
        let mut by_spec = BTreeMap::<i32, Vec<Entry>>::new();
        for entry in entries {
            by_spec.entry(entry.partition.spec).or_default().push(entry);
        }
        for (spec, entries) in by_spec {
            let spec = self.table.spec(spec)?;
            let schemas = metadata.schemas(None);
            let has_sources = |json: &&&serde_json::Value| {
                schema::parse(json, &metadata.properties)
                    .is_ok_and(|schema| spec.fields.iter().all(|field| schema.with_field_id(field.source_id).is_some()))
            };
            let schema = schemas.iter().find(has_sources).unwrap_or(&schemas[0]);
            let writer = ManifestWriter {
                format_version: metadata.format_version,
                spec,
                schema,
                snapshot_id: self.id,
                sequence: self.sequence,
            };
            for entries in entries.chunks(entries.len().div_ceil(entries.len().div_ceil(MANIFEST_ENTRIES))) {
                let name = format!("{}-m{}.avro", Uuid::new_v4(), self.written.len());
                let location = self.table.locations.in_metadata_folder(&name);
                let (bytes, manifest) = writer.write(self.table.locations.recorded(&location), entries)?;
                self.store(location, bytes).await?;
                self.manifests.push(manifest);
            }
        }
        Ok(())
    }

    async fn store(&mut self, location: String, bytes: Vec<u8>) -> Result<()> {
        self.written.push(location.clone());
        self.table.version.storage.write(&location, bytes.into()).await
    }

    async fn finish(&mut self, operation: &str) -> Result<Update> {
        let metadata = self.table.metadata();
        let parent = self.table.snapshot.as_ref();
        let location = self.table.locations.in_metadata_folder(&format!("snap-{}-1-{}.avro", self.id, Uuid::new_v4()));
        let mut snapshot = Snapshot {
            snapshot_id: self.id,
            parent_snapshot_id: parent.map(|parent| parent.snapshot_id),
            sequence_number: (metadata.format_version > 1).then_some(self.sequence),
            timestamp_ms: metadata.next_timestamp(),
            manifest_list: Some(self.table.locations.recorded(&location)),
            summary: std::mem::take(&mut self.summary).finish(operation, parent),
            schema_id: Some(metadata.json["current-schema-id"].as_i64().unwrap_or(0)),
            first_row_id: (metadata.format_version >= 3).then(|| metadata.next_row_id.unwrap_or(0)),
            added_rows: None,
        };
        let (bytes, next_row_id) =
            write_list(metadata.format_version, &snapshot, std::mem::take(&mut self.manifests)).await?;
        snapshot.added_rows = next_row_id.zip(snapshot.first_row_id).map(|(next, first)| next - first);
        self.store(location, bytes).await?;
        Ok(Update::Snapshot(snapshot))
    }
}

/// Core has checked that the files are live; this checks again.
fn require_all_found<'a>(mut unfound: impl Iterator<Item = &'a str>) -> Result<()> {
    unfound.next().map_or(Ok(()), |path| Err(Error::internal(format!("{path} is not a live file"))))
}

/// Whether the manifest list leaves it open that a manifest has a file of one of these partitions.
fn may_hold_any(table: &IcebergTable, manifest: &ManifestFile, partitions: &HashSet<&Partition>) -> Result<bool> {
    let Some(ranges) = table.partition_ranges(manifest)? else { return Ok(true) };
    let is_inside = |partition: &&Partition| {
        let may_hold = |(range, value): (&ValueRange, &Option<Value>)| {
            value.is_none() || range.could_equal(&ValueRange::exactly(value.clone()))
        };
        partition.spec == manifest.partition_spec_id && ranges.iter().zip(&partition.values).all(may_hold)
    };
    Ok(partitions.iter().any(is_inside))
}

fn listed_twice(entry: &Entry) -> Error {
    Error::corrupt(format!("the table lists {} twice; remove one entry with the engine that added it", entry.path))
}
