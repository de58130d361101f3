//! A list of commands, as a person writes it.

use super::{Lowered, lowering::Lowering};
use crate::{
    command::Command,
    document::{Fault, Node},
};

pub fn lower_list(root: &Node) -> Result<Lowered, Vec<Fault>> {
    let mut lowering = Lowering::new();
    for (index, item) in root.items().unwrap_or_default().iter().enumerate() {
        lowering.entry(&format!("[{index}]"), |_| match Command::read(item)? {
            command if command.id().is_some() => Err(item.fault("this command runs only when a controller grants it")),
            command => Ok(vec![command]),
        });
    }
    lowering.finish(root)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lower(text: &str) -> Result<Lowered, Vec<Fault>> {
        lower_list(&Node::parse(text).unwrap())
    }

    fn faults(text: &str) -> Vec<String> {
        lower(text).unwrap_err().iter().map(|fault| fault.in_file("f")).collect()
    }

    #[test]
    fn mounts_parents_first_and_before_any_file() {
        let volume = |path| format!("- {{type: volume, mountPath: {path}, format: xfs, disk: {{size: 1Gi}}}}\n");
        let text = format!("- {{type: file, path: /a/b/c}}\n{}{}", volume("/a/b"), volume("/a"));
        let names: Vec<String> = lower(&text).unwrap().commands.iter().map(Command::to_string).collect();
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
