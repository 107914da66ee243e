//! Reports as text for people, shared by the command and the Python package. The wording may change.

pub mod advice;
pub mod escape;
pub mod grid;
pub mod reports;
