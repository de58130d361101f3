//! Fills in a Jinja template's host variables, within limits on time and memory.

use std::{io, net::IpAddr};

use minijinja::{
    Environment, Error, ErrorKind, State, UndefinedBehavior, Value, filters,
    machinery::{Token, tokenize},
    tests,
    value::from_args,
};
use serde_json::json;

use crate::document::{Fault, MAX_BYTES, Position};

/// Steps, for a template that joins nothing. One whose values can be larger gets fewer.
const FUEL: usize = 40_000;
const MOST_TAGS: usize = 2000;
/// The parser recurses at each `elif`.
const MOST_BRANCHES: usize = 100;
const LONGEST_TAG: usize = 512;
/// How many times its own text a value may come to, by being joined to itself.
const MOST_GROWTH: usize = 256;
const STATEMENTS: [&str; 7] = ["if", "elif", "else", "endif", "for", "endfor", "set"];

/// What a template can know of the machine.
#[derive(Clone, Debug, Default)]
pub struct HostVariables {
    pub hostname: String,
    pub address: Option<IpAddr>,
    pub instance_id: String,
}

impl HostVariables {
    /// Under the names that cloud-init and its data sources give them. What is not known is left undefined.
    fn context(&self) -> serde_json::Value {
        let short = self.hostname.split('.').next().unwrap_or_default();
        let address = self.address.map(|address| address.to_string()).unwrap_or_default();
        let family = if self.address.is_some_and(|address| address.is_ipv6()) { "local_ipv6" } else { "local_ipv4" };
        let map = |pairs: &[(&str, &str)]| -> serde_json::Value {
            let known = pairs.iter().filter(|(_, value)| !value.is_empty());
            known.flat_map(|(key, value)| [(key.to_string(), *value), (key.replace('_', "-"), *value)]).collect()
        };
        let (name, id) = (self.hostname.as_str(), self.instance_id.as_str());
        let meta_data = [
            ("hostname", name),
            ("local_hostname", name),
            ("name", name),
            ("instance_id", id),
            ("uuid", id),
            (family, &address),
        ];
        let mut context = map(&[("local_hostname", short), ("instance_id", id)]);
        context["v1"] = context.clone();
        context["ds"] = json!({"meta_data": map(&meta_data)});
        context
    }
}

pub fn render(text: &str, host: &HostVariables) -> Result<String, Fault> {
    let fuel = FUEL / growth(text)?;
    let (environment, mut output) = (environment(fuel), Bounded(Vec::new()));
    let rendered = environment
        .template_from_str(text)
        .and_then(|template| template.render_captured_to(host.context(), &mut output).map(drop));
    rendered.map_err(|error| explain(text, &error))?;
    Ok(String::from_utf8_lossy(&output.0).into_owned())
}

/// Fuel counts steps, and one step can double a value. So what could grow is counted before anything runs.
fn growth(text: &str) -> Result<usize, Fault> {
    let (mut tags, mut branches, mut growth, mut peak) = (0, 0, 1, 1);
    // Of the tag being read: where it began, its tokens so far, its operands, and its statement.
    let (mut began, mut tokens, mut operands, mut statement, mut assigns) = (0, 0, 1, "", false);
    for token in tokenize(text, false, Default::default(), Default::default()) {
        let (token, span) = token.map_err(|error| explain(text, &error))?;
        let refuse = |cause: String| Err(at(text, span.start_offset as usize, cause));
        tokens += 1;
        match token {
            Token::TemplateData(_) => continue,
            Token::VariableStart | Token::BlockStart => {
                (began, tokens, operands, assigns, tags) = (span.start_offset, 0, 1, false, tags + 1);
                statement = if matches!(token, Token::BlockStart) { "?" } else { "" };
            }
            Token::Ident(name) if tokens == 1 && statement == "?" => match STATEMENTS.contains(&name) {
                true => (statement, branches) = (name, branches + usize::from(name == "elif")),
                false => return refuse(format!("the statement {name:.32} is not supported; expected if, for or set")),
            },
            Token::Ident("recursive") if statement == "for" => {
                return refuse("recursive loops are not supported".into());
            }
            Token::Mul | Token::Pow => return refuse("multiplication is not supported in a template".into()),
            Token::Tilde | Token::Plus | Token::Comma => operands += 1,
            Token::Assign => assigns = true,
            Token::BlockEnd if statement == "set" && !assigns => return refuse("set needs a value, after '='".into()),
            Token::BlockEnd if statement == "set" || statement == "for" => (growth, operands) = (growth * operands, 1),
            _ => {}
        }
        if tags > MOST_TAGS || branches > MOST_BRANCHES || (span.end_offset - began) as usize > LONGEST_TAG {
            return refuse(format!(
                "the template passes the limit of {MOST_TAGS} tags, {MOST_BRANCHES} elifs, or {LONGEST_TAG} bytes a tag"
            ));
        } else if growth * operands > MOST_GROWTH {
            return refuse("the template passes the limit on joining values that were themselves joined".into());
        }
        peak = peak.max(growth * operands);
    }
    Ok(peak)
}

