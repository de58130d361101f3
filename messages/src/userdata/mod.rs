//! Lowers the files that people write for one machine to plain commands.

mod ignition;

pub use ignition::lower_ignition;

use crate::{
    command::Command,
    document::{self, Fault, Node},
};

#[derive(Debug, Default)]
pub struct Lowered {
    pub commands: Vec<Command>,
    /// What was read and has no effect.
    pub warnings: Vec<Fault>,
}

/// Reads an Ignition config or a list of commands, whichever `file` is. The error holds every fault.
pub fn lower(file: &[u8]) -> Result<Lowered, Vec<Fault>> {
    let text = document::decode(file).map_err(|fault| vec![fault])?;
    if text.trim_start().starts_with(['{', '/']) {
        return lower_ignition(&text);
    }
    if text.lines().take(2).any(|line| line.trim_end() == "#cloud-config") {
        return Err(vec![Fault::new(
            "",
            "cloud-config is not supported; give an Ignition 3 config or a list of commands",
        )]);
    }
    let root = Node::parse(&text).map_err(|fault| vec![fault])?;
    let items =
        root.items().ok_or_else(|| vec![root.fault("expected a list of commands, or an Ignition config in JSON")])?;

    let (mut commands, mut faults) = (Vec::<Command>::new(), Vec::new());
    let mut claimed = std::collections::HashSet::new();
    for (index, item) in items.iter().enumerate() {
        let checked = Command::read(item).and_then(|command| {
            // Two commands for one thing would undo each other at every run.
            let claims =
                std::iter::once(command.to_string()).chain(command.paths().into_iter().map(|path| path.to_string()));
            match claims.into_iter().find(|claim| !claimed.insert(claim.clone())) {
                _ if command.id().is_some() => Err(item.fault("this command runs only when a controller grants it")),
                Some(claim) => Err(item.fault(format!("{claim} is given twice"))),
                None => Ok(command),
            }
        });
        match checked {
            Ok(command) => commands.push(command),
            Err(fault) => faults.push(fault.under(&format!("[{index}]"))),
        }
    }
    if !faults.is_empty() {
        return Err(faults);
    }
    // A mount hides what was written before it, so volumes go first, and parents before children.
    commands.sort_by_key(|command| match command {
        Command::Volume(volume) => volume.mount_path.as_path().components().count(),
        _ => usize::MAX,
    });
    Ok(Lowered { commands, warnings: Vec::new() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(text: &str) -> Vec<String> {
        lower(text.as_bytes()).unwrap_err().iter().map(|fault| fault.in_file("f")).collect()
    }

    #[test]
    fn mounts_parents_first_and_before_any_file() {
        let volume = |path| format!("- {{type: volume, mountPath: {path}, format: xfs, disk: {{size: 1Gi}}}}\n");
        let text = format!("- {{type: file, path: /a/b/c}}\n{}{}", volume("/a/b"), volume("/a"));
        let names: Vec<String> = lower(text.as_bytes()).unwrap().commands.iter().map(Command::to_string).collect();
        assert_eq!(names, ["volume /a", "volume /a/b", "file /a/b/c"]);
    }

    #[test]
    fn gives_the_line_of_each_fault_whatever_the_key_order() {
        let found = faults(
            "- path: /a\n  mdoe: 0644\n  type: file\n- {type: file, path: /b}\n- {type: link, path: /b, target: c}\n- type: dance",
        );
        assert!(found[0].starts_with("f:2:3: [0].mdoe: unknown field"), "{found:?}");
        assert_eq!(found[1], "f:5:3: [2]: /b is given twice");
        assert!(found[2].starts_with("f:6:9: [3]: unknown type \"dance\""), "{found:?}");
    }

    #[test]
    fn refuses_two_selectors_for_one_disk() {
        let found = faults("- {type: volume, mountPath: /a, format: xfs, disk: {size: 1Gi, serial: x}}");
        assert!(found[0].ends_with("[0].disk: expected exactly one of size, serial, wwn, path"), "{found:?}");
    }
}
