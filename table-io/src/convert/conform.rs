//! From the columns that a file or a caller has to the fields that the table has. No value is lost
//! on the way: a conversion that would change one is an error.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Field as ArrowField, Fields, SchemaRef, TimeUnit};
use skipping_core::error::{Error, ErrorKind, Result};
use skipping_core::schema::{Field, Schema, Type, arrow_schema, leaf_type};
use skipping_core::value::Value;

use super::origin::Origin;
use crate::arrays::{elements, own_offsets};

impl Origin<'_> {
    /// Converts an array without members.
    pub(crate) fn convert_leaf(&self, array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
        let strictly = |array: &dyn Array, to: &DataType| {
            cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
        };
        let array = &match array.data_type() {
            DataType::Dictionary(_, values) => strictly(array, values)?,
            DataType::RunEndEncoded(_, values) => strictly(array, values.data_type())?,
            _ => array.clone(),
        };
        if let (Self::Stored { calendar, .. }, DataType::Date32) = (self, array.data_type()) {
            // First, since the column may have been widened to a type that is not rebased.
            return Ok(strictly(&calendar.rebase(array.clone())?, &ty.to_arrow())?);
        }
        let converted = strictly(array, &ty.to_arrow())?;
        // Arrow does not hold decimals to their precision, but Parquet stores only that many digits.
        if let (Self::Input, Type::Decimal { precision, .. }) = (self, ty) {
            converted.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision)?;
        }
        match (self, array.data_type()) {
            (Self::Stored { calendar, .. }, _) => calendar.rebase(converted),
            (
                _,
                finer @ (DataType::Timestamp(TimeUnit::Nanosecond, _)
                | DataType::Time64(TimeUnit::Nanosecond)
                | DataType::Date64),
            ) if *strictly(&converted, finer)? != **array => Err(Error::new(
                ErrorKind::InvalidData,
                format!("some values are finer than the type {ty} can hold; round them first"),
            )),
            _ => Ok(converted),
        }
    }

    /// Whether every value of one type either fits the other or fails to convert.
    fn converts(&self, from: &Type, to: &Type) -> bool {
        let stored = !matches!(self, Self::Input);
        match (from, to) {
            (Type::Float | Type::Byte | Type::Short | Type::Int, Type::Double) => true,
            (Type::Timestamp { zoned, .. }, Type::Timestamp { zoned: wanted, .. }) => stored || zoned == wanted,
            (Type::Date, Type::Timestamp { zoned: false, .. }) | (Type::Binary, Type::String) => stored,
            (Type::String, Type::Binary) => true,
            _ if let Some(((_, from), (_, to))) = from.digits().zip(to.digits()) => from <= to,
            _ => from == to || (from.is_bytes() && to.is_bytes()),
        }
    }
}

/// How batches of one schema become batches of the table's fields.
pub struct Conversion<'a> {
    origin: &'a Origin<'a>,
    fields: &'a [Field],
    schema: SchemaRef,
    members: Vec<MemberSource>,
}

/// Where a field's values come from: one value for all rows, or the column at this place.
enum MemberSource {
    Fill(Option<Value>),
    Column(usize, ColumnPlan),
}

/// How one column is converted, with a plan for each of its children.
enum ColumnPlan {
    Null,
    Leaf,
    Struct(Vec<Field>, Vec<MemberSource>),
    List(Box<ColumnPlan>),
    Map(Box<[ColumnPlan; 2]>),
}

impl<'a> Conversion<'a> {
    /// Plans the conversion of batches with these columns. Fails if a column does not fit its field.
    pub fn new(columns: &Fields, fields: &'a [Field], origin: &'a Origin<'a>) -> Result<Self> {
        Ok(Self { origin, fields, schema: arrow_schema(fields), members: plan_members(columns, fields, origin, true)? })
    }

    /// The batch in the table's types.
    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let arrays = self.members(batch.columns(), batch.num_rows(), self.fields, &self.members)?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }

    fn members(
        &self,
        arrays: &[ArrayRef],
        rows: usize,
        fields: &[Field],
        members: &[MemberSource],
    ) -> Result<Vec<ArrayRef>> {
        let convert = |(field, member): (&Field, &MemberSource)| match member {
            MemberSource::Fill(None) => Ok(new_null_array(&field.ty.to_arrow(), rows)),
            MemberSource::Fill(Some(value)) => value.repeated(&field.ty, rows),
            MemberSource::Column(place, plan) => {
                self.array(&arrays[*place], &field.ty, plan).map_err(|error| in_column(error, field))
            }
        };
        fields.iter().zip(members).map(convert).collect()
    }

    fn array(&self, array: &ArrayRef, ty: &Type, plan: &ColumnPlan) -> Result<ArrayRef> {
        Ok(match (plan, ty, ty.to_arrow()) {
            (ColumnPlan::Null, _, target) => new_null_array(&target, array.len()),
            (ColumnPlan::Struct(fields, members), _, DataType::Struct(target)) => {
                let arrays = self.members(array.as_struct().columns(), array.len(), fields, members)?;
                Arc::new(StructArray::try_new_with_length(target, arrays, array.nulls().cloned(), array.len())?)
            }
            (ColumnPlan::List(plan), Type::List(element), DataType::List(target)) => {
                let large = list_element(array.data_type()).map(|element| DataType::LargeList(element.clone()));
                let list = arrow::compute::cast(array, large.as_ref().unwrap_or(array.data_type()))?;
                let list = list.as_list::<i64>();
                let values = self.array(&elements(list.offsets(), list.values()), &element.ty, plan)?;
                Arc::new(ListArray::try_new(target, own_offsets(list.offsets())?, values, list.nulls().cloned())?)
            }
            (ColumnPlan::Map(plans), Type::Map(key, value), DataType::Map(target, _)) => {
                let map = array.as_map();
                let pair = vec![
                    self.array(&elements(map.offsets(), map.keys()), &key.ty, &plans[0])?,
                    self.array(&elements(map.offsets(), map.values()), &value.ty, &plans[1])?,
                ];
                let entries = StructArray::try_new(vec![key.to_arrow(), value.to_arrow()].into(), pair, None)?;
                Arc::new(MapArray::try_new(target, own_offsets(map.offsets())?, entries, map.nulls().cloned(), false)?)
            }
            _ => self.origin.convert_leaf(array, ty)?,
        })
    }
}

