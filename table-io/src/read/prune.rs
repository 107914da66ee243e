//! Pruning inside a file: row groups by footer statistics and Bloom filters, and pages by the page index.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::{DataType, Field as ArrowField};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder, Type as PhysicalType};
use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use skipping_core::predicate::{Facts, Filter, ValueRange, Verdict};
use skipping_core::schema::{ColumnId, Field, Schema, Type};
use skipping_core::stats::ColumnStats;
use skipping_core::value::{Value, values_of};

use super::choice::RowChoice;
use super::chunks::Chunks;
use super::file::ParquetFile;
use crate::convert::{Origin, WRITER};
use crate::storage::merged;

/// Earlier times may be stored on another calendar. Two billion seconds before 1970 is in 1906.
const ANCIENT_NANOS: i128 = -2_000_000_000 * 10i128.pow(9);

/// Judges the parts of one file. Everything here is optional: what cannot be read prunes nothing.
pub(super) struct Pruner<'a> {
    file: &'a ParquetFile,
    origin: &'a Origin<'a>,
    schema: &'a Schema,
    filter: &'a Filter,
    file_facts: &'a dyn Facts,
    /// The filter's columns that the file stores.
    leaves: BTreeMap<ColumnId, StoredLeaf<'a>>,
}

/// A column as the file stores it.
#[derive(Clone, Copy)]
struct StoredLeaf<'a> {
    /// Its place among the file's leaf columns.
    index: usize,
    field: &'a ArrowField,
}

/// The facts of a row group or of a run of pages.
struct PartFacts<'a> {
    pruner: &'a Pruner<'a>,
    ranges: BTreeMap<ColumnId, ValueRange>,
    blooms: Option<BloomFilters>,
    /// Whether a Bloom filter could have told more.
    was_asked_for_a_value: Cell<bool>,
}

/// The Bloom filters of one row group, each parsed when it is first asked for.
struct BloomFilters {
    group: usize,
    by_column: BTreeMap<ColumnId, OnceCell<Option<Sbbf>>>,
}

/// What the page index says about one page of a column.
struct Page {
    /// Counted from the start of the row group.
    first_row: u64,
    range: ValueRange,
}

impl Facts for PartFacts<'_> {
    fn range(&self, column: ColumnId) -> ValueRange {
        let file_range = self.pruner.file_facts.range(column);
        match self.ranges.get(&column) {
            Some(part_range) => part_range.clone().narrowed(file_range),
            None => file_range,
        }
    }

    fn may_hold(&self, column: ColumnId, value: &Value) -> bool {
        self.pruner.file_facts.may_hold(column, value) && self.ask_bloom_filter(column, value).unwrap_or(true)
    }
}

impl PartFacts<'_> {
    /// `None` where no Bloom filter can answer.
    fn ask_bloom_filter(&self, column: ColumnId, value: &Value) -> Option<bool> {
        self.was_asked_for_a_value.set(true);
        let blooms = self.blooms.as_ref()?;
        let cached = blooms.by_column.get(&column)?;
        let bloom = cached.get_or_init(|| self.pruner.bloom(blooms.group, column)).as_ref()?;
        self.pruner.probe(bloom, column, value)
    }
}

impl<'a> Pruner<'a> {
    pub(super) fn new(
        file: &'a ParquetFile,
        origin: &'a Origin<'a>,
        schema: &'a Schema,
        filter: &'a Filter,
        file_facts: &'a dyn Facts,
    ) -> Self {
        let locate = |&column: &ColumnId| {
            let path = &schema[column].path;
            let mut path_fields: Vec<&Field> = Vec::new();
            for depth in 1..=path.len() {
                let id = schema.find(&path[..depth]).ok()?;
                path_fields.push(&schema[id].field);
            }
            let (index, field) = origin.locate(file.footer.schema().fields(), &path_fields)?;
            Some((column, StoredLeaf { index, field }))
        };
        let leaves = filter.columns().iter().filter_map(locate).collect();
        Self { file, origin, schema, filter, file_facts, leaves }
    }

    /// The leaves whose bounds it can use.
    pub(super) fn leaves(&self) -> Vec<usize> {
        self.leaves.values().map(|leaf| leaf.index).collect()
    }

    /// Judges a row group by its statistics. Also gives the bytes of the Bloom filters that could tell more.
    pub(super) fn judge_group(&self, group: usize) -> (Verdict, Vec<Range<u64>>) {
        let facts = self.group_facts(group);
        let verdict = self.filter.judge(&facts);
        if verdict != Verdict::Some || !facts.was_asked_for_a_value.get() {
            return (verdict, Vec::new());
        }
        let bloom_bytes = |leaf: &StoredLeaf| {
            let chunk = self.file.metadata().row_group(group).column(leaf.index);
            let start = u64::try_from(chunk.bloom_filter_offset()?).ok()?;
            Some(start..start + u64::try_from(chunk.bloom_filter_length()?).ok()?)
        };
        (verdict, self.leaves.values().filter_map(bloom_bytes).collect())
    }

