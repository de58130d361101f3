//! `ssh_authorized_keys` at the top of a file, which are for the default user, and `disable_root`.

use super::{Accounts, FIND_DEFAULT_USER, Who};
use crate::{
    document::{Fault, Node},
    userdata::{
        cloud_config::{
            fields::{Modules, one_or_many},
            scripts::quote,
        },
        lowering::Lowering,
    },
};

const KEY: &str = "ssh_authorized_keys";

/// It runs as the user, so that a link in the home directory leads nowhere that the user could not write.
const ADD_KEYS: &str = r#"set -eu
umask 077
mkdir -p "$HOME/.ssh"
file=$HOME/.ssh/authorized_keys
[ -z "$(tail -c 1 "$file" 2>/dev/null)" ] || echo >>"$file"
while IFS= read -r key; do grep -qsxF -e "$key" "$file" || printf "%s\n" "$key" >>"$file"; done"#;

/// Returns the lines of shell for the image's default user.
pub(super) fn read(modules: &mut Modules, accounts: &mut Accounts) -> String {
    let disable_root = modules.get::<bool>("disable_root");
    if disable_root == Some(true) {
        modules.lowering.warn("disable_root", "root is given no keys, and those that root has already keep working");
    }
    let mut keys = modules.read(KEY, |node, _| one_or_many(node, lines)).unwrap_or_default().concat();
    keep_public(&mut keys, KEY, &mut modules.lowering);
    if keys.is_empty() {
        return String::new();
    }
    let root = (disable_root == Some(false)).then(|| Who::Named("root".parse().expect("a user's name")));
    let owners: Vec<Who> = accounts.default_user.clone().into_iter().chain(root).collect();
    if owners.is_empty() {
        modules
            .lowering
            .warn(KEY, "has no effect, since `users` leaves out `default`\nhelp: put the keys under a user");
    }
    for owner in &owners {
        if let Some(user) = accounts.declared(owner, KEY) {
            user.ssh_authorized_keys.extend(keys.iter().cloned());
        }
    }
    if !owners.contains(&Who::DefaultOfImage) {
        return String::new();
    }
    let help = "to have Slipway take away a key that leaves this list, name the user, as `user: debian`";
    modules.lowering.warn(KEY, format!("these are added once, for the image's default user\nhelp: {help}"));
    let keys = quote(&keys.join("\n"));
    let user = Who::DefaultOfImage.in_shell();
    format!("{FIND_DEFAULT_USER}printf '%s\\n' {keys} | runuser -u {user} -- sh -c {}\n", quote(ADD_KEYS))
}

/// Leaves out each entry that sshd could not use, which may be a private key.
pub(super) fn keep_public(keys: &mut Vec<String>, field: &str, lowering: &mut Lowering) {
    let is_key = |line: &str| {
        let mut words = line.split_whitespace();
        let is_kind = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| word.starts_with(kind));
        line.trim().is_empty() || line.trim().starts_with('#') || (words.any(is_kind) && words.next().is_some())
    };
    if keys.extract_if(.., |entry| !entry.lines().all(is_key)).count() > 0 {
        lowering
            .warn(field, "what is not a public key is left out\nhelp: give the line in a file such as id_ed25519.pub");
    }
}

fn lines(node: &Node) -> Result<Vec<String>, Fault> {
    let text: String = node.read()?;
    if text.contains("PRIVATE KEY-----") || text.contains('\0') {
        return Err(node.fault("expected a public key, as in id_ed25519.pub"));
    }
    Ok(text.lines().map(str::trim).filter(|line| !line.is_empty()).map(Into::into).collect())
}
