//! Writing rows, in their order and in bounded memory, as one commit.

mod partitioned;
mod routing;

use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::datatypes::SchemaRef;
use serde::Serialize;
use skipping_core::backend::{Change, NewFile, Operation, Partition, TableInfo};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::properties::{Properties, ZORDER_FILE_SIZE};
use skipping_core::property_change::PropertyChange;
use skipping_core::schema::{fields_from_arrow, require_shallow};
use skipping_core::sql::quote;
use table_io::arrays::batch_bytes;
use table_io::convert::{Conversion, Origin, pandas};
use table_io::resources::{Resources, Sink};
use table_io::source::{DynBackend, TableSource};
use table_io::spill::Cells;
use table_io::write::{Output, Sizing};

use crate::alter::changed_properties;
use crate::commit::{commit, commit_files, require_writable};
use crate::ownership::Ownership;
use crate::rewrite::ClusteringSpec;
use partitioned::write_partitioned;

/// How far the conversion of the input runs ahead of its encoding.
const BATCHES_AHEAD: usize = 2;

/// How to write rows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteOptions {
    /// The partition columns of a new table; on Iceberg also transforms such as `day(ts)`. For an
    /// existing table they must be its own, or empty.
    pub partition_by: Vec<String>,
    /// The properties of a new table. An existing table must already have them.
    pub properties: Properties,
    /// The size that files aim for, instead of the table's.
    pub target_file_size: Option<u64>,
    /// The most rows in a file.
    pub max_rows_per_file: Option<u64>,
}

impl WriteOptions {
    skipping_core::setters! {
        with_partition_by => partition_by: names;
        with_properties => properties: Properties;
        with_target_file_size => target_file_size: Option<u64>;
        with_max_rows_per_file => max_rows_per_file: Option<u64>;
    }
}

/// What a write did.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct WriteReport {
    /// False if there were no rows for a table that exists.
    pub committed: bool,
    /// Whether the table was created.
    pub created: bool,
    /// The table's format.
    pub format: &'static str,
    /// The Delta version or Iceberg snapshot id that was committed.
    pub version: Option<i64>,
    /// The rows written.
    pub rows: u64,
    /// The files written.
    pub files_added: u64,
    /// Their size.
    pub bytes_added: u64,
}

pub(crate) async fn draft(
    source: &dyn TableSource,
    schema: &SchemaRef,
    options: &WriteOptions,
) -> Result<Arc<DynBackend>> {
    require_shallow(schema.fields())?;
    let fields = fields_from_arrow(schema.fields())?;
    let plain = source.draft(fields.clone(), &options.partition_by, Properties::new()).await?;
    let properties = changed_properties(&*plain, &PropertyChange::set(options.properties.clone()))?;
    source.draft(fields, &options.partition_by, properties).await
}

