//! Renews the certificate of this machine's broker. A standby does that too.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use slipway_model::pki;
use tokio::sync::Notify;
use tracing::{info, warn};

use crate::{
    accounts::Role,
    broker,
    directory::{CERTIFICATE_LIFE, Directory, Keys, write},
};

const INTERVAL: Duration = Duration::from_secs(3600);
const RETRY_AFTER: Duration = Duration::from_secs(10);

impl Directory {
    pub fn broker_expiry(&self) -> Result<Timestamp> {
        let path = self.broker_certificate();
        pki::expiry(&fs::read_to_string(&path)?).with_context(|| format!("{} holds no certificate", path.display()))
    }

    /// It is there from before the certificate is replaced until the broker has read the new one.
    fn reload_mark(&self) -> PathBuf {
        self.broker_certificate().with_file_name("reload")
    }

    /// Once a third of its life is left.
    fn renew_if_due(&self, keys: &Keys) -> Result<()> {
        if !self.broker_expiry().is_ok_and(|expiry| expiry > Timestamp::now() + CERTIFICATE_LIFE / 3) {
            write(&self.reload_mark(), "")?;
            self.write_broker_certificate(keys)?;
        }
        Ok(())
    }
}

pub async fn keep_renewing(directory: &Directory, keys: &Keys) {
    loop {
        let result = renew(directory, keys).await;
        if let Err(error) = &result {
            warn!("cannot renew the broker's certificate: {error:#}");
        }
        tokio::time::sleep(if result.is_ok() { INTERVAL } else { RETRY_AFTER }).await;
    }
}

async fn renew(directory: &Directory, keys: &Keys) -> Result<()> {
    directory.renew_if_due(keys)?;
    if !directory.reload_mark().exists() {
        return Ok(());
    }
    let options = broker::options(directory, keys, Role::System, Arc::<Notify>::default())?;
    let client = options.connect(&keys.site.own_brokers()[0]).await;
    let client = client.context("the broker has yet to read it")?;
    broker::order(&client, format!("$SYS.REQ.SERVER.{}.RELOAD", client.server_info().server_id), String::new()).await?;
    info!("renewed the broker's certificate");
    Ok(fs::remove_file(directory.reload_mark())?)
}
