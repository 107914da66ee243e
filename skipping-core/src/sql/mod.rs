//! Databricks SQL: the maintenance statements, and the syntax of predicates and column lists.

mod statement;
mod syntax;

pub use statement::{Action, Statement, TableName, parse_statements};
pub use syntax::split_names;

pub use crate::schema::dotted;
pub(crate) use syntax::{column_names, point_at, with_expression};

/// Text as a SQL string constant.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

#[cfg(test)]
mod tests;
