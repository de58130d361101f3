//! The release of nats-server that `slipway-controller setup` brings.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use slipway_messages::values::Sha256;

pub const VERSION: &str = "v2.15.3";
/// By Rust's name of the architecture. The sums are those that its makers' image nats:2.15.3-alpine is built with.
const ARCHIVES: [(&str, &str, &str); 2] = [
    ("x86_64", "amd64", "32e18c1e78d7ef4f86e483070eef3abb2647c3d4d67e29668077c7ad81da0797"),
    ("aarch64", "arm64", "4a2088b3ec7103bf79d6484f55e80ab5d10204811d9ae6f7a33e8544d98dd45d"),
];

pub struct Archive {
    /// Under <https://github.com/nats-io>, or a mirror of it.
    pub path: String,
    sum: Sha256,
}

impl Archive {
    pub fn for_this_machine() -> Result<Self> {
        let own = std::env::consts::ARCH;
        let (_, name, sum) =
            ARCHIVES.iter().find(|(known, ..)| *known == own).with_context(|| format!("none is known for {own}"))?;
        let path = format!("nats-server/releases/download/{VERSION}/nats-server-{VERSION}-linux-{name}.tar.gz");
        Ok(Self { path, sum: sum.parse().map_err(anyhow::Error::msg)? })
    }

    /// Gives the program. Nothing is unpacked of bytes that have another sum.
    pub fn unpack(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        let sum = Sha256::of(bytes)?;
        ensure!(sum == self.sum, "its SHA-256 is {sum}, and should be {}", self.sum);
        for entry in tar::Archive::new(GzDecoder::new(bytes)).entries()? {
            let (mut entry, mut program) = (entry?, Vec::new());
            if entry.path()?.ends_with("nats-server") {
                entry.read_to_end(&mut program)?;
                return Ok(program);
            }
        }
        bail!("it holds no nats-server")
    }
}

#[test]
fn takes_the_program_only_from_the_archive_that_is_pinned() {
    let mut builder = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for name in ["LICENSE", "nats-server"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        builder.append_data(&mut header, format!("nats-server-{VERSION}-linux-amd64/{name}"), name.as_bytes()).unwrap();
    }
    let bytes = builder.into_inner().unwrap().finish().unwrap();
    let pinned = Archive::for_this_machine().unwrap();
    assert!(pinned.unpack(&bytes).unwrap_err().to_string().contains("and should be"));
    let pinned = Archive { sum: Sha256::of(&bytes[..]).unwrap(), ..pinned };
    assert_eq!(pinned.unpack(&bytes).unwrap(), b"nats-server");
    super::ensure_recent(VERSION).unwrap();
}

#[test]
fn users_get_the_release_that_the_tests_run() {
    let installer = include_str!("../../../../scripts/install-tools");
    let tested = installer.lines().find_map(|line| line.strip_prefix("NATS_SERVER_VERSION="));
    assert_eq!(tested, VERSION.strip_prefix('v'));
}
