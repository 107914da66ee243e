//! The properties of predictive optimization.

/// Whether reads record their use, and large writes are clustered.
pub const PREDICTIVE_OPTIMIZATION: &str = "lakeskip.predictiveOptimization";

/// The keys that `maintain`, large writes and a plain OPTIMIZE cluster by; or `auto`, to let `maintain` choose.
pub const ZORDER_BY: &str = "lakeskip.zorderBy";

/// For each of those keys, how many times as finely it is cut as one of weight 1.
pub const ZORDER_WEIGHTS: &str = "lakeskip.zorderWeights";

/// The queries that the cuts on those keys are fitted to, as JSON that `advise` writes. Empty for none.
pub const ZORDER_QUERIES: &str = "lakeskip.zorderQueries";

/// The size of the files that are clustered by those keys.
pub const ZORDER_FILE_SIZE: &str = "lakeskip.zorderFileSize";

/// The value of [`ZORDER_BY`] that lets `maintain` choose.
pub const AUTO: &str = "auto";

/// The largest of [`ZORDER_WEIGHTS`].
pub(crate) const MAX_WEIGHT: u32 = 64;

/// A JSON object of the properties that `maintain` set. One that has another value by now is a user's.
pub const CHOSEN: &str = "lakeskip.chosen";

/// Reads a value of [`ZORDER_WEIGHTS`].
pub fn parse_weights(list: &str) -> Option<Vec<u32>> {
    list.split(',').map(|text| text.trim().parse().ok().filter(|weight| (1..=MAX_WEIGHT).contains(weight))).collect()
}
