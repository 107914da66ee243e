//! The statistics JSON of an `add` action.
//!
//! It has no place for NaN counts, infinite bounds, the largest number beside a NaN, or the bounds of
//! booleans and binary values. We keep those in the tag [`EXTRA_TAG`], in the same shape. A tag
//! survives every form of checkpoint, and these are facts about a file that never changes, so they
//! stay true whoever carries them on.

mod decode;
mod encode;
mod raw;

pub(crate) use decode::Decoder;
pub(crate) use encode::encode;

/// A JSON object with any of `nanCount`, `minValues` and `maxValues`.
pub(crate) const EXTRA_TAG: &str = "lakeskip.stats";

#[cfg(test)]
mod tests;