    pub(super) fn passes_bloom_filters(&self, group: usize) -> bool {
        let by_column = self.leaves.keys().map(|&column| (column, OnceCell::new())).collect();
        let facts = PartFacts { blooms: Some(BloomFilters { group, by_column }), ..self.group_facts(group) };
        self.filter.judge(&facts) != Verdict::None
    }

    /// The places among [`Filter::by_columns`] of those that some rows of a row group may fail.
    pub(super) fn undecided_conditions(&self, group: usize) -> Vec<usize> {
        let facts = self.group_facts(group);
        let conditions = self.filter.by_columns();
        (0..conditions.len()).filter(|&place| conditions[place].judge(&facts) != Verdict::All).collect()
    }

    fn group_facts(&self, group: usize) -> PartFacts<'_> {
        self.facts(self.leaves.keys().filter_map(|&column| Some((column, self.group_range(group, column)?))).collect())
    }

    fn facts(&self, ranges: BTreeMap<ColumnId, ValueRange>) -> PartFacts<'_> {
        PartFacts { pruner: self, ranges, blooms: None, was_asked_for_a_value: Cell::new(false) }
    }

    /// Pages of different columns end at different rows, so each stretch between two ends is judged. Of 200 rows,
    /// if one column's pages start at 0 and 100 and another's at 0 and 150, those are 0..100, 100..150 and 150..200.
    pub(super) fn matching_pages(&self, group: usize) -> RowChoice {
        let group_rows = self.file.positions(group);
        let start_of = |page: &Page| group_rows.start + page.first_row;
        let pages_by_column: Vec<_> =
            self.leaves.keys().filter_map(|&column| Some((column, self.pages(group, column)?))).collect();
        let page_starts = pages_by_column.iter().flat_map(|(_, pages)| pages.iter().map(start_of));
        let mut borders: Vec<u64> = page_starts.chain([group_rows.start, group_rows.end]).collect();
        borders.sort_unstable();
        borders.dedup();

        let may_match = |stretch: &Range<u64>| {
            let range_in_stretch = |pages: &[Page]| {
                let pages_started = pages.partition_point(|page| start_of(page) <= stretch.start);
                pages[pages_started - 1].range.clone()
            };
            let ranges = pages_by_column.iter().map(|(column, pages)| (*column, range_in_stretch(pages))).collect();
            self.filter.judge(&self.facts(ranges)) != Verdict::None
        };
        let stretches = borders.windows(2).map(|pair| pair[0]..pair[1]);
        RowChoice::new(group, merged(stretches.filter(may_match), 0))
    }

    fn converter(&self, column: ColumnId) -> Option<StatisticsConverter<'_>> {
        let leaf = self.leaves.get(&column)?;
        let converter =
            StatisticsConverter::from_column_index(leaf.index, leaf.field, self.file.footer.parquet_schema()).ok()?;
        Some(converter.with_missing_null_counts_as_zero(false))
    }

    fn group_range(&self, group: usize, column: ColumnId) -> Option<ValueRange> {
        let converter = self.converter(column)?;
        let group = self.file.metadata().row_group(group);
        let is_deprecated = group.column(converter.parquet_column_index()?).statistics()?.is_min_max_deprecated();
        let bounds = [converter.row_group_mins([group]), converter.row_group_maxes([group])];
        let nulls = converter.row_group_null_counts([group]).ok()?;
        self.ranges(column, bounds, is_deprecated, &nulls, &[group.num_rows() as u64]).pop()
    }

    /// The pages of a column, if it has a page index that is consistent.
    fn pages(&self, group: usize, column: ColumnId) -> Option<Vec<Page>> {
        let converter = self.converter(column)?;
        let metadata = self.file.metadata();
        let index = metadata.column_index()?;
        let offsets = metadata.offset_index()?;
        let leaf = converter.parquet_column_index()?;
        let pages = offsets.get(group)?.get(leaf)?.page_locations();
        let page_stats = index.get(group)?.get(leaf)?;
        if page_stats.get_boundary_order().is_none() || page_stats.num_pages() != pages.len() as u64 {
            return None;
        }
        let first_rows = pages.iter().map(|page| page.first_row_index);
        let borders: Vec<i64> = first_rows.chain([metadata.row_group(group).num_rows()]).collect();
        if borders[0] != 0 || !borders.is_sorted() {
            return None;
        }
        let rows: Vec<u64> = borders.windows(2).map(|pair| pair[1].abs_diff(pair[0])).collect();
        let bounds =
            [converter.data_page_mins(index, offsets, [&group]), converter.data_page_maxes(index, offsets, [&group])];
        let nulls = converter.data_page_null_counts(index, offsets, [&group]).ok()?;
        let ranges = self.ranges(column, bounds, false, &nulls, &rows);
        if ranges.len() != pages.len() {
            return None;
        }
        Some(borders.iter().zip(ranges).map(|(&start, range)| Page { first_row: start as u64, range }).collect())
    }

    /// A range for each row group or page that has an entry in `rows`. `bounds` are their minimums and maximums.
    fn ranges(
        &self,
        id: ColumnId,
        bounds: [Result<ArrayRef, ParquetError>; 2],
        is_deprecated: bool,
        nulls: &UInt64Array,
        rows: &[u64],
    ) -> Vec<ValueRange> {
        let column = &self.schema[id];
        let [mins, maxes] = bounds.map(|bounds| {
            let trusted = if self.trusts_bounds(id, is_deprecated) { bounds.ok() } else { None };
            let converted = trusted.and_then(|bounds| self.origin.convert_leaf(&bounds, &column.field.ty).ok());
            converted.map_or_else(|| vec![None; rows.len()], |bounds| values_of(&bounds).collect::<Vec<_>>())
        });
        // We write float bounds only for chunks without NaN.
        let is_ours = self.created_by().starts_with(WRITER);
        let mut ranges = Vec::with_capacity(rows.len());
        let bounds = mins.into_iter().zip(maxes);
        let counts = nulls.iter().zip(rows);
        for ((mut min, mut max), (null_count, &row_count)) in bounds.zip(counts) {
            if min.iter().chain(&max).any(Value::is_nan) {
                min = None;
                max = None;
            }
            let nan_count = if is_ours && max.is_some() { Some(0) } else { None };
            let stats = ColumnStats { min, max, null_count, nan_count };
            ranges.push(ValueRange::of_stats(column, &stats, Some(row_count)));
        }
        ranges
    }

    fn created_by(&self) -> &str {
        self.file.metadata().file_metadata().created_by().unwrap_or("")
    }

    fn trusts_bounds(&self, column: ColumnId, is_deprecated: bool) -> bool {
        let Some(&StoredLeaf { index: leaf, .. }) = self.leaves.get(&column) else { return false };
        let descriptor = self.file.footer.parquet_schema().column(leaf);
        let order = self.file.metadata().file_metadata().column_order(leaf);
        let is_ordered =
            !is_deprecated && matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED));
        match descriptor.physical_type() {
            _ if order == ColumnOrder::UNKNOWN => false,
            PhysicalType::INT96 => false,
            PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => {
                is_ordered && writer_orders_bytes_correctly(self.created_by())
            }
            // The deprecated fields are in signed order, which is right for signed numbers.
            _ => is_ordered || descriptor.sort_order() == SortOrder::SIGNED,
        }
    }

    fn bloom(&self, group: usize, column: ColumnId) -> Option<Sbbf> {
        let chunk = self.file.metadata().row_group(group).column(self.leaves.get(&column)?.index);
        let source = Chunks::new(&self.file.remote, &self.file.held, Vec::new(), 0).ok()?;
        Sbbf::read_from_column_chunk(chunk, &source).ok()?
    }

    /// Hashes a value as the file stores it; `None` where the file's type is not simply the table's.
    fn probe(&self, bloom: &Sbbf, column: ColumnId, value: &Value) -> Option<bool> {
        let &StoredLeaf { index: leaf, field } = self.leaves.get(&column)?;
        let ty = &self.schema[column].field.ty;
        let descriptor = self.file.footer.parquet_schema().column(leaf);
        let is_widened = field.data_type().is_signed_integer() && ty.is_integer();
        if !is_widened && *field.data_type() != ty.to_arrow() {
            return None;
        }
        let is_ancient = |ticks: i128| ty.tick_nanos().is_some_and(|tick| ticks.saturating_mul(tick) < ANCIENT_NANOS);
        Some(match (value, descriptor.physical_type()) {
            (Value::Int(ticks), _) if is_ancient(*ticks) => return None,
            (Value::Int(number), PhysicalType::INT32) => {
                i32::try_from(*number).is_ok_and(|number| bloom.check(&number))
            }
            (Value::Int(number), PhysicalType::INT64) => {
                i64::try_from(*number).is_ok_and(|number| bloom.check(&number))
            }
            (Value::Int(digits), PhysicalType::FIXED_LEN_BYTE_ARRAY)
                if matches!(field.data_type(), DataType::Decimal128(..)) =>
            {
                let unused_bytes = 16usize.checked_sub(descriptor.type_length() as usize)?;
                bloom.check(&digits.to_be_bytes()[unused_bytes..])
            }
            (Value::Float(number), _) if !number.is_nan() => {
                let holds =
                    |number: f64| if *ty == Type::Float { bloom.check(&(number as f32)) } else { bloom.check(&number) };
                // The two zeros are equal, but hash differently.
                if *number == 0.0 { holds(0.0) || holds(-0.0) } else { holds(*number) }
            }
            (Value::Text(_) | Value::Bytes(_), _) => bloom.check(value.as_bytes()),
            _ => return None,
        })
    }
}

/// parquet-mr before 1.8 corrupted the bounds of byte arrays, and parquet-cpp before Arrow 4 misordered decimals.
fn writer_orders_bytes_correctly(created_by: &str) -> bool {
    let version = |prefix: &str| {
        let mut numbers =
            created_by.strip_prefix(prefix)?.split(['.', ' ', '-']).map(|part| part.parse::<u32>().unwrap_or(0));
        Some((numbers.next()?, numbers.next().unwrap_or(0)))
    };
    !matches!(created_by.trim(), "" | "parquet-mr")
        && version("parquet-mr version ").is_none_or(|version| version >= (1, 8))
        && version("parquet-cpp version ").is_none()
}
