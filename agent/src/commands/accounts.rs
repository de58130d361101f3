//! Users and groups.

pub fn user(_: &mut super::Pass, _: &slipway_messages::command::User) -> anyhow::Result<()> {
    anyhow::bail!("not written")
}

pub fn group(_: &mut super::Pass, _: &slipway_messages::command::Group) -> anyhow::Result<()> {
    anyhow::bail!("not written")
}
