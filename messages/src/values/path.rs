//! Paths on a node.

use std::path::Path;

use crate::checked_string;

fn normalize(text: &str) -> Result<String, String> {
    let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let cause = if !text.starts_with('/') {
        "is not an absolute path"
    } else if parts.contains(&"..") {
        "must not contain \"..\""
    } else if text.chars().any(char::is_control) {
        "must not contain control characters"
    } else if parts.is_empty() {
        "is the root directory"
    } else if text.len() > 4095 || parts.iter().any(|part| part.len() > 255) {
        "is too long for a path"
    } else {
        return Ok(format!("/{}", parts.join("/")));
    };
    Err(format!("{text:?} {cause}"))
}

checked_string!(
    /// An absolute path below the root, with no `..` in it.
    AbsolutePath,
    normalize
);

impl AbsolutePath {
    /// For paths that are spelled in the program, or built from checked names.
    ///
    /// # Panics
    /// If `text` is not such a path.
    pub fn known(text: impl AsRef<str>) -> Self {
        text.as_ref().parse().expect("a path that the program spells is valid")
    }

    pub fn as_path(&self) -> &Path {
        Path::new(&self.0)
    }
}

/// A volume on or under one of these would hide or move the running system.
const SYSTEM_TREES: [&str; 14] = [
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr",
    "/var/lock",
    "/var/run",
    crate::paths::AGENT_DIR,
];

checked_string!(
    /// Where a volume is mounted.
    MountPath,
    |text| {
        let path = normalize(text)?;
        // The path goes into fstab and unit files, which each have their own quoting.
        if !path.bytes().all(|b| b.is_ascii_alphanumeric() || b"/._-+@".contains(&b)) || path.len() > 200 {
            return Err(format!("{text:?} is not a mount path: use at most 200 letters, digits and / . _ - + @"));
        }
        match SYSTEM_TREES.iter().find(|tree| overlap(&path, tree)) {
            Some(tree) => Err(format!("a volume at {path} would move {tree}, which the running system needs")),
            None => Ok(path),
        }
    }
);

fn overlap(a: &str, b: &str) -> bool {
    Path::new(a).starts_with(b) || Path::new(b).starts_with(a)
}

impl MountPath {
    pub fn as_path(&self) -> &Path {
        Path::new(&self.0)
    }

    /// Whether this is `directory`, lies in it or holds it.
    pub fn overlaps(&self, directory: &str) -> bool {
        overlap(&self.0, directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_one_spelling_to_one_path() {
        assert_eq!("//var/./lib/etcd/".parse::<MountPath>().unwrap().as_str(), "/var/lib/etcd");
    }

    #[test]
    fn refuses_paths_that_climb_or_are_relative() {
        for path in ["etc/x", "/etc/../../x", "/", "/a\nb"] {
            assert!(path.parse::<AbsolutePath>().is_err(), "{path}");
        }
    }

    #[test]
    fn refuses_a_volume_over_the_running_system() {
        for path in ["/var", "/var/lib", "/etc/kubernetes", "/usr/local", "/my data"] {
            assert!(path.parse::<MountPath>().is_err(), "{path}");
        }
        assert!("/etcd".parse::<MountPath>().is_ok());
    }
}
