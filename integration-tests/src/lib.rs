//! This crate has only tests: `tests/suite` in Rust, and `interop` in Python, which `run` starts.

/// The README's Rust example is compiled.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
