//! The operator's command line.

fn main() -> std::process::ExitCode {
    slipway_controller::cli_main()
}
