//! `${VAR}`, filled as clusterctl fills it, which is by the rules of drone/envsubst and not quite a shell's.

use std::collections::HashSet;

use slipway_messages::document::{Fault, MAX_BYTES, Position};

const MAX_DEPTH: usize = 16;
/// Matching a pattern takes the square of a value's length.
const MAX_MATCHED: usize = 1024;
/// The longer of two that begin alike comes first.
const OPERATORS: [&str; 18] =
    [":=", ":-", ":?", ":+", "=", ":", "##", "#", "%%", "%", "^^", "^", ",,", ",", "//", "/#", "/%", "/"];

/// For each line of the filled text, the line of the file that it came from.
pub struct Lines(pub Vec<usize>);

/// A text with its variables filled.
pub struct Filled {
    pub text: String,
    pub lines: Lines,
    pub variables: Vec<Substitution>,
}

/// One `${...}`.
pub struct Substitution {
    /// Its variable and those in its arguments, and whether each is set.
    pub names: Vec<(String, bool)>,
    pub written_at: Position,
    /// Where its value is in the filled text.
    pub start: Position,
    pub end: Position,
}

impl Filled {
    pub fn literally(text: &str) -> Self {
        Self { text: text.into(), lines: Lines(Vec::new()), variables: Vec::new() }
    }
}

impl Lines {
    pub fn restore(&self, fault: Fault) -> Fault {
        let line = |line: usize| *self.0.get(line.saturating_sub(1)).or(self.0.last()).unwrap_or(&line);
        Fault { position: fault.position.map(|at| Position { line: line(at.line), ..at }), ..fault }
    }
}

struct Scanner<'a> {
    rest: &'a str,
    environment: &'a dyn Fn(&str) -> Option<String>,
    names: Vec<(String, bool)>,
}

struct Expansion<'a> {
    name: &'a str,
    value: String,
    is_missing: bool,
}

pub fn fill(text: &str, environment: &dyn Fn(&str) -> Option<String>) -> Result<Filled, Vec<Fault>> {
    let mut scanner = Scanner { rest: text, environment, names: Vec::new() };
    let (mut filled, mut lines, mut faults, mut seen) = (String::new(), vec![1], Vec::new(), HashSet::new());
    let mut position = Position { line: 1, column: 1 };
    let (mut end, mut variables) = (position, Vec::new());
    while let Some(next) = scanner.rest.chars().next() {
        let (before, length) = (scanner.rest, filled.len());
        let fault = |field: &str, cause: &str| Fault { position: Some(position), ..Fault::new(field, cause) };
        let is_variable = scanner.take("${");
        if !is_variable {
            scanner.rest = &before[if before.starts_with("$$") { 2 } else { next.len_utf8() }..];
            filled.push(next);
        } else if let Some(Expansion { name, value, is_missing }) = scanner.expansion(0) {
            // clusterctl asks only the first use whether there is a default.
            if seen.insert(name) && is_missing {
                faults.push(fault(&format!("${{{name}}}"), "this variable is not set, and has no default"));
            }
            filled += &value;
        } else {
            faults
                .push(fault("", "this is not a variable that can be filled\nhelp: write $${ for a ${ that is to stay"));
            break;
        }
        if filled.len() > MAX_BYTES {
            return Err(vec![fault("", "with its variables filled, the file passes the limit of 1 MiB")]);
        }
        let start = end;
        end = after(start, &filled[length..]);
        if is_variable {
            variables.push(Substitution {
                names: std::mem::take(&mut scanner.names),
                written_at: position,
                start,
                end,
            });
        }
        position = after(position, &before[..before.len() - scanner.rest.len()]);
        lines.extend(filled[length..].matches('\n').map(|_| position.line));
    }
    if faults.is_empty() { Ok(Filled { text: filled, lines: Lines(lines), variables }) } else { Err(faults) }
}

fn after(start: Position, text: &str) -> Position {
    text.chars().fold(start, |Position { line, column }, c| match c {
        '\n' => Position { line: line + 1, column: 1 },
        _ => Position { line, column: column + 1 },
    })
}

impl<'a> Scanner<'a> {
    fn take(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// From after the `${` to after its `}`.
    fn expansion(&mut self, depth: usize) -> Option<Expansion<'a>> {
        let is_length = self.take("#");
        let start = self.rest.trim_start();
        let name = &start[..start.find(|c: char| !c.is_alphanumeric() && c != '_')?];
        let (is_padded, after) = (start.len() != self.rest.len(), &start[name.len()..]);
        if name.is_empty() || depth > MAX_DEPTH {
            return None;
        }
        let given = (self.environment)(name);
        self.names.push((name.into(), given.is_some()));
        let (is_unset, value) = (given.is_none(), given.unwrap_or_default());
        if let Some(rest) = after.trim_start().strip_prefix('}') {
            self.rest = rest;
            let value = if is_length { value.len().to_string() } else { value };
            return Some(Expansion { name, value, is_missing: is_unset });
        }
        self.rest = after;
        if is_length || is_padded {
            return None;
        }
        let operator = OPERATORS.into_iter().find(|operator| self.take(operator))?;
        let separator = operator.chars().next().filter(|first| *first == '/' || operator == ":").unwrap_or('}');
        let first = self.argument(separator, operator, depth)?;
        let second = match self.take("}") {
            true => None,
            false => {
                self.rest = &self.rest[1..];
                let argument = self.argument('}', operator, depth)?;
                if !self.take("}") {
                    return None;
                }
                Some(argument)
            }
        };
        let is_missing = is_unset && first.is_none() && second.as_ref().is_none_or(Option::is_none);
        let value = apply(operator, value, &first.unwrap_or_default(), second.map(Option::unwrap_or_default))?;
        Some(Expansion { name, value, is_missing })
    }