pub(crate) fn append(
    table: &DynBackend,
    resources: &Resources,
    rows: Box<dyn RecordBatchReader + Send>,
    options: &WriteOptions,
) -> Result<WriteReport> {
    let info = table.info();
    require_writable(table, resources, Operation::Append)?;
    require_options_hold(table, options)?;
    let sizing = Sizing::new(info, options.target_file_size, options.max_rows_per_file)?;
    let output = Output::new(table, resources, &[])?;
    let files = write_files(info, resources, &output, sizing, rows, options)?;

    let mut created = false;
    let change_for = |newest: &DynBackend| {
        created = newest.info().id.is_none();
        if !newest.info().has_layout_of(info) {
            let message = "the table's schema, partitioning or location changed during the write; nothing was added, so run it again";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        if info.id.is_none() {
            require_options_hold(newest, options)?;
        }
        Ok((created || !files.is_empty()).then(|| Change::Append(files.clone())))
    };
    let committed =
        commit_files(table, resources, &output, &files, || commit(table, resources, Operation::Append, change_for))?;
    Ok(WriteReport {
        committed: committed.is_some(),
        created,
        format: info.format.name,
        version: committed.and_then(|committed| committed.version),
        rows: files.iter().map(|file| file.rows).sum(),
        files_added: files.len() as u64,
        bytes_added: files.iter().map(|file| file.bytes).sum(),
    })
}

/// Stores the rows as files that are not yet committed. A predictive table's are clustered by its keys.
fn write_files(
    table: &TableInfo,
    resources: &Resources,
    output: &Output,
    sizing: Sizing,
    rows: Box<dyn RecordBatchReader + Send>,
    options: &WriteOptions,
) -> Result<Vec<NewFile>> {
    let ownership = Ownership::of(table);
    let keys = ownership.keys();
    let spec = if table.is_predictive() && !keys.is_empty() {
        let spec = ClusteringSpec::of_keys(table, keys, options.target_file_size, options.max_rows_per_file)?;
        Some(spec.with_table_queries(table)?)
    } else {
        None
    };
    let spec_for = |waiting: &Cells, rows: u64| {
        let Some(spec) = &spec else { return Ok(None) };
        let size_may_grow = options.target_file_size.is_none() && ownership.is_set_by_maintain(ZORDER_FILE_SIZE);
        if !size_may_grow {
            return Ok(Some(spec.clone()));
        }
        let first_batch = waiting.peek(0).next().transpose()?;
        let row_bytes = output.measure_row(first_batch.as_slice())?;
        let bytes = (rows as f64 * row_bytes) as u64;
        Ok(Some(spec.clone().grown_to(table, bytes)))
    };

    resources.progress.begin("Writing", None);
    resources.pool.in_order(
        1,
        BATCHES_AHEAD,
        [rows].into_iter(),
        |rows, sink| conform(table, resources, rows, sink),
        |batches| {
            if spec.is_some() || !table.partition_fields(table.spec).is_empty() {
                return write_partitioned(table, resources, output, sizing, spec_for, batches);
            }
            let unpartitioned = Partition { spec: table.spec, values: Vec::new() };
            let mut writer = output.writer(&unpartitioned, sizing).without_checksum();
            for batch in batches {
                writer.write(batch?)?;
            }
            Ok(writer.finish()?.files)
        },
    )
}

/// Repeating a table's own settings is harmless; ignoring different ones would not be.
fn require_options_hold(table: &DynBackend, options: &WriteOptions) -> Result<()> {
    let info = table.info();
    if info.id.is_none() {
        return Ok(());
    }
    let existing: Vec<&str> = info.partition_fields(info.spec).iter().map(|field| field.spelling.as_str()).collect();
    // `Days( ts )` and `day(ts)` are the same transform.
    let normalized = |spelling: &str| spelling.to_lowercase().replace(['`', ' '], "").replace("s(", "(");
    let asked = options.partition_by.iter().map(|name| normalized(name));
    let is_same = asked.eq(existing.iter().map(|name| normalized(name)));
    if !options.partition_by.is_empty() && !is_same {
        let partitioning = if existing.is_empty() {
            "is not partitioned".into()
        } else {
            format!("is partitioned by {}", existing.join(", "))
        };
        return Err(Error::invalid(format!(
            "the table exists and {partitioning}; leave the partitioning out, or write a new table"
        )));
    }
    for (key, value) in &options.properties {
        let change = PropertyChange::set([(key, value)]);
        // The table may hold the value as it was typed, or in the spelling that we store it in.
        let is_set = change.apply(info)? == info.properties
            || changed_properties(table, &change).is_ok_and(|changed| changed == info.properties);
        if !is_set {
            let key = quote(key);
            let value = quote(value);
            return Err(Error::invalid(format!(
                "the table exists without that value of {key}; first run ALTER TABLE {} SET TBLPROPERTIES ({key} = {value})",
                info.sql_name
            )));
        }
    }
    Ok(())
}

/// Gives the rows in the table's schema, in batches of bounded size.
fn conform(
    table: &TableInfo,
    resources: &Resources,
    rows: Box<dyn RecordBatchReader + Send>,
    sink: Sink,
) -> Result<()> {
    let does_not_fit = |error: Error| error.context("the rows do not fit the table");
    let plan = |schema: &SchemaRef| {
        pandas::require_plain_columns(schema, schema.metadata().get(pandas::DESCRIPTION_KEY))?;
        Conversion::new(schema.fields(), table.schema.fields(), &Origin::Input).map_err(does_not_fit)
    };
    let mut schema = rows.schema();
    let mut conversion = plan(&rows.schema())?;
    for batch in rows {
        let batch = batch?;
        if *batch.schema_ref() != schema {
            schema = batch.schema();
            conversion = plan(batch.schema_ref())?;
        }
        let slice_count = batch_bytes(&batch).div_ceil(resources.memory.batch_bytes()).max(1);
        let slice_rows = batch.num_rows().div_ceil(slice_count);
        for start in (0..batch.num_rows()).step_by(slice_rows.max(1)) {
            let slice = batch.slice(start, slice_rows.min(batch.num_rows() - start));
            sink(conversion.apply(&slice).map_err(does_not_fit)?)?;
        }
    }
    Ok(())
}
