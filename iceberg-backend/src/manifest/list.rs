//! Manifest lists.

use iceberg::io::FileIO;
use iceberg::spec::{FieldSummary, ManifestContentType, ManifestFile, ManifestListWriter};
use skipping_core::error::{Error, Result};

use crate::avro::{AvroType, Container, Cursor};
use crate::metadata::Snapshot;

pub(crate) fn read_list(location: &str, file: &[u8], snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let manifests = Container::open(file).and_then(|container| container.records(manifest));
    // A list that ends after its header is valid Avro, and would pass for an empty table.
    let has_files = snapshot.total("total-data-files").is_some_and(|files| files > 0);
    manifests
        .filter(|manifests| !(manifests.is_empty() && has_files))
        .ok_or_else(|| Error::damaged(location, "it is not a whole manifest list"))
}

fn manifest(cursor: &mut Cursor, shape: &AvroType) -> Option<ManifestFile> {
    let mut manifest = ManifestFile {
        manifest_path: String::new(),
        manifest_length: 0,
        partition_spec_id: 0,
        content: ManifestContentType::Data,
        sequence_number: 0,
        min_sequence_number: 0,
        added_snapshot_id: 0,
        added_files_count: None,
        existing_files_count: None,
        deleted_files_count: None,
        added_rows_count: None,
        existing_rows_count: None,
        deleted_rows_count: None,
        partitions: None,
        key_metadata: None,
        first_row_id: None,
    };
    cursor.members(shape, |cursor, member| {
        if member.name == "partitions" {
            return cursor.items(&member.shape, |cursor, item| {
                summary(cursor, item).map(|summary| manifest.partitions.get_or_insert_default().push(summary))
            });
        }
        let value = cursor.scalar(&member.shape)?;
        let count = value.long().and_then(|count| u64::try_from(count).ok());
        match member.name.as_str() {
            "manifest_path" => manifest.manifest_path = value.text()?,
            "manifest_length" => manifest.manifest_length = value.long()?,
            "partition_spec_id" => manifest.partition_spec_id = value.long()? as i32,
            "content" => manifest.content = (value.long().unwrap_or(0) as i32).try_into().ok()?,
            "sequence_number" => manifest.sequence_number = value.long().unwrap_or(0),
            "min_sequence_number" => manifest.min_sequence_number = value.long().unwrap_or(0),
            "added_snapshot_id" => manifest.added_snapshot_id = value.long().unwrap_or(0),
            "added_files_count" | "added_data_files_count" => {
                manifest.added_files_count = count.map(|count| count as u32)
            }
            "existing_files_count" | "existing_data_files_count" => {
                manifest.existing_files_count = count.map(|count| count as u32)
            }
            "deleted_files_count" | "deleted_data_files_count" => {
                manifest.deleted_files_count = count.map(|count| count as u32)
            }
            "added_rows_count" => manifest.added_rows_count = count,
            "existing_rows_count" => manifest.existing_rows_count = count,
            "deleted_rows_count" => manifest.deleted_rows_count = count,
            "key_metadata" => manifest.key_metadata = value.bytes().map(<[u8]>::to_vec),
            "first_row_id" => manifest.first_row_id = count,
            _ => {}
        }
        Some(())
    })?;
    (!manifest.manifest_path.is_empty()).then_some(manifest)
}

fn summary(cursor: &mut Cursor, shape: &AvroType) -> Option<FieldSummary> {
    let mut summary = FieldSummary { contains_null: true, ..FieldSummary::default() };
    cursor.members(shape, |cursor, member| {
        let value = cursor.scalar(&member.shape)?;
        match member.name.as_str() {
            "contains_null" => summary.contains_null = value.boolean().unwrap_or(true),
            "contains_nan" => summary.contains_nan = value.boolean(),
            "lower_bound" => summary.lower_bound = value.bytes().map(|bytes| bytes.to_vec().into()),
            "upper_bound" => summary.upper_bound = value.bytes().map(|bytes| bytes.to_vec().into()),
            _ => {}
        }
        Some(())
    })?;
    Some(summary)
}

/// The list's bytes and, in version 3, the row id after those that it assigns.
pub(crate) async fn write_list(
    format_version: u8,
    snapshot: &Snapshot,
    manifests: Vec<ManifestFile>,
) -> Result<(Vec<u8>, Option<u64>)> {
    let failed = |error: iceberg::Error| {
        Error::corrupt(format!("cannot carry the table's manifests into a new snapshot: {}", error.message()))
    };
    // The list is written to memory, since the table's store is ours rather than the library's.
    let file = FileIO::new_with_memory().new_output("memory://list.avro").map_err(failed)?;
    let output = file.writer().await.map_err(failed)?;
    let id = snapshot.snapshot_id;
    let parent = snapshot.parent_snapshot_id;
    let sequence = snapshot.sequence_number.unwrap_or(0);
    let mut writer = match format_version {
        1 => ManifestListWriter::v1(output, id, parent),
        2 => ManifestListWriter::v2(output, id, parent, sequence),
        _ => ManifestListWriter::v3(output, id, parent, sequence, snapshot.first_row_id),
    };
    writer.add_manifests(manifests.into_iter()).map_err(failed)?;
    let next_row_id = writer.next_row_id();
    writer.close().await.map_err(failed)?;
    let list = file.to_input_file().read().await.map_err(failed)?;
    Ok((list.into(), next_row_id))
}

/// Format version 1 may leave the counts out.
pub(crate) fn live_file_count(manifest: &ManifestFile) -> Option<u64> {
    Some(u64::from(manifest.added_files_count?) + u64::from(manifest.existing_files_count?))
}
