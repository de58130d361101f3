//! containerd's config.toml, edited so that all else in it stays, comments too.

use anyhow::{Context, Result, bail, ensure};
use slipway_messages::command::Login;
use toml_edit::{DocumentMut, Item, Table, TableLike, value};

/// containerd 1.7 and 2 both read this.
const NEW: &str = r#"version = 2

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
"#;
const HOSTS: &str = "/etc/containerd/certs.d";
const CRI: &str = "io.containerd.grpc.v1.cri";

pub struct Config(DocumentMut);

impl Config {
    pub fn new() -> Self {
        Self(NEW.parse().expect("valid TOML"))
    }

    /// The error quotes nothing, since the file may hold passwords.
    pub fn parse(text: &str) -> Result<Self> {
        text.parse().map(Self).map_err(|error: toml_edit::TomlError| {
            let line = error.span().map_or(0, |span| text.bytes().take(span.start).filter(|b| *b == b'\n').count());
            anyhow::anyhow!("it is not valid TOML at line {}", line + 1)
        })
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }

    /// Docker's package of containerd comes with Kubernetes's interface turned off.
    pub fn enable_cri(&mut self) {
        let is_cri = |plugin: &toml_edit::Value| plugin.as_str().is_some_and(|name| ["cri", CRI].contains(&name));
        if let Some(disabled) = self.0.get_mut("disabled_plugins").and_then(Item::as_array_mut) {
            disabled.retain(|plugin| !is_cri(plugin));
        }
    }

    pub fn set_sandbox_image(&mut self, image: &str) -> Result<()> {
        match self.version()? {
            2 => set(self.images(&[])?, "sandbox_image", image),
            _ => set(self.images(&["pinned_images"])?, "sandbox", image),
        }
        Ok(())
    }

    /// The first directory in which containerd looks for hosts.toml files. One is set if there is none.
    pub fn hosts_directory(&mut self) -> Result<String> {
        let registry = self.images(&["registry"])?;
        let given = registry.get("config_path").and_then(Item::as_str).and_then(|paths| paths.split(':').next());
        if let Some(directory) = given.filter(|directory| !directory.is_empty()) {
            return Ok(directory.trim_end_matches('/').into());
        }
        let entries =
            |key: &str| registry.get(key).and_then(Item::as_table_like).into_iter().flat_map(|table| table.iter());
        ensure!(
            entries("mirrors").next().is_none() && entries("configs").all(|(_, config)| config.get("tls").is_none()),
            "it has `registry.mirrors` or `registry.configs.*.tls`, which containerd does not allow beside hosts.toml files; move them to the manifest"
        );
        set(registry, "config_path", HOSTS);
        Ok(HOSTS.into())
    }

    /// hosts.toml has no place for a login that works with registries which hand out tokens.
    pub fn set_login(&mut self, host: &str, login: Option<&Login>) -> Result<()> {
        match login {
            Some(Login { username, password }) => {
                let auth = self.images(&["registry", "configs", host, "auth"])?;
                set(auth, "username", username);
                set(auth, "password", password.expose());
            }
            None => drop(self.images(&["registry", "configs", host])?.remove("auth")),
        }
        Ok(())
    }

    fn version(&mut self) -> Result<i64> {
        match self.0.get("version").and_then(Item::as_integer) {
            Some(version @ 2..) => Ok(version),
            None if !self.0.contains_key("plugins") => {
                self.0["version"] = value(2);
                Ok(2)
            }
            _ => {
                bail!("it is in the first format, which Slipway does not edit; `containerd config migrate` converts it")
            }
        }
    }

    /// A table below that of the plugin that pulls images.
    fn images(&mut self, path: &[&str]) -> Result<&mut dyn TableLike> {
        let plugin = if self.version()? == 2 { CRI } else { "io.containerd.cri.v1.images" };
        ["plugins", plugin].iter().chain(path).try_fold(self.0.as_table_mut() as &mut dyn TableLike, |table, key| {
            if !table.contains_key(key) {
                let mut new = Table::new();
                new.set_implicit(true);
                // containerd 1 cannot read an IPv6 address in a table's heading.
                new.set_dotted(key.contains('[') || table.is_dotted());
                table.insert(key, Item::Table(new));
            }
            table.get_mut(key).and_then(Item::as_table_like_mut).with_context(|| format!("`{key}` is not a table"))
        })
    }
}

fn set(table: &mut dyn TableLike, key: &str, text: &str) {
    if table.get(key).and_then(Item::as_str) != Some(text) {
        table.insert(key, value(text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_sandbox(text: &str) -> Result<String> {
        let mut config = Config::parse(text)?;
        config.enable_cri();
        config.set_sandbox_image("r/pause:1").map(|()| config.text())
    }

    #[test]
    fn keeps_what_else_is_there_and_changes_nothing_twice() {
        let once = with_sandbox("# mine\ndisabled_plugins = [\"cri\"]\nroot = '/x'\n").unwrap();
        let expected = "# mine\ndisabled_plugins = []\nroot = '/x'\nversion = 2\n\n[plugins.\"io.containerd.grpc.v1.cri\"]\nsandbox_image = \"r/pause:1\"\n";
        assert_eq!([&once, &with_sandbox(&once).unwrap()], [expected; 2]);
    }

    #[test]
    fn keeps_the_operators_hosts_directories_and_refuses_what_cannot_stand_beside_them() {
        let with = |line: &str| Config::parse(&format!("version = 2\n[plugins.'{CRI}'.registry]\n{line}\n")).unwrap();
        let mut config = with("config_path = '/etc/hosts.d/:/etc/docker/certs.d'");
        assert_eq!(config.hosts_directory().unwrap(), "/etc/hosts.d");
        assert!(config.text().contains(":/etc/docker/certs.d"));
        assert_eq!(with("configs.a.auth.username = 'b'").hosts_directory().unwrap(), HOSTS);
        assert!(with("configs.a.tls.ca_file = '/b'").hosts_directory().is_err());
    }

    #[test]
    fn follows_the_files_own_version() {
        assert!(
            with_sandbox("version = 3")
                .unwrap()
                .contains("[plugins.\"io.containerd.cri.v1.images\".pinned_images]\nsandbox =")
        );
        assert!(with_sandbox("[plugins.cri]").unwrap_err().to_string().contains("first format"));
        assert_eq!(with_sandbox("\npassword = hunter2").unwrap_err().to_string(), "it is not valid TOML at line 2");
    }
}
