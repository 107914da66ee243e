//! One conformance suite for both backends, through their public APIs.
//!
//! Tables are in temporary folders, or in the S3 bucket that `LAKESKIP_TEST_S3` describes.

#![allow(clippy::unwrap_used, clippy::panic)]

/// Makes a test for each format of every `async fn(Lake)` named.
macro_rules! on_both_formats {
    ($($test:ident),+ $(,)?) => {
        on_both_formats!(delta, Delta: $($test),+);
        on_both_formats!(iceberg, Iceberg: $($test),+);
    };
    ($module:ident, $format:ident: $($test:ident),+) => {
        mod $module {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::lake::Lake::new(crate::lake::Format::$format)).await;
            })+
        }
    };
}

mod awkward;
mod bad_input;
mod content;
mod delta_log;
mod delta_spellings;
mod distributed;
mod faults;
mod fitted;
mod generate;
mod iceberg_properties;
mod inside_files;
mod job;
mod lake;
mod layers;
mod limits;
mod optimize;
mod predictive;
mod properties;
mod races;
mod random;
mod released;
mod requests;
mod sieve;
mod spark_tables;
mod store;
mod typed;
mod worth;
