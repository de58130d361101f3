//! The controller.

fn main() -> std::process::ExitCode {
    slipway_addons::serve_if_child().unwrap_or_else(slipway_controller::main)
}
