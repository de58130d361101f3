//! Many agents in one process, for the benchmarks.

fn main() -> anyhow::Result<()> {
    slipway_agent::simulate()
}
