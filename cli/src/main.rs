//! The `lakeskip` command.

fn main() -> std::process::ExitCode {
    lakeskip::run(std::env::args_os()).into()
}
