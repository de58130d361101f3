fn main() -> std::process::ExitCode {
    slipway_agent::main()
}
