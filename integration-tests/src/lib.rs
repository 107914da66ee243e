//! This crate has only tests: `tests/suite` in Rust, and `interop` in Python, which `run` starts.

/// The manual's Rust examples are compiled here, and run by `interop/test_docs.py`.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;
