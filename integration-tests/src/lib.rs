//! This crate has only tests: `tests/suite` in Rust, and `interop` in Python, which `run` starts.
