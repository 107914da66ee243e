//! Moving rows into new files, in their old order or clustered. OPTIMIZE and large writes share it.

mod arrange;
mod cluster;
mod fit;
mod fitted;
mod group;
mod load;
mod rewriter;
mod scatter;
mod sort_key;
mod source;
mod spec;

pub(crate) use cluster::{Clusterer, ResourceBudget};
pub(crate) use fit::{Correction, FitStep, Fitting};
pub(crate) use fitted::{Fitted, STRAY_ROWS_ONE_IN, fingerprint, newest_start};
pub(crate) use group::Group;
pub(crate) use load::{CellLoad, Destination};
pub(crate) use rewriter::Rewriter;
pub(crate) use scatter::Scatter;
pub(crate) use source::{GroupSlice, GroupSource, PART_POSITION_BITS};
pub(crate) use spec::ClusteringSpec;
