//! One lab host with the agent installed, for `slipway-agent apply` on its loop disks.

use slipway_tests::{Lab, Ran};

pub struct Host {
    pub lab: Lab,
    /// The disk of 1Gi.
    pub disk: String,
}

/// Sets `$disk` to the disk of 1Gi, and `$large` to that of 4Gi.
pub const DISKS: &str = "set -- $(lsblk -nbpdo NAME -x SIZE /dev/loop[0-9]*); disk=$1 large=$2";

/// Loop devices have no serial, so this writes what udev would have found. lsblk reads it from there.
pub fn name_disk(device: &str, serial: &str, wwn: &str) -> String {
    format!(
        "mkdir -p /run/udev/data /dev/disk/by-id; ln -sf {device} /dev/disk/by-id/virtio-{serial}
        printf 'I:1\\nE:ID_SERIAL_SHORT={serial}\\nE:ID_WWN={wwn}\\n' >/run/udev/data/b$(cat /sys/block/$(basename {device})/dev)"
    )
}

impl Host {
    pub fn up() -> Option<Self> {
        let lab = Lab::up(&["n1"])?;
        lab.install_agent("n1");
        Some(Self { disk: lab.sh("n1", &format!("{DISKS}; echo $disk")), lab })
    }

    /// `$disk` is the disk.
    #[track_caller]
    pub fn sh(&self, shell: &str) -> String {
        self.lab.sh("n1", &format!("disk={}; {shell}", self.disk))
    }

    pub fn apply(&self, path: &str, format: &str, selector: &str, flags: &str) -> Ran {
        self.apply_all(&format!("[{{type: volume, mountPath: {path}, format: {format}, disk: {{{selector}}}}}]"), flags)
    }

    /// The list stays in /root/v.yaml.
    pub fn apply_all(&self, commands: &str, flags: &str) -> Ran {
        self.lab.write("n1", "/root/v.yaml", &commands.replace("$disk", &self.disk));
        self.lab.run("n1", &format!("slipway-agent apply /root/v.yaml {flags}"))
    }

    pub fn erase(&self) {
        self.sh("blkdiscard -qf $disk");
    }

    pub fn reboot(&self) {
        self.lab.control(&["stop", "n1"]);
        self.lab.control(&["up", "n1"]);
    }
}
