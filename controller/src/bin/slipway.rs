//! The operator's command line.

fn main() -> std::process::ExitCode {
    slipway_addons::serve_if_child().unwrap_or_else(slipway_cli::main)
}
