//! Databricks SQL: the maintenance statements, and the syntax of predicates and column lists.

mod metered;
mod syntax;

pub use metered::Metered;
pub use syntax::{
    chain, check_size, column_names, on_large_stack, point_at, split_names, tokens, unbracketed, with_parsed,
    without_mark,
};
pub(crate) use syntax::{stored_column_names, with_expression};

/// Text as a SQL string constant.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

/// Joins name parts, with backticks around those that need them.
pub fn dotted(path: &[String]) -> String {
    let quoted = |name: &String| {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && name.starts_with(|c: char| !c.is_ascii_digit());
        if plain { name.clone() } else { in_backticks(name) }
    };
    path.iter().map(quoted).collect::<Vec<_>>().join(".")
}

/// One part of a name, quoted.
pub(crate) fn in_backticks(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
