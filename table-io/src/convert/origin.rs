//! Which of a file's or a caller's columns each field is.

use arrow::datatypes::{DataType, Field as ArrowField, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use skipping_core::schema::{Column, Field, Type};
use skipping_core::value::Value;

use super::calendar::Calendar;

/// The start of the `created_by` of our files.
pub(crate) const WRITER: &str = "lakeskip version ";

/// Where columns come from, which decides how they are matched with fields.
pub enum Origin<'a> {
    /// Rows to append, matched by the names that users see.
    Input,
    /// A file of the table.
    Stored {
        /// Whether columns are matched by their field ids, rather than by name.
        by_id: bool,
        /// Partition values, which stand in for whatever the file holds.
        constants: Vec<(&'a Column, &'a Option<Value>)>,
        /// The calendar of its ancient dates and times.
        calendar: Calendar,
    },
}

pub(crate) fn field_id(field: &ArrowField) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

impl Origin<'_> {
    /// The place of a field among the columns at its level. `likely_place` is tried first.
    pub(crate) fn find(&self, columns: &Fields, field: &Field, likely_place: usize) -> Option<usize> {
        let search = |test: &dyn Fn(&ArrowField) -> bool| {
            if columns.get(likely_place).is_some_and(|column| test(column)) {
                return Some(likely_place);
            }
            columns.iter().position(|column| test(column))
        };
        let names = if matches!(self, Self::Input) { std::slice::from_ref(&field.name) } else { &field.aliases };
        let has_name = |column: &ArrowField| names.contains(column.name());
        if matches!(self, Self::Stored { by_id: true, .. }) && field.id.is_some() {
            let by_id = search(&|column| field_id(column) == field.id);
            return by_id.or_else(|| search(&|column| field_id(column).is_none() && has_name(column)));
        }
        let has_name_in_any_case =
            |column: &ArrowField| names.iter().any(|name| name.to_lowercase() == column.name().to_lowercase());
        search(&has_name).or_else(|| search(&has_name_in_any_case))
    }

    pub(crate) fn constant(&self, field: &Field, top_level: bool) -> Option<&Option<Value>> {
        let Self::Stored { constants, .. } = self else { return None };
        let is_same = |column: &Column| match field.id {
            Some(_) => column.field.id == field.id,
            None => top_level && column.field.name == field.name,
        };
        constants.iter().find(|(column, _)| is_same(column)).map(|(_, value)| *value)
    }

    /// The Parquet leaves to decode for these fields, in ascending order.
    pub(crate) fn leaves(&self, columns: &Fields, fields: &[Field]) -> Vec<usize> {
        let mut leaves = Vec::new();
        self.add_leaves(columns, fields, 0, true, &mut leaves);
        leaves.sort_unstable();
        leaves.dedup();
        leaves
    }

    fn add_leaves(
        &self,
        columns: &Fields,
        fields: &[Field],
        first_leaf: usize,
        top_level: bool,
        leaves: &mut Vec<usize>,
    ) {
        let mut starts = vec![first_leaf];
        for column in columns {
            starts.push(starts[starts.len() - 1] + leaf_count(column.data_type()));
        }
        for (likely_place, field) in fields.iter().enumerate() {
            if self.constant(field, top_level).is_some() {
                continue;
            }
            let Some(place) = self.find(columns, field, likely_place) else { continue };
            if let (Type::Struct(members), DataType::Struct(stored)) = (&field.ty, columns[place].data_type()) {
                let before = leaves.len();
                self.add_leaves(stored, members, starts[place], false, leaves);
                if leaves.len() == before {
                    // Some leaf must say in which rows the struct itself is null.
                    let count = fewest_leading_leaves(columns[place].data_type());
                    leaves.extend(starts[place]..starts[place] + count);
                }
            } else {
                leaves.extend(starts[place]..starts[place + 1]);
            }
        }
    }

    /// The leaf that holds a column of a primitive type, and its Arrow field. `path` has the column's
    /// enclosing structs and then the column.
    pub(crate) fn locate<'a>(&self, columns: &'a Fields, path: &[&Field]) -> Option<(usize, &'a ArrowField)> {
        self.locate_among(columns, path, true)
    }

    fn locate_among<'a>(
        &self,
        columns: &'a Fields,
        path: &[&Field],
        top_level: bool,
    ) -> Option<(usize, &'a ArrowField)> {
        let (field, rest) = path.split_first()?;
        if self.constant(field, top_level).is_some() {
            return None;
        }
        let place = self.find(columns, field, 0)?;
        let before: usize = columns[..place].iter().map(|column| leaf_count(column.data_type())).sum();
        match (columns[place].data_type(), rest) {
            (DataType::Struct(members), [_, ..]) => {
                self.locate_among(members, rest, false).map(|(leaf, field)| (before + leaf, field))
            }
            (data_type, []) if !data_type.is_nested() => Some((before, &columns[place])),
            _ => None,
        }
    }
}

/// How many of a type's first leaves can be decoded without the rest. A map's keys cannot be without its values.
fn fewest_leading_leaves(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(members) => members.first().map_or(0, |first| fewest_leading_leaves(first.data_type())),
        DataType::List(element) => fewest_leading_leaves(element.data_type()),
        _ => leaf_count(data_type),
    }
}

fn leaf_count(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(members) => members.iter().map(|member| leaf_count(member.data_type())).sum(),
        DataType::List(inner) | DataType::Map(inner, _) => leaf_count(inner.data_type()),
        _ => 1,
    }
}
