//! Databricks SQL: the maintenance statements, and the syntax of predicates and column lists.

mod metered;
mod statement;
mod syntax;

pub(crate) use metered::Metered;
pub use statement::{Action, Statement, TableName, parse_statements};
pub use syntax::split_names;

pub use crate::schema::dotted;
pub(crate) use syntax::{
    chain, check_size, column_names, on_large_stack, point_at, stored_column_names, unbracketed, with_expression,
    without_mark,
};

/// Text as a SQL string constant.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

#[cfg(test)]
mod tests;
