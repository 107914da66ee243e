//! Pruning inside a file: row groups by footer statistics and Bloom filters, and pages by the page index.

use std::cell::OnceCell;
use std::collections::BTreeMap;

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

use super::file::{ParquetFile, RowChoice, joined};
use crate::convert::{Origin, WRITER};

/// Judges the parts of one file. Everything here is optional: what cannot be read prunes nothing.
pub(super) struct Pruner<'a> {
    file: &'a ParquetFile,
    origin: &'a Origin<'a>,
    schema: &'a Schema,
    filter: &'a Filter,
    outer: &'a dyn Facts,
    leaves: BTreeMap<ColumnId, (usize, &'a ArrowField)>,
}

/// The facts of a row group or of a run of pages.
struct Inner<'a> {
    pruner: &'a Pruner<'a>,
    ranges: BTreeMap<ColumnId, ValueRange>,
    /// The row group, and each column's Bloom filter once it is asked for.
    blooms: Option<(usize, Blooms)>,
}

type Blooms = BTreeMap<ColumnId, OnceCell<Option<Sbbf>>>;

impl Facts for Inner<'_> {
    fn range(&self, column: ColumnId) -> ValueRange {
        let outer = self.pruner.outer.range(column);
        self.ranges.get(&column).map_or_else(|| outer.clone(), |own| own.clone().narrowed(outer.clone()))
    }

    fn may_hold(&self, column: ColumnId, value: &Value) -> bool {
        let passes = || {
            let (group, blooms) = self.blooms.as_ref()?;
            let bloom = blooms.get(&column)?.get_or_init(|| self.pruner.bloom(*group, column)).as_ref()?;
            self.pruner.probe(bloom, column, value)
        };
        self.pruner.outer.may_hold(column, value) && passes().unwrap_or(true)
    }
}

impl<'a> Pruner<'a> {
    pub(super) fn new(
        file: &'a ParquetFile,
        origin: &'a Origin<'a>,
        schema: &'a Schema,
        filter: &'a Filter,
        outer: &'a dyn Facts,
    ) -> Self {
        let locate = |&column: &ColumnId| {
            let path = &schema[column].path;
            let fields = (1..=path.len()).map(|depth| Some(&schema[schema.find(&path[..depth]).ok()?].field));
            Some((column, origin.locate(file.footer.schema().fields(), &fields.collect::<Option<Vec<&Field>>>()?)?))
        };
        Self { file, origin, schema, filter, outer, leaves: filter.columns().iter().filter_map(locate).collect() }
    }

    /// Statistics come first, so that a Bloom filter is fetched only where they leave a doubt.
    pub(super) fn judge_group(&self, group: usize) -> Verdict {
        let ranges =
            self.leaves.keys().filter_map(|&column| Some((column, self.group_range(group, column)?))).collect();
        let facts = Inner { pruner: self, ranges, blooms: None };
        match self.filter.judge(&facts) {
            Verdict::Some => {
                let blooms = self.leaves.keys().map(|&column| (column, OnceCell::new())).collect();
                self.filter.judge(&Inner { blooms: Some((group, blooms)), ..facts })
            }
            decided => decided,
        }
    }

    /// Pages of different columns end at different rows, so each stretch between two ends is judged.
    pub(super) fn matching_pages(&self, group: usize) -> RowChoice {
        let whole = self.file.positions(group);
        let pages: Vec<_> =
            self.leaves.keys().filter_map(|&column| Some((column, self.page_ranges(group, column)?))).collect();
        let starts = pages.iter().flat_map(|(_, pages)| pages.iter().map(|(start, _)| whole.start + start));
        let mut borders: Vec<u64> = starts.chain([whole.start, whole.end]).collect();
        borders.sort_unstable();
        borders.dedup();
        let may_match = |stretch: &std::ops::Range<u64>| {
            let page_of = |pages: &[(u64, ValueRange)]| {
                pages[pages.partition_point(|(start, _)| whole.start + start <= stretch.start) - 1].1.clone()
            };
            let ranges = pages.iter().map(|(column, pages)| (*column, page_of(pages))).collect();
            self.filter.judge(&Inner { pruner: self, ranges, blooms: None }) != Verdict::None
        };
        RowChoice { group, ranges: joined(borders.windows(2).map(|pair| pair[0]..pair[1]).filter(may_match)) }
    }

    fn converter(&self, column: ColumnId) -> Option<StatisticsConverter<'_>> {
        let (leaf, field) = self.leaves.get(&column)?;
        let converter = StatisticsConverter::from_column_index(*leaf, field, self.file.footer.parquet_schema()).ok()?;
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

