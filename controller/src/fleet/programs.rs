//! The agent programs that the controller can hand out.

use std::{collections::HashMap, fs::File, path::PathBuf, time::SystemTime};

use slipway_messages::{command::Architecture, values::Sha256};
use tokio::sync::Mutex;

pub struct Programs {
    directory: PathBuf,
    /// Anyone may ask for an agent, and must not be able to make the controller hash one each time.
    sums: Mutex<HashMap<PathBuf, (SystemTime, Sha256)>>,
}

pub struct Program {
    pub architecture: Architecture,
    pub path: PathBuf,
    pub sum: Sha256,
}

impl Programs {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, sums: Mutex::default() }
    }

    /// For each architecture, the one in the directory; or else the one that is installed with the controller.
    pub async fn list(&self) -> Vec<Program> {
        let (mut sums, mut agents) = (self.sums.lock().await, Vec::new());
        for architecture in [Architecture::Amd64, Architecture::Arm64] {
            let name = format!("slipway-agent-{}", architecture.as_str());
            let installed = match std::env::consts::ARCH.parse() == Ok(architecture) {
                true => "slipway-agent".into(),
                false => format!("../lib/slipway/{name}"),
            };
            let installed = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.join(installed)));
            let mut places = [self.directory.join(name)].into_iter().chain(installed);
            let Some((modified, path)) = places.find_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)))
            else {
                continue;
            };
            if sums.get(&path).is_none_or(|(known, _)| *known != modified) {
                let file = path.clone();
                let Ok(Ok(sum)) = tokio::task::spawn_blocking(|| File::open(file).and_then(Sha256::of)).await else {
                    continue;
                };
                sums.insert(path.clone(), (modified, sum));
            }
            agents.push(Program { architecture, sum: sums[&path].1.clone(), path });
        }
        agents
    }
}
