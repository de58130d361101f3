//! Every key of cloud-init's schema, and what becomes of it.

use self::Treatment::{Honoured, Like, NoEffect, Refused};
use crate::{
    document::{Fault, Node},
    userdata::lowering::Lowering,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Honoured,
    /// Honoured, with the keys within it that this other path has.
    Like(&'static str),
    /// The machine serves its purpose without it. A key that a release has only warned of stays here or is honoured,
    /// since stored manifests hold it.
    NoEffect(&'static str),
    /// Without it the machine would not be what its author asked for.
    Refused(&'static str),
}

const OWN_WORKINGS: Treatment = NoEffect("it sets up cloud-init itself");
const CONSOLE: Treatment = NoEffect("Slipway prints nothing on the console");
const OTHER_SYSTEM: Treatment = NoEffect("it is for distributions other than Debian and Ubuntu");
const NO_REBOOT: Treatment = NoEffect("user data never reboots or stops a machine");
const ROOT_DISK: Treatment = NoEffect("the root partition and its filesystem are left as the image has them");
const HOST_KEYS: Treatment = NoEffect("the machine's SSH host keys are kept, unless ssh_keys replaces them");
const CLOUD_KEYS: Treatment = NoEffect("Slipway exchanges no SSH keys with a cloud's metadata service");
const IMPORTED_KEYS: Treatment = NoEffect("no keys are fetched from GitHub or Launchpad; give ssh_authorized_keys");
const RESOLVER: Treatment = NoEffect("Debian's cloud-init does not run it either; use the manifest's network.dns");
const TIME_DAEMON: Treatment = NoEffect("the time daemon that runs is given its servers, and nothing else");
const OTHER_TOOL: Treatment = Refused("Slipway sets up no other agent; use packages, write_files and runcmd");
const SNAP: Treatment = Refused("snaps refresh themselves, outside any rollout; if you want one, install it in runcmd");
const UBUNTU_PRO: Treatment = Refused("run `pro attach` in runcmd");

/// Each row is a parent's path, keys within it, and their treatment. A list stands for its items, and `*` for any key.
const KEYS: &[(&str, &str, Treatment)] = &[
    ("", "bootcmd runcmd write_files disk_setup fs_setup mounts ntp ca_certs", Honoured),
    ("", "users groups system_info password chpasswd ssh_authorized_keys disable_root ssh_pwauth ssh_keys", Honoured),
    ("", "hostname fqdn prefer_fqdn_over_hostname preserve_hostname manage_etc_hosts", Honoured),
    ("", "timezone locale locale_configfile keyboard", Honoured),
    ("", "apt apt_pipelining packages package_update package_upgrade apt_update apt_upgrade", Honoured),
    ("", "ca-certs", Like("ca_certs")),
    ("", "user", Like("users")),
    ("", "apt_sources", Like("apt.sources.*")),
    ("", "cloud_init_modules cloud_config_modules cloud_final_modules merge_how merge_type migrate", OWN_WORKINGS),
    ("", "launch-index output reporting updates vendor_data version datasource datasource_list", OWN_WORKINGS),
    ("", "final_message ssh no_ssh_fingerprints authkey_hash", CONSOLE),
    ("", "ssh_key_console_blacklist ssh_fp_console_blacklist", CONSOLE),
    ("", "apk_repos yum_repos yum_repo_dir zypper rh_subscription spacewalk repo_update repo_upgrade", OTHER_SYSTEM),
    ("", "power_state package_reboot_if_required apt_reboot_if_required", NO_REBOOT),
    ("", "growpart resize_rootfs", ROOT_DISK),
    ("", "ssh_deletekeys ssh_genkeytypes ssh_quiet_keygen", HOST_KEYS),
    ("", "allow_public_ssh_keys ssh_publish_hostkeys", CLOUD_KEYS),
    ("", "ssh_import_id", IMPORTED_KEYS),
    ("", "manage_resolv_conf resolv_conf", RESOLVER),
    ("", "disable_root_opts", NoEffect("root gets no keys at all, unless disable_root is false")),
    ("", "create_hostname_file", NoEffect("/etc/hostname is written whenever a name is set")),
    ("", "grub_dpkg grub-dpkg", NoEffect("the boot loader is left as the image has it")),
    ("", "random_seed", NoEffect("the kernel of a running machine is seeded already")),
    ("", "byobu_by_default", NoEffect("to have byobu start at login, run byobu-enable in runcmd")),
    ("", "network", NoEffect("cloud-init does not read it from user data either; use the manifest's interfaces")),
    ("", "apt_preserve_sources_list", NoEffect("the sources are kept unless `apt` gives others")),
    ("", "ansible chef puppet salt_minion mcollective landscape lxd fan", OTHER_TOOL),
    ("", "snap", SNAP),
    ("", "ubuntu_pro ubuntu_advantage", UBUNTU_PRO),
    ("", "drivers", Refused("name the driver in packages")),
    ("", "swap", Refused("swap stops the kubelet, so Slipway turns it off")),
    ("", "rsyslog", Refused("write a file in /etc/rsyslog.d with write_files, and restart rsyslog in runcmd")),
    ("", "wireguard", Refused("write /etc/wireguard/NAME.conf with write_files, and start wg-quick@NAME in runcmd")),
    ("", "phone_home", Refused("whatever waits for the call would wait for ever; make it with curl in runcmd")),
    ("", "disable_ec2_metadata", Refused("its route would be lost at the next boot; add it with a unit")),
    ("", "device_aliases", Refused("give each device's path where it is used")),
    ("", "mount_default_fields", Refused("give the fields in each entry of mounts")),
    ("", "autoinstall", Refused("this is for Ubuntu's installer; give only what is under its user-data")),
    ("", "coreos", Refused("this is for CoreOS, whose place Ignition has taken")),
    ("", "apt_mirror apt_proxy apt_http_proxy apt_https_proxy", Refused("use apt.primary and apt.proxy")),
    ("apt", "sources primary sources_list preserve_sources_list disable_suites conf debconf_selections", Honoured),
    ("apt", "proxy http_proxy https_proxy ftp_proxy", Honoured),
    ("apt", "security", Like("apt.primary")),
    ("apt", "generate_mirrorlists", NoEffect("a mirror is written into the list of sources itself")),
    ("apt", "add_apt_repo_match", NoEffect("a source such as ppa:OWNER/NAME always goes to add-apt-repository")),
    ("apt.primary", "arches uri search key keyid keyserver", Honoured),
    ("apt.primary", "search_dns", NoEffect("no mirror is looked for; give its uri")),
    ("apt.sources", "*", Honoured),
    ("apt.sources.*", "source filename append key keyid keyserver", Honoured),
    ("ca_certs", "trusted", Honoured),
    ("ca_certs", "remove_defaults", Refused("a node needs the system's CAs to fetch Kubernetes and images")),
    ("chpasswd", "users list expire", Honoured),
    ("chpasswd.users", "name password type", Honoured),
    ("disk_setup", "*", Honoured),
    ("disk_setup.*", "table_type layout overwrite", Honoured),
    ("fs_setup", "device partition filesystem label extra_opts overwrite", Honoured),
    ("fs_setup", "replace_fs", NoEffect("a filesystem is never formatted over")),
    ("fs_setup", "cmd", Refused("give mkfs its arguments in extra_opts")),
    ("keyboard", "layout model variant options", Honoured),
    ("ntp", "enabled servers pools", Honoured),
    ("ntp", "ntp_client config peers allow", TIME_DAEMON),
    ("packages", "apt", Honoured),
    ("packages", "snap", SNAP),
    ("ssh_keys", "rsa_private rsa_public rsa_certificate ecdsa_private ecdsa_public ecdsa_certificate", Honoured),
    ("ssh_keys", "ed25519_private ed25519_public ed25519_certificate", Honoured),
    ("ssh_keys", "dsa_private dsa_public dsa_certificate", NoEffect("OpenSSH no longer uses DSA")),
    ("system_info", "default_user", Like("users")),
    ("system_info", "*", OWN_WORKINGS),
    ("users", "name uid gecos homedir shell primary_group groups create_groups sudo ssh_authorized_keys", Honoured),
    ("users", "passwd hashed_passwd plain_text_passwd lock_passwd expiredate", Honoured),
    ("users", "system no_create_home no_user_group no_log_init", Honoured),
    ("users", "ssh_import_id", IMPORTED_KEYS),
    ("users", "ssh_redirect_user", CLOUD_KEYS),
    ("users", "selinux_user", OTHER_SYSTEM),
    ("users", "inactive", NoEffect("set it with chage in runcmd")),
    ("users", "doas", NoEffect("give sudo rules, or write /etc/doas.conf with write_files")),
    ("users", "snapuser", NoEffect("it is for Ubuntu Core")),
    ("write_files", "path content encoding source owner permissions append defer", Honoured),
    ("write_files.source", "uri headers", Honoured),
];

fn keys_of(parent: &str) -> impl Iterator<Item = (&'static str, Treatment)> {
    let rows = KEYS.iter().filter(move |(known, ..)| *known == parent);
    rows.flat_map(|(_, keys, treatment)| keys.split(' ').map(|key| (key, *treatment)))
}

/// The treatment of a key, and the parent's path for the keys within it.
fn look_up(parent: &str, key: &str) -> Option<(Treatment, String)> {
    // cloud-init has taken `-` for `_`, but not at the top.
    let key = if parent.is_empty() { key.into() } else { key.replace('-', "_") };
    let (known, treatment) = keys_of(parent).find(|(known, _)| *known == key || *known == "*")?;
    let path = match treatment {
        Like(other) => other.into(),
        _ if parent.is_empty() => known.into(),
        _ => format!("{parent}.{known}"),
    };
    Some((treatment, path))
}

impl Treatment {
    /// Of the key at this path, or of the key above it that is not honoured. None for an unknown key.
    pub fn of(path: &[&str]) -> Option<Self> {
        let (mut treatment, mut parent) = (Honoured, String::new());
        for key in path {
            if matches!(treatment, Honoured | Like(_)) {
                (treatment, parent) = look_up(&parent, key)?;
            }
        }
        Some(treatment)
    }
}

/// Warns of, or refuses, each key that no module is going to read.
pub fn review(root: &Node, lowering: &mut Lowering) {
    review_within("", root, lowering);
}

fn review_within(parent: &str, node: &Node, lowering: &mut Lowering) {
    if keys_of(parent).next().is_none() {
        return;
    }
    for (index, item) in node.items().unwrap_or_default().iter().enumerate() {
        lowering.entry(&format!("[{index}]"), |lowering| {
            review_within(parent, item, lowering);
            Ok(Vec::new())
        });
    }
    for (key, value) in node.entries().into_iter().flatten() {
        lowering.entry(key, |lowering| review_key(parent, key, value, lowering).map(|()| Vec::new()));
    }
}

fn review_key(parent: &str, key: &str, value: &Node, lowering: &mut Lowering) -> Result<(), Fault> {
    match look_up(parent, key) {
        Some((Honoured | Like(_), path)) => review_within(&path, value, lowering),
        Some(_) if asks_for_nothing(value) => {}
        Some((NoEffect(why), _)) => lowering.warn("", format!("has no effect: {why}")),
        Some((Refused(help), _)) => return Err(Fault::new("", format!("not supported\nhelp: {help}"))),
        None if parent.is_empty() => {
            return Err(Fault::new("", format!("cloud-init has no such module{}", suggestion(parent, key))));
        }
        None => lowering.warn("", format!("unknown key, which has no effect{}", suggestion(parent, key))),
    }
    Ok(())
}

fn asks_for_nothing(value: &Node) -> bool {
    value.is_null()
        || value.read::<bool>() == Ok(false)
        || value.items().is_some_and(<[Node]>::is_empty)
        || value.entries().is_some_and(|mut entries| entries.next().is_none())
}

fn suggestion(parent: &str, key: &str) -> String {
    let distance = |known: &&str| strsim::osa_distance(known, key);
    let nearest = if key.len() <= 64 { keys_of(parent).map(|(known, _)| known).min_by_key(distance) } else { None };
    let near = nearest.filter(|known| distance(known) <= known.len() / 4);
    near.map(|known| format!("; did you mean {known}?")).unwrap_or_default()
}
