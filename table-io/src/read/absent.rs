//! Columns that a data file lacks. They read as null, which is right for a column that was added after the file. But a
//! column that is looked for under a wrong name looks just the same, and a rewrite would make its nulls permanent.

use std::collections::HashMap;
use std::sync::Mutex;

use arrow::datatypes::{DataType, Fields};
use skipping_core::backend::{DataFile, StoredColumn};
use skipping_core::error::{Error, Result};
use skipping_core::schema::{ColumnId, Field, Type};

use crate::convert::{Origin, field_id};
use crate::resources::lock;
use crate::source::DynBackend;

/// The leaves that each file lacks, by the file's key.
pub type AbsentByFile = HashMap<String, Vec<ColumnId>>;

/// What the files of an operation were found to lack. It is held against their statistics before the commit.
#[derive(Default)]
pub struct AbsentColumns(Mutex<AbsentByFile>);

impl AbsentColumns {
    /// Notes the leaves that a file lacks, and fails if none of its columns is the table's.
    pub(super) fn note(&self, table: &DynBackend, file: &DataFile, columns: &Fields, origin: &Origin) -> Result<()> {
        let mut finder = AbsentLeafFinder { origin, next_id: 0, absent: Vec::new() };
        finder.visit(table.info().schema.fields(), Some(columns), true);
        if !finder.absent.is_empty() {
            require_a_known_column(table, columns, origin)?;
            lock(&self.0).insert(file.key.clone(), finder.absent);
        }
        Ok(())
    }

    /// Adds what a task found.
    pub fn extend(&self, more: AbsentByFile) {
        lock(&self.0).extend(more);
    }

    /// What has been noted since the last call.
    pub fn take(&self) -> AbsentByFile {
        std::mem::take(&mut lock(&self.0))
    }
}

/// Walks the table's fields in the order of their column ids.
struct AbsentLeafFinder<'a> {
    origin: &'a Origin<'a>,
    next_id: ColumnId,
    absent: Vec<ColumnId>,
}

impl AbsentLeafFinder<'_> {
    /// `columns` is `None` inside a struct that the file lacks.
    fn visit(&mut self, fields: &[Field], columns: Option<&Fields>, top_level: bool) {
        for (likely_place, field) in fields.iter().enumerate() {
            let id = self.next_id;
            self.next_id += 1;
            let found = columns.and_then(|columns| Some(&columns[self.origin.find(columns, field, likely_place)?]));
            match (&field.ty, found.map(|column| column.data_type())) {
                (Type::Struct(members), Some(DataType::Struct(stored))) => self.visit(members, Some(stored), false),
                (Type::Struct(members), _) => self.visit(members, None, false),
                (Type::Void, _) | (_, Some(_)) => {}
                (_, None) if self.origin.constant(field, top_level).is_some() => {}
                (_, None) => self.absent.push(id),
            }
        }
    }
}

fn require_a_known_column(table: &DynBackend, columns: &Fields, origin: &Origin) -> Result<()> {
    let info = table.info();
    // Partition values and row ids are found whether or not the names of the other columns are understood.
    let mut accounted_for = Vec::new();
    for field in info.schema.fields() {
        match origin.find(columns, field, 0) {
            Some(place) if origin.constant(field, true).is_some() => accounted_for.push(place),
            Some(_) => return Ok(()),
            None => {}
        }
    }
    accounted_for.extend(info.lineage.iter().flatten().filter_map(|field| origin.find(columns, field, 0)));
    let unknown = columns.iter().enumerate().find(|&(position, column)| {
        let stored = StoredColumn { name: column.name(), id: field_id(column), position };
        !accounted_for.contains(&position) && !table.was_dropped(&stored)
    });
    match unknown {
        None => Ok(()),
        Some((_, column)) => Err(Error::unsupported(format!(
            "it has none of the table's columns, but others such as `{}` that the table is not known to have had, \
             so all its values would become null; check the table's column mapping, or take the file out of the \
             table with the engine that added it",
            column.name()
        ))),
    }
}
