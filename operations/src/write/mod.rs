//! Writing rows, in their order and in bounded memory, as one commit.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use serde::Serialize;
use skipping_core::backend::{Change, NewFile, Operation, Partition, TableInfo};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::properties::{Properties, ZORDER_FILE_SIZE};
use skipping_core::property_change::PropertyChange;
use skipping_core::schema::{fields_from_arrow, require_shallow};
use skipping_core::sql::quote;
use skipping_core::value::{Value, values_of};
use table_io::arrays::batch_bytes;
use table_io::convert::{Conversion, Origin, pandas};
use table_io::resources::{Resources, Sink};
use table_io::source::{DynBackend, TableSource};
use table_io::spill::Cells;
use table_io::write::{Checksum, Output, Sizing, WrittenFiles};

use crate::alter::changed_properties;
use crate::commit::{commit, commit_files, require_writable};
use crate::ownership::Ownership;
use crate::rewrite::{Clusterer, ClusteringSpec, ResourceBudget, Scatter};

/// Partitioned rows are written out whenever this much is waiting, which bounds the spill.
const MAX_WAITING_BYTES: u64 = 16 << 30;

/// How to write rows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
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

/// What a write did.
#[derive(Debug, Clone, Serialize)]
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
    source
        .draft(
            fields,
            &options.partition_by,
            changed_properties(&*plain, &PropertyChange::set(options.properties.clone()))?,
        )
        .await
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
    let keys = Some(Ownership::of(info).keys()).filter(|keys| info.is_predictive() && !keys.is_empty());
    let order = keys
        .map(|keys| ClusteringSpec::of_keys(info, keys, options.target_file_size, options.max_rows_per_file))
        .transpose()?;
    let order_for = |waiting: &Cells, rows: u64| match &order {
        Some(order)
            if options.target_file_size.is_none() && Ownership::of(info).is_set_by_maintain(ZORDER_FILE_SIZE) =>
        {
            let row_bytes = output.measure_row(waiting.peek(0).next().transpose()?.as_slice())?;
            Ok(Some(order.clone().grown_to(info, (rows as f64 * row_bytes) as u64)))
        }
        order => Ok(order.clone()),
    };

    resources.progress.begin("Writing", None);
    let files = resources.pool.in_order(
        1,
        [rows].into_iter(),
        |rows, sink| conform(info, resources, rows, sink),
        |batches| {
            if order.is_some() || !info.partition_fields(info.spec).is_empty() {
                return write_partitioned(info, resources, &output, sizing, order_for, batches);
            }
            let whole = Partition { spec: info.spec, values: Vec::new() };
            let mut writer = output.writer(&whole, sizing).without_checksum();
            for batch in batches {
                writer.write(batch?)?;
            }
            Ok(writer.finish()?.files)
        },
    )?;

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

