//! containerd's config.toml, edited so that all else in it stays, comments too.

use anyhow::{Context, Result, bail, ensure};
use slipway_messages::{command::Login, paths};
use toml_edit::{DocumentMut, Item, Table, TableLike, value};

/// containerd 1.7 and 2 both read this.
const NEW: &str = r#"version = 2

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
"#;
const HOSTS: &str = "/etc/containerd/certs.d";
const CRI: &str = "io.containerd.grpc.v1.cri";
const IMAGES: &str = "io.containerd.cri.v1.images";
const RUNC: &str = "io.containerd.runc.v2";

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

    /// Of hosts.toml files.
    pub fn listed_hosts_directories(&self) -> Vec<String> {
        let paths = [CRI, IMAGES]
            .iter()
            .find_map(|plugin| self.0.get("plugins")?.get(plugin)?.get("registry")?.get("config_path")?.as_str());
        paths.into_iter().flat_map(|paths| paths.split(':')).map(String::from).collect()
    }

    /// The second format has no such key, but containerd 2 reads the table of the third in it too.
    pub fn pull_without_transfer_service(&mut self) -> Result<()> {
        let images = self.table_of(IMAGES, &[])?;
        if images.get("use_local_image_pull").and_then(Item::as_bool) != Some(true) {
            images.insert("use_local_image_pull", value(true));
        }
        Ok(())
    }

    /// With any other, two programs manage the machine's cgroups, and the kubelet's view of them is unsteady.
    pub fn use_systemd_cgroups(&mut self) -> Result<()> {
        let name = self
            .runtime(&["containerd"])?
            .get("default_runtime_name")
            .and_then(Item::as_str)
            .unwrap_or("runc")
            .to_owned();
        // Once a runtime has a table, containerd 1 no longer fills in its type.
        let runtime = self.runtime(&["containerd", "runtimes", &name])?;
        if runtime.entry("runtime_type").or_insert(value(RUNC)).as_str() != Some(RUNC) {
            return Ok(());
        }
        let options = self.runtime(&["containerd", "runtimes", &name, "options"])?;
        if options.get("SystemdCgroup").and_then(Item::as_bool) != Some(true) {
            options.insert("SystemdCgroup", value(true));
        }
        Ok(())
    }

    /// Cilium, Calico and the others put their plugin in the standard directory, whatever containerd's is.
    pub fn leave_debians_cni_directory(&mut self) -> Result<()> {
        let cni = self.runtime(&["cni"])?;
        if cni.get("bin_dir").and_then(Item::as_str) == Some(paths::DEBIAN_CNI_PLUGIN_DIR) {
            set(cni, "bin_dir", paths::CNI_PLUGIN_DIR);
        } else if let Some(several) = cni.get_mut("bin_dirs").and_then(Item::as_array_mut)
            && several.iter().all(|directory| directory.as_str() != Some(paths::CNI_PLUGIN_DIR))
        {
            several.push(paths::CNI_PLUGIN_DIR);
        }
        Ok(())
    }

    /// Whether Slipway can edit it.
    pub fn has_known_format(&self) -> bool {
        self.0.get("version").and_then(Item::as_integer).map_or(!self.0.contains_key("plugins"), |version| version >= 2)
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
        self.table(IMAGES, path)
    }

    /// The same, of the plugin that runs pods.
    fn runtime(&mut self, path: &[&str]) -> Result<&mut dyn TableLike> {
        self.table("io.containerd.cri.v1.runtime", path)
    }

    /// In the second format, one plugin is both.
    fn table(&mut self, plugin: &str, path: &[&str]) -> Result<&mut dyn TableLike> {
        let plugin = if self.version()? == 2 { CRI } else { plugin };
        self.table_of(plugin, path)
    }

    fn table_of(&mut self, plugin: &str, path: &[&str]) -> Result<&mut dyn TableLike> {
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
    fn debians_file_gets_systemds_cgroups_and_the_standard_directory_once() {
        let adapted = |text: &str| {
            let mut config = Config::parse(text).unwrap();
            config.use_systemd_cgroups().and_then(|()| config.leave_debians_cni_directory()).unwrap();
            config.text()
        };
        let once = adapted(&format!("version = 2\n[plugins.'{CRI}'.cni]\nbin_dir = '/usr/lib/cni'\n"));
        assert!(
            once.contains("bin_dir = \"/opt/cni/bin\"") && once.contains(RUNC) && once.contains("SystemdCgroup = true")
        );
        assert_eq!([adapted(&once), adapted(NEW)], [&once, NEW]);
        let gvisor = format!(
            "version = 2\n[plugins.'{CRI}'.containerd]\ndefault_runtime_name = 'g'\nruntimes.g.runtime_type = 'io.containerd.runsc.v1'\n"
        );
        assert_eq!(adapted(&gvisor), gvisor);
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
