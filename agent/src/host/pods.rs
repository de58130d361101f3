//! The pods on this machine, seen with no API server: through their manifests, processes and logs, and containerd.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use slipway_messages::{document::Node, paths, values::last_lines};

use super::{Host, MountInfo, Program};

const LOGS: &str = "/var/log/pods";
/// How long a container has to end by itself.
const GRACE: Duration = Duration::from_secs(20);

/// What matters of a manifest that kubeadm wrote.
pub struct StaticPod {
    pub image: String,
    /// The URL that the kubelet asks whether it is ready, if a patch has left it one.
    pub probe: Option<String>,
}

impl StaticPod {
    pub fn parse(manifest: &str) -> Result<Self> {
        let pod: Value = Node::parse(manifest).and_then(|tree| tree.read()).map_err(|fault| anyhow!("{fault}"))?;
        let container = &pod["spec"]["containers"][0];
        let probe = ["readinessProbe", "livenessProbe"].into_iter().find_map(|kind| {
            let get = container[kind].get("httpGet")?;
            let mut ports = container["ports"].as_array().into_iter().flatten();
            let port =
                ports.find(|port| port["name"] == get["port"]).map_or(&get["port"], |port| &port["containerPort"]);
            let host = get["host"].as_str().filter(|host| !["0.0.0.0", "::"].contains(host)).unwrap_or("localhost");
            let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
            let scheme = get["scheme"].as_str().unwrap_or("http").to_lowercase();
            Some(format!("{scheme}://{host}:{}{}", port.as_u64()?, get["path"].as_str()?))
        });
        Ok(Self { image: container["image"].as_str().context("the manifest names no image")?.into(), probe })
    }
}

fn ctr<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Program {
    Program::new("ctr", ["--namespace", "k8s.io"].into_iter().chain(arguments))
}

impl Host {
    /// Asks a health endpoint on this machine. It sends nothing, so it need not know who answers.
    pub fn ask_health(&self, url: &str) -> Result<()> {
        let client = reqwest::blocking::Client::builder().http1_only().no_proxy().tls_danger_accept_invalid_certs(true);
        let answer = client.timeout(Duration::from_secs(5)).build()?.get(url).send();
        let answer = answer.map_err(|error| anyhow!("{url}: {}", anyhow::Error::from(error).root_cause()))?;
        match answer.status() {
            status if status.is_success() => Ok(()),
            status => {
                let text = answer.text().unwrap_or_default();
                let failed: String = text.lines().filter(|line| line.starts_with("[-]")).take(3).collect();
                Err(anyhow!("{url}: {status} {failed}"))
            }
        }
    }

    /// Whether any process has `NAME=VALUE` in its environment.
    pub fn has_process_with(&self, variable: &str) -> bool {
        let ids = self.list("/proc").unwrap_or_default().into_iter().filter(|name| name.parse::<u32>().is_ok());
        ids.filter_map(|id| std::fs::read(format!("/proc/{id}/environ")).ok())
            .any(|all| all.split(|byte| *byte == 0).any(|one| one == variable.as_bytes()))
    }

    pub fn has_process_named(&self, name: &str) -> bool {
        let mut ids = self.list("/proc").unwrap_or_default().into_iter().filter(|name| name.parse::<u32>().is_ok());
        ids.any(|id| self.text(format!("/proc/{id}/comm")).as_deref() == Some(name))
    }

    /// The kubelet then stops the pod's containers in good order, and makes the pod anew.
    pub fn end_sandbox(&self, id: &str) {
        // It may have ended by itself.
        ctr(["tasks", "kill", "--signal=KILL", id]).run().ok();
    }

    /// Ends those of this name in kube-system. The kubelet starts them again.
    pub fn restart_container(&self, name: &str) -> Result<()> {
        self.signal_container(name, "TERM")
    }

    pub fn kill_container(&self, name: &str) -> Result<()> {
        self.signal_container(name, "KILL")
    }

    /// The ids of those in kube-system, also of those that have ended.
    pub fn containers_named(&self, name: &str) -> Result<Vec<String>> {
        let filter = format!(
            r#"labels."io.kubernetes.container.name"=={name},labels."io.kubernetes.pod.namespace"==kube-system"#
        );
        Ok(ctr(["containers", "list", "--quiet", &filter]).run()?.lines().map(Into::into).collect())
    }

    /// The ids of the containers that run.
    pub fn tasks(&self) -> Result<Vec<String>> {
        Ok(ctr(["tasks", "list", "--quiet"]).run()?.lines().map(Into::into).collect())
    }

    fn signal_container(&self, name: &str, signal: &str) -> Result<()> {
        for id in &self.containers_named(name)? {
            ctr(["tasks", "kill", "--signal", signal, id]).run().ok();
        }
        Ok(())
    }

