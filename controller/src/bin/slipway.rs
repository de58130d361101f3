//! The operator's command line.

fn main() -> std::process::ExitCode {
    slipway_controller::serve_if_child().unwrap_or_else(slipway_controller::cli_main)
}