/// Repeating a table's own settings is harmless; ignoring different ones would not be.
fn require_options_hold(table: &DynBackend, options: &WriteOptions) -> Result<()> {
    let info = table.info();
    if info.id.is_none() {
        return Ok(());
    }
    let own: Vec<&str> = info.partition_fields(info.spec).iter().map(|field| field.spelling.as_str()).collect();
    let plain = |spelling: &str| spelling.to_lowercase().replace(['`', ' '], "").replace("s(", "(");
    if !options.partition_by.is_empty()
        && !options.partition_by.iter().map(|name| plain(name)).eq(own.iter().map(|name| plain(name)))
    {
        let own =
            if own.is_empty() { "is not partitioned".into() } else { format!("is partitioned by {}", own.join(", ")) };
        return Err(Error::invalid(format!(
            "the table exists and {own}; leave the partitioning out, or write a new table"
        )));
    }
    for (key, value) in &options.properties {
        let change = PropertyChange::set([(key, value)]);
        // The table may hold the value as it was typed, or in the spelling that we store it in.
        let is_set = change.apply(info)? == info.properties
            || changed_properties(table, &change).is_ok_and(|changed| changed == info.properties);
        if !is_set {
            let (key, value) = (quote(key), quote(value));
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
    let (mut schema, mut conversion) = (rows.schema(), plan(&rows.schema())?);
    for batch in rows {
        let batch = batch?;
        if *batch.schema_ref() != schema {
            (schema, conversion) = (batch.schema(), plan(batch.schema_ref())?);
        }
        let slice_rows = batch.num_rows().div_ceil(batch_bytes(&batch).div_ceil(resources.memory.batch_bytes()).max(1));
        for start in (0..batch.num_rows()).step_by(slice_rows.max(1)) {
            sink(
                conversion
                    .apply(&batch.slice(start, slice_rows.min(batch.num_rows() - start)))
                    .map_err(does_not_fit)?,
            )?;
        }
    }
    Ok(())
}

/// Gathers each partition's rows before writing any, so that scattered input still gives few files
/// and only one file is open on each thread. Where the waiting rows get an order, a partition with enough
/// rows is clustered.
fn write_partitioned(
    table: &TableInfo,
    resources: &Resources,
    output: &Output,
    sizing: Sizing,
    order_for: impl Fn(&Cells, u64) -> Result<Option<ClusteringSpec>>,
    batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
) -> Result<Vec<NewFile>> {
    let mut batches = batches.peekable();
    let mut read = Checksum::default();
    let mut all_written = Vec::new();
    while batches.peek().is_some() {
        let cells = Cells::new(resources.memory.for_cells(), resources.memory.spill_dir().to_owned());
        let (mut scatter, mut partitions) = (Scatter::new(&cells, resources), HashMap::new());
        let mut waiting = 0;
        while let Some(batch) = batches.next_if(|_| waiting < MAX_WAITING_BYTES).transpose()? {
            let (position, numbers) = (waiting, partition_numbers(table, &batch, &mut partitions)?);
            waiting += batch_bytes(&batch) as u64 + 1;
            read.update(&batch);
            scatter.add(batch, numbers, position, partitions.len())?;
        }
        scatter.flush()?;
        let mut partitions: Vec<_> = partitions.into_iter().collect();
        partitions.sort_by_key(|(_, number)| *number);
        let order = order_for(&cells, (0..partitions.len()).map(|cell| cells.rows(cell) as u64).sum())?;
        let shares_threads = order.is_some() && partitions.len() < resources.pool.threads();
        let share = if shares_threads { ResourceBudget::all(resources) } else { ResourceBudget::one_thread(resources) };
        let written = resources.pool.map(
            resources.pool.threads() / share.lanes,
            partitions.into_iter(),
            |(values, number)| {
                let partition = Partition { spec: table.spec, values };
                if let Some(clusterer) =
                    order.as_ref().map(|order| Clusterer { table, resources, output, order, share })
                    && let Some(written) = clusterer.cluster_waiting(&cells, number as usize, &partition)?
                {
                    return Ok(written);
                }
                let mut writer = output.writer(&partition, sizing);
                cells.drain(number as usize).try_for_each(|batch| writer.write(batch?))?;
                writer.finish()
            },
        )?;
        all_written.extend(written);
    }
    WrittenFiles::from_iter(all_written).verified(&read, table.schema.fields())
}

/// The number of each row's partition. New partitions are added to `partitions`.
fn partition_numbers(
    table: &TableInfo,
    batch: &RecordBatch,
    partitions: &mut HashMap<Vec<Option<Value>>, u32>,
) -> Result<Vec<u32>> {
    let fields = table.partition_fields(table.spec);
    let arrays =
        fields.iter().map(|field| field.source.map(|source| table.schema[source].values_in(batch)).transpose());
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    let mut columns: Vec<_> = arrays.iter().map(|array| array.as_deref().map(values_of)).collect();
    let (mut numbers, mut values) = (Vec::with_capacity(batch.num_rows()), Vec::new());
    for _ in 0..batch.num_rows() {
        values.clear();
        for (field, column) in fields.iter().zip(&mut columns) {
            values.push(match (column.as_mut().and_then(Iterator::next).flatten(), &field.transform) {
                (Some(value), Some(transform)) => Some(transform.apply(&value)?),
                (Some(Value::Text(text)), _) if text.is_empty() && !table.format.has_empty_partition_values => {
                    return Err(Error::new(ErrorKind::InvalidData, format!(
                        "the partition column {} has an empty string, which {} would read back as null; replace it, or partition by another column",
                        field.spelling, table.format.name
                    )));
                }
                (value, _) => value,
            });
        }
        let next = partitions.len() as u32;
        numbers.push(
            partitions.get(&values).copied().unwrap_or_else(|| *partitions.entry(values.clone()).or_insert(next)),
        );
    }
    Ok(numbers)
}