    /// A directory for each pod that this part of the control plane has had.
    pub fn log_directories(&self, component: &str) -> BTreeSet<PathBuf> {
        let pods = self.list(LOGS).unwrap_or_default().into_iter();
        let own = pods.filter(|pod| pod.starts_with(&format!("kube-system_{component}-")));
        own.map(|pod| Path::new(LOGS).join(pod).join(component)).collect()
    }

    /// How often the container of this directory has been restarted, and what it said last.
    pub fn container_log(&self, directory: &Path) -> Option<(u32, Vec<String>)> {
        let names = self.list(directory).ok()?;
        let runs: BTreeSet<u32> = names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
        let mut texts = runs.iter().rev().filter_map(|run| self.text(directory.join(format!("{run}.log"))));
        let lines = last_lines(&texts.find(|text| !text.is_empty()).unwrap_or_default(), 5);
        // Each line begins with a time, a stream and a flag.
        Some((*runs.last()?, lines.iter().filter_map(|line| line.splitn(4, ' ').nth(3)).map(Into::into).collect()))
    }

    /// Leaves the pods as a reboot would: with no container and no mount. The kubelet must be stopped.
    pub fn stop_pods(&self) -> Result<()> {
        if self.is_running("containerd.service")? {
            let (began, mut left) = (Instant::now(), self.tasks()?);
            // Any of these may fail because its task has just ended.
            left.iter().for_each(|task| drop(ctr(["tasks", "kill", task]).run()));
            while !left.is_empty() {
                anyhow::ensure!(began.elapsed() < GRACE * 3, "the container {} does not end", left[0]);
                if began.elapsed() > GRACE {
                    // `--all` goes by a cgroup, which on cgroup v1 systemd may have moved the first process out of.
                    for (task, all) in left.iter().flat_map(|task| [(task, "--all=false"), (task, "--all")]) {
                        ctr(["tasks", "kill", all, "--signal=KILL", task]).run().ok();
                    }
                }
                std::thread::sleep(Duration::from_millis(300));
                left = self.tasks()?;
            }
        }
        self.unmount_pods()
    }

    /// The directory of each pod. `pods` may be a link to a directory that holds other things too.
    pub fn pod_directories(&self) -> Result<Vec<PathBuf>> {
        let pods = self.resolve(Path::new(paths::KUBELET_DIR).join("pods"));
        let uids = self.list(&pods)?.into_iter().filter(|name| uuid::Uuid::try_parse(name).is_ok());
        Ok(uids.map(|uid| pods.join(uid)).filter(|pod| self.exists(pod.join("volumes"))).collect())
    }

    /// What the kubelet and storage drivers have mounted for pods, in the order of mounting.
    pub fn pod_mounts(&self) -> Result<Vec<MountInfo>> {
        let mut trees = self.pod_directories()?;
        trees.push(self.resolve(paths::KUBELET_DIR).join("plugins"));
        let is_a_pods =
            |mount: &MountInfo| trees.iter().any(|tree| mount.path.starts_with(tree) && mount.path != *tree);
        Ok(self.mounts()?.into_iter().filter(is_a_pods).collect())
    }

    pub fn unmount_pods(&self) -> Result<()> {
        for mount in self.pod_mounts()?.iter().rev() {
            // Where mounts propagate, one may have gone with another.
            if self.mounts()?.contains(mount) {
                Program::new("umount", [&mount.path]).run()?;
            }
        }
        Ok(())
    }

    /// Runs a program of an image that containerd has, with one directory of this machine at the same path.
    pub fn run_in_image(&self, image: &str, directory: &str, command: &[&str]) -> Result<()> {
        let (mount, id) = (format!("type=bind,src={directory},dst={directory},options=rbind:rw"), uuid::Uuid::new_v4());
        let id = format!("slipway-{id}");
        let arguments = ["run", "--rm", "--mount", &mount, image, &id];
        ctr(arguments.into_iter().chain(command.iter().copied())).timeout(Duration::from_secs(1800)).run().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_probe_by_a_ports_number_or_name() {
        let probe = |port: &str| {
            let probe = format!("{{httpGet: {{host: 'fd00::1', path: /readyz, port: {port}, scheme: HTTPS}}}}");
            let container = format!("{{image: i, ports: [{{name: p, containerPort: 6443}}], readinessProbe: {probe}}}");
            StaticPod::parse(&format!("spec: {{containers: [{container}]}}")).unwrap().probe.unwrap()
        };
        assert_eq!([probe("p"), probe("7")], ["https://[fd00::1]:6443/readyz", "https://[fd00::1]:7/readyz"]);
    }
}
