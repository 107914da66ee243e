//! A table's fields, and the columns that statistics and predicates refer to.

mod infer;
mod repeated;
mod text;
mod types;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, SchemaRef};

use crate::error::{Error, Result};
use crate::sql::{column_names, dotted};
pub use infer::{
    MAX_DEPTH, UUID_EXTENSION, VARIANT_EXTENSION, fields_from_arrow, leaf_type, require_shallow, too_deep,
};
pub use types::{Field, Type};

/// A position in [`Schema::columns`]. It means nothing under another schema.
pub type ColumnId = usize;

/// A field that a dotted name reaches: a top-level field, or one inside structs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    /// The names from the top level down.
    pub path: Vec<String>,
    /// The same in data files and statistics.
    pub physical_path: Vec<String>,
    /// The field at the end of the path.
    pub field: Field,
    /// Whether the field, or a struct around it, may be null.
    pub nullable: bool,
}

/// The fields of a table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Schema {
    fields: Vec<Field>,
    columns: Vec<Column>,
    by_lowercase_path: HashMap<Vec<String>, Vec<ColumnId>>,
    matches_by_id: bool,
}

impl Schema {
    /// A schema whose fields are found in data files by name.
    pub fn new(fields: Vec<Field>) -> Self {
        let mut columns = Vec::new();
        add_columns(&fields, None, &mut columns);
        let mut by_lowercase_path: HashMap<_, Vec<_>> = HashMap::new();
        for (id, column) in columns.iter().enumerate() {
            by_lowercase_path.entry(lowercase(&column.path)).or_default().push(id);
        }
        Self { fields, columns, by_lowercase_path, matches_by_id: false }
    }

    /// The same schema, with fields found in data files by their ids.
    pub fn matched_by_id(self) -> Self {
        Self { matches_by_id: true, ..self }
    }

    /// Whether a data file's columns are found by their field ids, rather than by name.
    pub fn matches_by_id(&self) -> bool {
        self.matches_by_id
    }

    /// The top-level fields.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// Every column, depth first: a struct comes before its members.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The columns that are not structs. Only these have statistics.
    pub fn leaves(&self) -> impl Iterator<Item = (ColumnId, &Column)> {
        self.columns.iter().enumerate().filter(|(_, column)| !matches!(column.field.ty, Type::Struct(_)))
    }

    /// The leaves of a struct, or the column itself.
    pub(crate) fn leaves_of(&self, id: ColumnId) -> impl Iterator<Item = ColumnId> {
        let inside = (id..self.columns.len()).take_while(move |&other| self[other].path.starts_with(&self[id].path));
        inside.filter(|&other| !matches!(self[other].field.ty, Type::Struct(_)))
    }

    /// The column with this field id.
    pub fn with_field_id(&self, field_id: i32) -> Option<ColumnId> {
        self.columns.iter().position(|column| column.field.id == Some(field_id))
    }

    /// The schema of the batches that a scan of every column returns.
    pub fn to_arrow(&self) -> SchemaRef {
        arrow_schema(&self.fields)
    }

    /// Finds a column by its name parts, in any letter case; the exact case wins.
    pub fn find(&self, path: &[String]) -> Result<ColumnId> {
        let alike = self.by_lowercase_path.get(&lowercase(path)).map_or(&[][..], Vec::as_slice);
        match (alike, alike.iter().find(|&&id| self[id].path == path)) {
            ([only], _) | (_, Some(only)) => Ok(*only),
            ([first, second, ..], None) => Err(Error::invalid(format!(
                "column {} could be {} or {}; write it in its exact letter case",
                dotted(path),
                self[*first],
                self[*second]
            ))),
            ([], None) => Err(Error::invalid(format!("unknown column {}", dotted(path))).hint(self.suggestion(path))),
        }
    }

    /// Finds a column by a name as SQL spells it, such as ``a.`b c` ``. A name that needs backticks
    /// is also found without them, where that is unambiguous.
    pub fn find_named(&self, name: &str) -> Result<ColumnId> {
        let whole = || self.find(&[name.trim().to_owned()]);
        match column_names(name).as_deref() {
            Ok([path]) => self.find(path).or_else(|error| whole().map_err(|_| error)),
            _ => whole(),
        }
    }

