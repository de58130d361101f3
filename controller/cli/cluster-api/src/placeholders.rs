//! Finds a `<placeholder>` that was copied from a manual and never replaced.

use crate::{field::Field, flags::is_templated};

/// In these, angle brackets are also redirections and markup.
const FREE_TEXT: [&str; 6] =
    ["content", "additionalConfig", "bootCommands", "preKubeadmCommands", "postKubeadmCommands", "annotations"];

#[derive(Clone, Copy, PartialEq)]
pub enum Text {
    Setting,
    Free,
    /// Anything may be part of a password, and no part is quoted.
    Secret,
}

pub fn check(field: &Field, kind: Text) {
    if let Some(found) = find(field.peek(), kind) {
        let found = if kind == Text::Secret { "this".into() } else { format!("<{found}>") };
        field.fault(format!("{found} is a placeholder; replace it with your own value"));
    }
    for (key, child) in field.children() {
        check(&child, if kind == Text::Setting && FREE_TEXT.contains(&key) { Text::Free } else { kind });
    }
}

/// For kubeadm's configuration, once it is read. kubeadm fills nothing in, and what is left out needs no value.
pub fn check_used(field: &Field) {
    if field.is_left() {
        return;
    } else if is_templated(field.peek()) {
        field.fault("this is a template, and kubeadm's configuration has no variables; fill it in first");
    } else if find(field.peek(), Text::Setting).is_some() {
        check(field, Text::Setting);
    }
    field.children().iter().for_each(|(_, child)| check_used(child));
}

fn find(text: &str, kind: Text) -> Option<&str> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(|line| line.split('<').skip(1)).filter_map(|rest| Some(rest.split_once('>')?.0));
    let has_markup = text.contains("</");
    words.find(|word| {
        let is_word = word.len() <= 64
            && word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
        let is_all = text.trim().len() == word.len() + 2;
        is_word && (is_all || kind == Text::Setting || (kind == Text::Free && word.contains('-') && !has_markup))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_placeholders_from_shell_markup_and_passwords() {
        assert_eq!(find("<name>-md-0", Text::Setting), Some("name"));
        assert_eq!(find("server: https://<api-host>:6443", Text::Free), Some("api-host"));
        assert_eq!(find("<access-key>", Text::Secret), Some("access-key"));
        assert_eq!(find("nodefs.available<0%,a>b", Text::Setting), None);
        assert_eq!(find("x<a-b>y", Text::Secret), None);
        for text in ["sort <in>out", "<a-b>1</a-b>", "# use <your-name>", "cat <<EOF >x"] {
            assert_eq!(find(text, Text::Free), None, "{text}");
        }
    }
}