    /// Each page's first row in the row group, and its range.
    fn page_ranges(&self, group: usize, column: ColumnId) -> Option<Vec<(u64, ValueRange)>> {
        let converter = self.converter(column)?;
        let metadata = self.file.metadata();
        let index = metadata.column_index()?;
        let offsets = metadata.offset_index()?;
        let leaf = converter.parquet_column_index()?;
        let pages = offsets.get(group)?.get(leaf)?.page_locations();
        index
            .get(group)?
            .get(leaf)
            .filter(|index| index.get_boundary_order().is_some() && index.num_pages() == pages.len() as u64)?;
        let borders: Vec<i64> =
            pages.iter().map(|page| page.first_row_index).chain([metadata.row_group(group).num_rows()]).collect();
        (borders[0] == 0 && borders.is_sorted()).then_some(())?;
        let rows: Vec<u64> = borders.windows(2).map(|pair| pair[1].abs_diff(pair[0])).collect();
        let bounds =
            [converter.data_page_mins(index, offsets, [&group]), converter.data_page_maxes(index, offsets, [&group])];
        let nulls = converter.data_page_null_counts(index, offsets, [&group]).ok()?;
        let ranges = self.ranges(column, bounds, false, &nulls, &rows);
        (ranges.len() == pages.len()).then(|| borders.iter().map(|&start| start as u64).zip(ranges).collect())
    }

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
        let range = |(((min, max), null_count), &rows): (((Option<Value>, Option<Value>), _), _)| {
            let (min, max) = if min.iter().chain(&max).any(Value::is_nan) { (None, None) } else { (min, max) };
            let nan_count = (is_ours && max.is_some()).then_some(0);
            ValueRange::of_stats(column, &ColumnStats { min, max, null_count, nan_count }, Some(rows))
        };
        mins.into_iter().zip(maxes).zip(nulls).zip(rows).map(range).collect()
    }

    fn created_by(&self) -> &str {
        self.file.metadata().file_metadata().created_by().unwrap_or("")
    }

    fn trusts_bounds(&self, column: ColumnId, is_deprecated: bool) -> bool {
        let Some(&(leaf, _)) = self.leaves.get(&column) else { return false };
        let descriptor = self.file.footer.parquet_schema().column(leaf);
        let order = self.file.metadata().file_metadata().column_order(leaf);
        let is_ordered =
            !is_deprecated && matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED));
        match descriptor.physical_type() {
            _ if order == ColumnOrder::UNKNOWN => false,
            PhysicalType::INT96 => false,
            PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => {
                is_ordered && orders_bytes_rightly(self.created_by())
            }
            // The deprecated fields are in signed order, which is right for signed numbers.
            _ => is_ordered || descriptor.sort_order() == SortOrder::SIGNED,
        }
    }

    fn bloom(&self, group: usize, column: ColumnId) -> Option<Sbbf> {
        let chunk = self.file.metadata().row_group(group).column(self.leaves.get(&column)?.0);
        Sbbf::read_from_column_chunk(chunk, &self.file.remote.plan(Vec::new(), 0).ok()?).ok()?
    }

    /// Hashes a value as the file stores it; `None` where the file's type is not simply the table's.
    fn probe(&self, bloom: &Sbbf, column: ColumnId, value: &Value) -> Option<bool> {
        let &(leaf, field) = self.leaves.get(&column)?;
        let ty = &self.schema[column].field.ty;
        let descriptor = self.file.footer.parquet_schema().column(leaf);
        let is_widened = field.data_type().is_signed_integer() && ty.is_integer();
        (is_widened || *field.data_type() == ty.to_arrow()).then_some(())?;
        // Ancient times may be stored on another calendar.
        let is_ancient = |ticks: i128| {
            ty.tick_nanos().is_some_and(|tick| ticks.saturating_mul(tick) < -2_000_000_000 * 10i128.pow(9))
        };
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
                bloom.check(&digits.to_be_bytes()[16usize.checked_sub(descriptor.type_length() as usize)?..])
            }
            (Value::Float(number), _) if !number.is_nan() => {
                let signs = if *number == 0.0 { [0.0, -0.0] } else { [*number; 2] };
                signs.iter().any(
                    |&number| if *ty == Type::Float { bloom.check(&(number as f32)) } else { bloom.check(&number) },
                )
            }
            (Value::Text(_) | Value::Bytes(_), _) => bloom.check(value.as_bytes()),
            _ => return None,
        })
    }
}

/// parquet-mr before 1.8 corrupted the bounds of byte arrays, and parquet-cpp before Arrow 4 misordered decimals.
fn orders_bytes_rightly(created_by: &str) -> bool {
    let version = |prefix: &str| {
        let mut numbers =
            created_by.strip_prefix(prefix)?.split(['.', ' ', '-']).map(|part| part.parse::<u32>().unwrap_or(0));
        Some((numbers.next()?, numbers.next().unwrap_or(0)))
    };
    !matches!(created_by.trim(), "" | "parquet-mr")
        && version("parquet-mr version ").is_none_or(|version| version >= (1, 8))
        && version("parquet-cpp version ").is_none()
}