    /// Up to `end` or a `}`. The inner None is for one that was not written at all.
    fn argument(&mut self, end: char, operator: &str, depth: usize) -> Option<Option<String>> {
        let mut text: Option<String> = None;
        loop {
            let mut next = self.rest.chars().next()?;
            if next == end || next == '}' {
                return Some(text);
            } else if self.take("${") {
                *text.get_or_insert_default() += &self.expansion(depth + 1)?.value;
                text.as_ref().filter(|text| text.len() <= MAX_BYTES)?;
                continue;
            } else if operator.starts_with('/') && ["\\/", "\\\\", "$$"].iter().any(|two| self.rest.starts_with(two)) {
                self.rest = &self.rest[1..];
                next = self.rest.chars().next()?;
            }
            self.rest = &self.rest[next.len_utf8()..];
            text.get_or_insert_default().push(next);
        }
    }
}

fn apply(operator: &str, value: String, first: &str, second: Option<String>) -> Option<String> {
    let (head, tail) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
    let new = second.as_deref().unwrap_or_default();
    Some(match operator {
        "^^" => value.to_uppercase(),
        ",," => value.to_lowercase(),
        "^" => head.to_uppercase() + tail,
        "," => head.to_lowercase() + tail,
        "//" if value.len().saturating_mul(new.len()) > MAX_BYTES => return None,
        "//" => value.replace(first, new),
        "/" => value.replacen(first, new, 1),
        "/#" => value.strip_prefix(first).map_or(value.clone(), |rest| format!("{new}{rest}")),
        "/%" => value.strip_suffix(first).map_or(value.clone(), |rest| format!("{rest}{new}")),
        "#" | "##" | "%" | "%%" => trim(&value, first, operator)?,
        ":" => {
            let start: isize = first.trim().parse().ok()?;
            let start = usize::try_from(start).unwrap_or(value.len().saturating_add_signed(start));
            let length = second.map_or(Some(usize::MAX), |length| length.parse().ok())?;
            value.chars().skip(start).take(length).collect()
        }
        // envsubst takes `:?` and `:+` for defaults too.
        _ if value.is_empty() => first.into(),
        _ => value,
    })
}

fn trim(value: &str, pattern: &str, operator: &str) -> Option<String> {
    if pattern.contains(['[', '\\']) || value.len().max(pattern.len()) > MAX_MATCHED {
        return None;
    }
    let from_end = operator.starts_with('%');
    let turn =
        |text: &str| -> Vec<char> { if from_end { text.chars().rev().collect() } else { text.chars().collect() } };
    let value = turn(value);
    // Whether the pattern so far matches the first so many characters. As in Go's path.Match, no wildcard takes a '/'.
    let mut matches: Vec<bool> = (0..=value.len()).map(|length| length == 0).collect();
    for wanted in turn(pattern) {
        let before = matches.clone();
        matches[0] &= wanted == '*';
        for (index, found) in value.iter().enumerate() {
            matches[index + 1] = match wanted {
                '*' => before[index + 1] || (matches[index] && *found != '/'),
                '?' => before[index] && *found != '/',
                _ => before[index] && *found == wanted,
            };
        }
    }
    let mut lengths = (1..=value.len()).filter(|length| matches[*length]);
    let length = if operator.len() == 2 { lengths.next_back() } else { lengths.next() };
    Some(turn(&String::from_iter(&value[length.unwrap_or(0)..])).into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str) -> Result<String, Vec<String>> {
        let known = [("V", "v1.34.2"), ("EMPTY", "")];
        let environment = |name: &str| known.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        let faults = |faults: Vec<Fault>| faults.iter().map(|fault| fault.in_file("f")).collect();
        fill(text, &environment).map(|filled| filled.text).map_err(faults)
    }

    #[test]
    fn fills_as_envsubst_does() {
        for (text, expected) in [
            ("${V} ${ V } ${EMPTY}.", "v1.34.2 v1.34.2 ."),
            ("$V $$ $${V} $$${V} \\\\ $(date)", "$V $ ${V} $v1.34.2 \\\\ $(date)"),
            (
                "${A:=[\"a/b\"]} ${B=b} ${EMPTY:-c} ${C:=${V}-x} ${D:=\"\"} ${V:+x}",
                "[\"a/b\"] b c v1.34.2-x \"\" v1.34.2",
            ),
            ("${V%.*} ${V%%.*} ${V#v} ${V##*.} ${#V}", "v1.34 v1 1.34.2 2 7"),
            (
                "${V^^} ${V:1} ${V:1:4} ${V/./-} ${V//./\\/} ${V/#v/} ${V/%2/3}",
                "V1.34.2 1.34.2 1.34 v1-34.2 v1/34/2 1.34.2 v1.34.3",
            ),
        ] {
            assert_eq!(filled(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn names_every_missing_variable_once() {
        let cause = "this variable is not set, and has no default";
        let expected = vec![format!("f:1:4: ${{A}}: {cause}"), format!("f:2:9: ${{B}}: {cause}")];
        assert_eq!(filled("a: ${A}\nb: ${A} ${B:=}"), Err(expected));
    }

    #[test]
    fn refuses_what_is_not_a_variable() {
        for text in ["${", "${}", "${V", "${a[0]}", "${V-x}", "${V:=x", &"${A:=".repeat(10_000)] {
            assert!(filled(text).unwrap_err()[0].contains("write $${"), "{text:.20}");
        }
    }
}
