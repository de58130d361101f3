//! The broker's configuration, rendered from broker-config/, and its certificate.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Directory, Keys, write, write_as};

const SINGLE: &str = include_str!("../../../../broker-config/nats-server.conf");
const CLUSTER: &str = include_str!("../../../../broker-config/cluster.conf");

impl Directory {
    /// With its key, so that the two are replaced in one step.
    pub fn broker_certificate(&self) -> PathBuf {
        self.path().join("broker/tls/server.pem")
    }

    /// By its configuration, since the broker's user may not read the keys.
    pub fn broker_is_clustered(&self) -> Result<bool> {
        Ok(self.read_broker_config()?.lines().any(|line| line.starts_with("cluster {")))
    }

    fn read_broker_config(&self) -> Result<String> {
        let file = self.broker_config();
        std::fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))
    }

    /// The file to start nats-server with. If the configuration does not limit the store, it is a copy that does, since
    /// the broker's user may not change the original.
    pub fn effective_broker_config(&self) -> Result<PathBuf> {
        let (config, copy) = (self.read_broker_config()?, self.broker_data().join("nats-server.conf"));
        if config.contains("max_file") {
            return Ok(self.broker_config());
        }
        let limit = SINGLE.lines().find(|line| line.contains("max_file_store")).context("the template has a limit")?;
        write(&copy, &config.replacen("\njetstream {\n", &format!("\njetstream {{\n{limit}\n"), 1))?;
        Ok(copy)
    }

    pub(crate) fn write_broker_certificate(&self, keys: &Keys) -> Result<()> {
        let server = keys.server_credential("Slipway broker")?;
        // The group is the broker's, where that has a user of its own.
        write_as(&self.broker_certificate(), (server.certificate + server.key.expose()).as_bytes(), 0o640)
    }

    pub(crate) fn write_broker(&self, keys: &Keys) -> Result<()> {
        let (broker, site) = (self.path().join("broker"), &keys.site);
        self.write_broker_certificate(keys)?;
        write(&broker.join("tls/ca.crt"), keys.ca())?;

        let listen = |port| SocketAddr::new(site.loopback_only().unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port);
        let path = |name| broker.join(name).to_str().map(Value::from).context("the directory's name is not UTF-8");
        let route_port = site.route_port.unwrap_or_default();
        let routes = site.servers.iter().skip(1).map(|host| format!("nats-route://{}", host.with_port(route_port)));
        let mut values = json!({
            "name": site.servers.first().map_or("slipway".into(), |server| server.as_str().replace(['.', ':'], "_")),
            "listen": listen(site.port),
            "route_listen": listen(route_port),
            "routes": routes.collect::<Vec<_>>(),
            "certificate": path("tls/server.pem")?,
            "ca": path("tls/ca.crt")?,
            "store": path("data")?,
            "accounts": path("data/accounts")?,
        });
        keys.accounts.for_config()?.into_iter().for_each(|(name, value)| values[name] = value.into());
        let template = if site.servers.is_empty() { SINGLE.into() } else { format!("{SINGLE}\n{CLUSTER}") };
        // In one sweep, so that a value which itself holds braces stays as it is.
        let parts = template.split("{{").map(|part| match part.split_once("}}") {
            None => Ok(part.to_owned()),
            Some((name, rest)) => {
                Ok(format!("{}{rest}", values.get(name).with_context(|| format!("no value for {name}"))?))
            }
        });
        write(&self.broker_config(), &parts.collect::<Result<String>>()?)
    }
}