    /// Whether a column has this path, in any letter case.
    pub fn has_path(&self, path: &[String]) -> bool {
        self.by_lowercase_path.contains_key(&lowercase(path))
    }

    fn suggestion(&self, path: &[String]) -> String {
        let wanted = path.join(".").to_lowercase();
        let likeness = |column: &Column| {
            let names = [column.path.join("."), column.field.name.clone()];
            names
                .map(|name| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &wanted))
                .into_iter()
                .fold(0.0, f64::max)
        };
        match self.columns.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
            Some(nearest) if likeness(nearest) >= 0.5 => format!("did you mean {nearest}?"),
            _ => {
                let names: Vec<String> = self.leaves().take(20).map(|(_, column)| column.to_string()).collect();
                let more = if self.leaves().nth(20).is_some() { ", …" } else { "" };
                format!("the columns are {}{more}", names.join(", "))
            }
        }
    }

    /// The fields that hold these columns, with structs cut down to the members needed.
    pub fn project(&self, columns: &BTreeSet<ColumnId>) -> Vec<Field> {
        fn keep(fields: &[Field], wanted: &BTreeSet<ColumnId>, all: bool, next_id: &mut ColumnId) -> Vec<Field> {
            let mut kept = Vec::new();
            for field in fields {
                let whole = all || wanted.contains(next_id);
                *next_id += 1;
                if let Type::Struct(members) = &field.ty {
                    let members = keep(members, wanted, whole, next_id);
                    if whole || !members.is_empty() {
                        kept.push(Field { ty: Type::Struct(members), ..field.clone() });
                    }
                } else if whole {
                    kept.push(field.clone());
                }
            }
            kept
        }
        keep(&self.fields, columns, false, &mut 0)
    }
}

impl std::ops::Index<ColumnId> for Schema {
    type Output = Column;

    fn index(&self, id: ColumnId) -> &Column {
        &self.columns[id]
    }
}

impl Column {
    /// The field id, or else the name in data files. It is stored, and outlasts a renaming.
    pub fn stable_name(&self) -> String {
        self.field.id.map_or_else(|| self.physical_path.join("."), |id| id.to_string())
    }

    /// The column's values in a batch; null wherever a struct around it is null.
    pub fn values_in(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let missing = || Error::internal(format!("column {self} was not read"));
        let mut array = batch.column_by_name(&self.path[0]).ok_or_else(missing)?.clone();
        for name in &self.path[1..] {
            let member = array.as_struct_opt().and_then(|parent| parent.column_by_name(name)).ok_or_else(missing)?;
            array = if array.null_count() == 0 || member.data_type() == &DataType::Null {
                member.clone()
            } else {
                nullif(member, &is_null(&array)?)?
            };
        }
        Ok(array)
    }
}

/// The name as SQL spells it.
impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&dotted(&self.path))
    }
}

/// The Arrow schema of batches with these fields.
pub fn arrow_schema(fields: &[Field]) -> SchemaRef {
    Arc::new(arrow::datatypes::Schema::new(fields.iter().map(Field::to_arrow).collect::<Vec<_>>()))
}

fn lowercase(path: &[String]) -> Vec<String> {
    path.iter().map(|name| name.to_lowercase()).collect()
}

fn add_columns(fields: &[Field], parent: Option<&Column>, columns: &mut Vec<Column>) {
    for field in fields {
        let below =
            |above: Option<&Vec<String>>, name: &String| above.into_iter().flatten().chain([name]).cloned().collect();
        let column = Column {
            path: below(parent.map(|parent| &parent.path), &field.name),
            physical_path: below(parent.map(|parent| &parent.physical_path), &field.physical_name),
            field: field.clone(),
            nullable: field.nullable || parent.is_some_and(|parent| parent.nullable),
        };
        columns.push(column.clone());
        if let Type::Struct(members) = &field.ty {
            add_columns(members, Some(&column), columns);
        }
    }
}
