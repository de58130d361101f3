//! Partitions, filesystems and mounts.

pub fn partitions(_: &mut super::Pass, _: &slipway_messages::command::Partitions) -> anyhow::Result<()> {
    anyhow::bail!("not written")
}

pub fn filesystem(_: &mut super::Pass, _: &slipway_messages::command::Filesystem) -> anyhow::Result<()> {
    anyhow::bail!("not written")
}

pub fn mount(_: &mut super::Pass, _: &slipway_messages::command::Mount) -> anyhow::Result<()> {
    anyhow::bail!("not written")
}