/// Only such filters as cannot make much out of little.
fn environment(fuel: usize) -> Environment<'static> {
    let mut environment = Environment::empty();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_fuel(Some(fuel as u64));
    environment.set_debug(true);
    environment.set_keep_trailing_newline(true);
    environment.set_trim_blocks(true);
    environment.add_test("defined", tests::is_defined);
    environment.add_test("undefined", tests::is_undefined);
    environment.add_filter("default", filters::default);
    environment.add_filter("first", filters::first);
    environment.add_filter("last", filters::last);
    for name in ["lower", "upper", "trim", "replace", "split"] {
        environment.add_filter(name, move |state: &State, value: Value, arguments: minijinja::value::Rest<Value>| {
            text_method(state, &value, name, &arguments)
        });
    }
    environment.set_unknown_method_callback(text_method);
    environment
}

fn text_method(_: &State, value: &Value, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    let too_long = || Error::new(ErrorKind::InvalidOperation, "expected text within the limit of 512 bytes");
    let text = match value.as_str() {
        _ if value.is_undefined() => return Err(ErrorKind::UndefinedError.into()),
        text => text.filter(|text| text.len() <= LONGEST_TAG).ok_or_else(too_long)?,
    };
    Ok(match name {
        "lower" => text.to_lowercase().into(),
        "upper" => text.to_uppercase().into(),
        "trim" | "strip" => from_args::<()>(arguments).map(|()| text.trim())?.into(),
        "split" => text.split(from_args::<(&str,)>(arguments)?.0).map(Value::from).collect(),
        "replace" => {
            let (old, new): (&str, &str) = from_args(arguments)?;
            let length = text.len() + text.matches(old).count() * new.len().saturating_sub(old.len());
            (length <= LONGEST_TAG).then(|| text.replace(old, new)).ok_or_else(too_long)?.into()
        }
        _ => return Err(ErrorKind::UnknownMethod.into()),
    })
}

/// Of the template, only the name of a variable is ever quoted.
fn explain(text: &str, error: &Error) -> Fault {
    let range = error.range().unwrap_or_default();
    let cause = match error.kind() {
        ErrorKind::UndefinedError => {
            let is_name = |c: char| c.is_ascii_alphanumeric() || "._".contains(c);
            let before = text.get(..range.start).unwrap_or_default().trim_end_matches(is_name);
            let name = text[before.len()..].split(|c| !is_name(c)).next().filter(|name| !name.is_empty());
            let known = "local_hostname and instance_id, also under v1 and ds.meta_data; \
                         and ds.meta_data.hostname, name, uuid and local_ipv4";
            format!("{:.80} is undefined\nhelp: the variables are {known}", name.unwrap_or("a variable"))
        }
        ErrorKind::OutOfFuel => "the template passes the limit on its steps".into(),
        ErrorKind::WriteFailure => "the template renders to more than the limit of 1 MiB".into(),
        kind => {
            let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
            format!(
                "in the template, {kind}{detail}\nhelp: put what is not Jinja between {{% raw %}} and {{% endraw %}}"
            )
        }
    };
    match (error.range(), error.line()) {
        (None, line) => Fault { position: line.map(|line| Position { line, column: 1 }), ..Fault::new("", cause) },
        _ => at(text, range.start, cause),
    }
}

fn at(text: &str, offset: usize, cause: String) -> Fault {
    let lines: Vec<&str> = text.get(..offset).unwrap_or_default().split('\n').collect();
    let position = Position { line: lines.len(), column: lines.last().map_or(0, |line| line.chars().count()) + 1 };
    Fault { position: Some(position), ..Fault::new("", cause) }
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.len() + bytes.len() > MAX_BYTES {
            true => Err(io::ErrorKind::FileTooLarge.into()),
            false => self.0.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
