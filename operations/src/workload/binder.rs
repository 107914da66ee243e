//! What one table can use of a workload's conditions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use skipping_core::predicate::{ColumnUse, Operator, Predicate};
use skipping_core::schema::Schema;

use super::condition::Condition;
use super::spelling::Test;

pub(super) struct Binder<'a> {
    schema: &'a Arc<Schema>,
    /// Whether each test, known by its SQL, binds, and could skip a file.
    can_skip: HashMap<String, bool>,
}

impl<'a> Binder<'a> {
    pub(super) fn new(schema: &'a Arc<Schema>) -> Self {
        Self { schema, can_skip: HashMap::new() }
    }

    fn knows(&self, test: &Test) -> bool {
        test.columns.iter().all(|path| self.schema.has_path(path))
    }

    pub(super) fn knows_a_column(&self, condition: &Condition<Test>) -> bool {
        condition.tests().into_iter().any(|test| self.knows(test))
    }

    fn can_skip(&mut self, test: &Test) -> bool {
        let binds = || test.predicate.bind(self.schema).is_ok_and(|filter| !filter.has_opaque_part());
        self.knows(test) && *self.can_skip.entry(test.predicate.to_string()).or_insert_with(binds)
    }

    /// The predicate of the tests whose constants are known, and the other tests.
    pub(super) fn restrict(&mut self, condition: &Condition<Test>) -> (Option<Predicate>, Vec<ColumnUse>) {
        let known = condition.weakened(&mut |test| self.can_skip(test).then(|| test.predicate.clone()));
        let parts = if let Condition::All(parts) = condition { parts } else { std::slice::from_ref(condition) };
        let blanks: BTreeSet<ColumnUse> = parts.iter().filter_map(|part| self.blank(part)).collect();
        (known.map(combined), blanks.into_iter().collect())
    }

    fn blank(&mut self, condition: &Condition<Test>) -> Option<ColumnUse> {
        match condition {
            Condition::Test(test) if self.knows(test) && !self.can_skip(test) => {
                Some(ColumnUse { column: self.schema.find(&test.columns[0]).ok()?, operator: test.operator? })
            }
            Condition::All(parts) if parts.len() == 1 => self.blank(&parts[0]),
            Condition::Any(parts) => {
                let uses: BTreeSet<ColumnUse> = parts.iter().map(|part| self.blank(part)).collect::<Option<_>>()?;
                let only =
                    uses.first().filter(|only| uses.len() == 1 && only.operator == Operator::Equal { values: 1 })?;
                Some(ColumnUse { operator: Operator::Equal { values: parts.len() }, ..*only })
            }
            _ => None,
        }
    }
}

fn combined(condition: Condition<Predicate>) -> Predicate {
    match condition {
        Condition::All(parts) => Predicate::all(parts.into_iter().map(combined)),
        Condition::Any(parts) => Predicate::any(parts.into_iter().map(combined)),
        Condition::Test(test) => test,
    }
}
