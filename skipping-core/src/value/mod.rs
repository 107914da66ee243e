//! Single values, and the one order that the collector, the pruner and the row filter share.

mod arrays;
pub mod number;
pub mod time;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

pub use arrays::values_of;

/// A value that is not null. Its [`Type`](crate::schema::Type) gives it meaning.
///
/// `==` is identity, under which -0.0 and 0.0 differ; [`Value::compare`] is SQL's order.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Value {
    /// A boolean.
    Bool(bool),
    /// An integer, the unscaled digits of a decimal, or the ticks of a date, time or timestamp.
    Int(i128),
    /// A float or a double.
    Float(f64),
    /// A string.
    Text(String),
    /// A binary, fixed or UUID value.
    Bytes(Vec<u8>),
}

impl Value {
    pub(crate) const NAN: Self = Self::Float(f64::NAN);

    /// Spark SQL's order: NaN is above every number and equal to itself, -0.0 equals 0.0, and
    /// strings compare by their UTF-8 bytes. Both values must be of one type.
    #[inline]
    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan())),
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            _ => self.as_bytes().cmp(other.as_bytes()),
        }
    }

    /// Whether this is a float that is not a number.
    pub fn is_nan(&self) -> bool {
        matches!(self, Self::Float(value) if value.is_nan())
    }

    /// The bytes of a string or binary value; nothing for the other types.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
            _ => &[],
        }
    }

    /// The integer inside, if there is one.
    pub fn as_int(&self) -> Option<i128> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    /// A number that grows with the value, for measuring distances. Strings and bytes that start with `shared` lie
    /// from 0 to 1, by their next six bytes.
    pub fn to_number(&self, shared: &[u8]) -> f64 {
        match (self, self.as_bytes().strip_prefix(shared)) {
            (Self::Int(number), _) => *number as f64,
            (Self::Float(number), _) if !number.is_nan() => *number,
            (Self::Float(_), _) => f64::INFINITY,
            (Self::Bool(flag), _) => f64::from(u8::from(*flag)),
            (_, Some(rest)) => rest.iter().take(6).rev().fold(0.0, |sum, &byte| (sum + f64::from(byte)) / 256.0),
            (_, None) if self.as_bytes() < shared => -1.0,
            (_, None) => 2.0,
        }
    }

    /// The bytes that this string or binary value and another both start with.
    pub fn shared_prefix(&self, other: &Self) -> &[u8] {
        let length = self.as_bytes().iter().zip(other.as_bytes()).take_while(|(a, b)| a == b).count();
        &self.as_bytes()[..length]
    }

    /// The first `length` characters of a string or bytes of a binary value: a lower bound.
    pub fn prefix(&self, length: usize) -> Self {
        match self {
            Self::Text(text) => Self::Text(text.chars().take(length).collect()),
            Self::Bytes(bytes) => Self::Bytes(bytes[..length.min(bytes.len())].to_vec()),
            other => other.clone(),
        }
    }

    /// The least value above everything that starts with this string or binary value, if any is.
    pub fn after_prefix(&self) -> Option<Self> {
        match self {
            Self::Text(text) => {
                // A range of chars steps over the surrogates.
                let (at, next) = text.char_indices().rev().find_map(|(at, c)| Some((at, (c..=char::MAX).nth(1)?)))?;
                Some(Self::Text(format!("{}{next}", &text[..at])))
            }
            Self::Bytes(bytes) => {
                let at = bytes.iter().rposition(|&byte| byte < u8::MAX)?;
                Some(Self::Bytes([&bytes[..at], &[bytes[at] + 1]].concat()))
            }
            _ => None,
        }
    }

    /// An upper bound of at most `length` characters or bytes: the value itself if it fits.
    pub fn shortened_upper_bound(&self, length: usize) -> Option<Self> {
        let prefix = self.prefix(length);
        if prefix == *self { Some(prefix) } else { prefix.after_prefix() }
    }
}

fn float_identity(value: f64) -> u64 {
    if value.is_nan() { f64::NAN.to_bits() } else { value.to_bits() }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => float_identity(*a) == float_identity(*b),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other) && self.compare(other).is_eq(),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Bool(value) => value.hash(state),
            Self::Int(value) => value.hash(state),
            Self::Float(value) => float_identity(*value).hash(state),
            Self::Text(_) | Self::Bytes(_) => self.as_bytes().hash(state),
        }
    }
}

#[cfg(test)]
mod tests;
