//! The controller.

fn main() -> std::process::ExitCode {
    slipway_controller::controller_main()
}
