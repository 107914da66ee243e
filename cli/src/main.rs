//! The `lakeskip` command.
//!
//! It keeps the system allocator: mimalloc is no faster, and takes twice the memory.

fn main() -> std::process::ExitCode {
    lakeskip::run(std::env::args_os()).into()
}
