//! Users, time, disks and templates, as the cloud-config that Cluster API would write for them.

use slipway_messages::{
    userdata::{HostVariables, lower_cloud_config},
    values::Contents,
};

use crate::{
    field::Field,
    native::{Native, Variable, map},
    objects::Objects,
    pool::Pool,
    secrets::{Secret, variable_name},
};

const JINJA: &str = "## template: jinja\n";
const PARTITION_TYPES: [(&str, &str); 7] = [
    ("Linux", "83"),
    ("LinuxSwap", "82"),
    ("LinuxRAID", "fd"),
    ("LVM", "8e"),
    ("Fat32", "0c"),
    ("NTFS", "07"),
    ("LinuxExtended", "85"),
];

/// An entry of `write_files`.
pub struct Written {
    native: Native,
    is_template: bool,
}

pub fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

impl Written {
    /// A template is tried here, where its fault can be laid at the user's own field.
    pub fn new(native: Native, field: &Field, template: Option<&str>) -> Self {
        let host =
            HostVariables { hostname: "node".into(), address: Some([10, 0, 0, 1].into()), instance_id: "node".into() };
        let block: String = template.unwrap_or_default().lines().map(|line| format!("    {line}\n")).collect();
        match lower_cloud_config(&format!("{JINJA}runcmd:\n  - |2\n{block}"), &host) {
            Ok(_) => Self { native, is_template: template.is_some() },
            Err(faults) => {
                faults.into_iter().for_each(|fault| field.fault(fault.cause));
                Self { native: Native::default(), is_template: false }
            }
        }
    }
}

pub fn read<'a>(objects: &Objects<'a>, pool: &Pool<'a, '_>, files: Vec<Written>, is_ignition: bool) -> Native {
    let (config, boot, ntp) = (&pool.config, pool.config.key("bootCommands"), pool.config.key("ntp"));
    if is_ignition {
        boot.refuse("this is only for the format cloud-config");
    }
    let is_jinja =
        files.iter().any(|file| file.is_template) || boot.items().iter().any(|line| is_template(line.peek()));
    let tree = config.gives(map! {
        "bootcmd": boot.each(|line| line.gives(line.text().map(|text| format!("{text}\n")))),
        "disk_setup": Native::map(config.get("diskSetup.partitions").items().iter().map(partitions)),
        "fs_setup": config.get("diskSetup.filesystems").each(filesystem),
        "mounts": config.key("mounts").each(|line| line.each(Field::copy_or_empty)),
        "users": config.key("users").each(|given| user(objects, pool, given)),
        "ntp": ntp.gives(map! {"enabled": switch(&ntp.key("enabled")), "servers": ntp.key("servers").each(Field::copy)}),
        "write_files": files.into_iter().map(|file| file.native).collect::<Vec<_>>(),
    });
    let owner = pool.config_owner;
    let name =
        variable_name(&format!("{}_{}_cloud_config", owner.name, if pool.is_control_plane { "cp" } else { "worker" }));
    let about =
        format!("the cloud-config of {}, which holds a password's hash or a Secret's content", owner.root.origin.field);
    tree.embedded(&format!("{}#cloud-config\n", if is_jinja { JINJA } else { "" }), name, about)
}

fn switch(field: &Field) -> Native {
    field.gives(field.boolean())
}

fn user<'a>(objects: &Objects<'a>, pool: &Pool<'a, '_>, given: &Field<'a>) -> Native {
    if given.key("inactive").is_true() {
        given.key("inactive").fault("an inactive user is not supported; leave the user out");
    }
    let (inline, from) = (given.key("passwd"), given.key("passwdFrom"));
    let hash = if from.is_given() {
        inline.refuse("give passwd or passwdFrom, not both");
        let secret = Secret::selected(objects, pool.config_owner, &from.key("secret"));
        from.gives(secret.map(|secret| Variable { value: secret.value.bytes().trim_ascii().into(), ..secret }))
    } else {
        let hide = |hash: &str| Variable { name: String::new(), about: String::new(), value: Contents::from(hash) };
        inline.gives(inline.text().map(hide))
    };
    given.gives(map! {
        "name": given.key("name").required().copy().or_stand_in("stand-in"),
        "gecos": given.key("gecos").copy(),
        "groups": given.key("groups").copy(),
        "homedir": given.key("homeDir").copy(),
        "shell": given.key("shell").copy(),
        "primary_group": given.key("primaryGroup").copy(),
        "passwd": hash,
        "lock_passwd": switch(&given.key("lockPassword")),
        "sudo": given.key("sudo").copy(),
        "ssh_authorized_keys": given.key("sshAuthorizedKeys").each(|key| key.gives(key.text().map(str::trim))),
    })
}

fn partitions<'a>(disk: &Field<'a>) -> (&'a str, Native) {
    let (parts, whole) = (disk.key("diskLayout"), switch(&disk.key("layout")));
    let part = |part: &Field| {
        let (percent, kind) = (part.key("percentage").required(), part.key("partitionType").text().unwrap_or("Linux"));
        let code = PARTITION_TYPES.iter().find(|(name, _)| *name == kind).map_or(kind, |(_, code)| code);
        part.gives(vec![percent.gives(percent.number()), code.into()])
    };
    let native = disk.gives(map! {
        "table_type": disk.key("tableType").copy(),
        "layout": if parts.is_given() { parts.each(part) } else { whole },
        "overwrite": switch(&disk.key("overwrite")),
    });
    (disk.key("device").required().text().unwrap_or("/dev/stand-in"), native)
}

fn filesystem(given: &Field) -> Native {
    given.key("replaceFS").leave("has no effect: a filesystem is never formatted over");
    given.gives(map! {
        "device": given.key("device").required().copy(),
        "filesystem": given.key("filesystem").required().copy(),
        "label": given.key("label").copy(),
        "partition": given.key("partition").copy(),
        "overwrite": switch(&given.key("overwrite")),
        "extra_opts": given.key("extraOpts").each(Field::copy),
    })
}