fn in_column(error: Error, field: &Field) -> Error {
    error.context(format!("column `{}`", field.name))
}

fn mismatch(message: String) -> Error {
    Error::new(ErrorKind::InvalidData, message)
}

fn plan_members(columns: &Fields, fields: &[Field], origin: &Origin, top_level: bool) -> Result<Vec<MemberSource>> {
    let is_input = matches!(origin, Origin::Input);
    let places: Vec<_> =
        fields.iter().enumerate().map(|(likely_place, field)| origin.find(columns, field, likely_place)).collect();
    if let Some(extra) = (0..columns.len()).find(|place| is_input && !places.contains(&Some(*place))) {
        let name = columns[extra].name();
        let why = match Schema::new(fields.to_vec()).find(std::slice::from_ref(name)) {
            Ok(_) => format!("two columns are named `{name}`; rename one"),
            Err(_) if name.starts_with("__index_level_") => {
                format!("`{name}` is pandas' index; save the data with index=False")
            }
            Err(unknown) => format!("{unknown}. Leave it out, or add it to the table with another engine"),
        };
        return Err(mismatch(why));
    }
    let plan_member = |(field, place): (&Field, Option<usize>)| {
        let default = if is_input { &field.write_default } else { &field.initial_default };
        match (origin.constant(field, top_level), place) {
            (Some(constant), _) => Ok(MemberSource::Fill(constant.clone())),
            (_, Some(place)) => match plan_column(columns[place].data_type(), &field.ty, origin) {
                Ok(plan) => Ok(MemberSource::Column(place, plan)),
                Err(error) => Err(in_column(error, field)),
            },
            _ if field.nullable || default.is_some() => Ok(MemberSource::Fill(default.clone())),
            _ => {
                Err(mismatch(format!("column `{}` is absent, and the table does not allow it to be null", field.name)))
            }
        }
    };
    fields.iter().zip(places).map(plan_member).collect()
}

fn plan_column(from: &DataType, to: &Type, origin: &Origin) -> Result<ColumnPlan> {
    let of_struct = |columns, fields: &[Field]| {
        Ok(ColumnPlan::Struct(fields.to_vec(), plan_members(columns, fields, origin, false)?))
    };
    match (from, to) {
        (DataType::Null, _) => Ok(ColumnPlan::Null),
        (_, Type::Void) if !matches!(origin, Origin::Input) => Ok(ColumnPlan::Null),
        (DataType::Struct(columns), Type::Struct(fields)) => of_struct(columns, fields),
        (DataType::Struct(columns), Type::Variant) if columns.find("typed_value").is_some() => {
            Err(Error::unsupported("shredded variants (variantShredding) cannot be read; leave the column out"))
        }
        (DataType::Struct(columns), Type::Variant) => of_struct(columns, &Type::variant_fields()),
        (_, Type::List(element)) if let Some(from) = list_element(from) => {
            Ok(ColumnPlan::List(Box::new(plan_column(from.data_type(), &element.ty, origin)?)))
        }
        (DataType::Map(entries, _), Type::Map(key, value))
            if let DataType::Struct(pair) = entries.data_type()
                && pair.len() == 2 =>
        {
            Ok(ColumnPlan::Map(Box::new([
                plan_column(pair[0].data_type(), &key.ty, origin)?,
                plan_column(pair[1].data_type(), &value.ty, origin)?,
            ])))
        }
        _ => match leaf_type(from) {
            Some(from) if origin.converts(&from, to) => Ok(ColumnPlan::Leaf),
            found => {
                let found = found.map_or_else(|| from.to_string(), |ty| ty.to_string());
                Err(mismatch(format!("the data has the type {found}, but the table has {to}; cast it first")))
            }
        },
    }
}

fn list_element(data_type: &DataType) -> Option<&Arc<ArrowField>> {
    match data_type {
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::ListView(element)
        | DataType::LargeListView(element)
        | DataType::FixedSizeList(element, _) => Some(element),
        _ => None,
    }
}
