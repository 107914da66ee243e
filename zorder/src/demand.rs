//! What queries ask of the keys: a few patterns, each with the places where its constants tend to fall.
//!
//! Tables store this as JSON, so the names and meanings of the fields must stay.

use serde::{Deserialize, Serialize};

/// The queries that a [`SplitTree`](crate::SplitTree) is fitted to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    /// For each key whose values grow with time, the greatest that the patterns reckon with.
    pub newest: Vec<Option<f64>>,
    /// The kinds of query.
    pub patterns: Vec<Pattern>,
}

/// Queries that test the same keys. The constants of one test are taken to say nothing about another's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pattern {
    /// How often they run.
    pub reads: f64,
    /// A row must pass all of these.
    pub tests: Vec<KeyTest>,
}

/// A test of one key, which a row passes if it lies in any of the spans.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyTest {
    /// The key's place among the keys.
    pub key: usize,
    /// Whether a null passes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nulls: bool,
    /// Whether the spans keep their distance from the key's newest value, as "the last 7 days" does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moves: bool,
    /// The values that pass.
    pub spans: Vec<Spans>,
}

/// Ranges of values whose ends are drawn at random. Where the zones' shares sum to less than 1, the rest are open ends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spans {
    /// How many one query has.
    pub count: u32,
    /// Where they begin, ascending.
    pub lows: Vec<Zone>,
    /// Where they end, ascending; `None` if each is a single value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub highs: Option<Vec<Zone>>,
}

/// A share of the constants, spread evenly from one value to another, both included.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Zone(pub f64, pub KeyValue, pub KeyValue);

/// A value of a key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum KeyValue {
    /// A number, a decimal's unscaled digits, the ticks of a date or time, or 0 and 1 for a boolean.
    Number(f64),
    /// A string.
    Text(String),
    /// A binary value.
    Bytes(Vec<u8>),
}

impl Demand {
    /// Whether it can be followed with so many keys.
    pub fn suits(&self, keys: usize) -> bool {
        self.newest.len() == keys && self.patterns.iter().flat_map(|pattern| &pattern.tests).all(|test| test.key < keys)
    }

    /// Takes note that a key has grown to `newest`, and moves the tests that keep up with it. Says whether it had grown.
    pub fn advance(&mut self, key: usize, newest: f64) -> bool {
        let Some(Some(known)) = self.newest.get_mut(key).filter(|known| known.is_some_and(|known| newest > known))
        else {
            return false;
        };
        let distance = newest - std::mem::replace(known, newest);
        let tests = self.patterns.iter_mut().flat_map(|pattern| &mut pattern.tests);
        for spans in tests.filter(|test| test.key == key && test.moves).flat_map(|test| &mut test.spans) {
            for Zone(_, from, to) in spans.lows.iter_mut().chain(spans.highs.iter_mut().flatten()) {
                for end in [from, to] {
                    if let KeyValue::Number(number) = end {
                        *number += distance;
                    }
                }
            }
        }
        true
    }
}
