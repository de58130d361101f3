//! Fills in `${{ EXPRESSION }}` and `${% STATEMENT %}`, which are Jinja's.
//!
//! The YAML is parsed first, and each text is filled in by itself, so no value can change an object's shape.

use std::{net::IpAddr, sync::LazyLock};

use ipnet::IpNet;
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, context};
use regex_lite::Regex;
use serde_json::{Value, json};
use slipway_messages::{
    document::{Fault, Node},
    values::digest,
};
use slipway_model::{addons::Recipe, manifest::Settings, records::addons::AddonSpec};

use crate::sandbox;

/// The fields of a recipe in which expressions count.
const FILLED: [&str; 7] = ["requires", "patches", "objects", "chart", "blocks", "checks", "presentIf"];
const MAX_EXPRESSION: usize = 500;

static TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)\$(\{\{.*?\}\}|\{%.*?%\})").expect("a pattern that the program spells"));

/// Nothing here bounds memory or time, so all but the [`sandbox`] call [`sandbox::render`].
pub(crate) fn render(spec: &AddonSpec, cluster: &Value) -> Result<Recipe, Fault> {
    let defaults = Filler::new(context! {cluster}).fill(&json!(spec.recipe.values), "values")?;
    let mut values = Settings::new();
    for name in spec.recipe.values.keys() {
        let default = defaults.as_ref().and_then(|all| all.get(name)).cloned().unwrap_or_default();
        let given = spec.values.get(name).map(|given| fit(given, &default)).transpose();
        values.insert(
            name.clone(),
            given.map_err(|cause| Fault::new(format!("values.{name}"), cause))?.unwrap_or(default),
        );
    }
    let secret =
        |name: &String| (name.clone(), json!(spec.secrets.get(name).map_or("secret", |secret| secret.expose())));
    let secrets: Settings = spec.recipe.secrets.keys().map(secret).collect();

    let (filler, mut recipe) = (Filler::new(context! {cluster, values, secrets}), json!(spec.recipe));
    for field in FILLED {
        recipe[field] = filler.fill(&recipe[field], field)?.unwrap_or_default();
        sandbox::check_size(&recipe[field], field)?;
    }
    // By the reader of files, whose faults name their field and quote nothing.
    Node::parse(&recipe.to_string()).and_then(|tree| tree.read()).map_err(|fault| Fault { position: None, ..fault })
}

/// A value must be of its default's sort. `--set` gives only text, so that is read as the default asks.
fn fit(given: &Value, default: &Value) -> Result<Value, String> {
    let sort = |value: &Value| match value {
        Value::Null => "nothing",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    };
    let read = match (given, default) {
        (_, Value::Null) | (Value::String(_), Value::String(_)) => return Ok(given.clone()),
        (Value::Number(number), Value::String(_)) if !number.is_f64() => number.to_string().into(),
        (Value::String(text), _) => Node::parse(text).and_then(|tree| tree.read()).unwrap_or_default(),
        _ => given.clone(),
    };
    if sort(&read) == sort(default) { Ok(read) } else { Err(format!("expected {}", sort(default))) }
}

pub fn is_true(value: &Value) -> bool {
    minijinja::Value::from_serialize(value).is_true()
}

struct Filler {
    environment: Environment<'static>,
    context: minijinja::Value,
}

impl Filler {
    fn new(context: minijinja::Value) -> Self {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_fuel(Some(1_000_000));
        environment.add_filter("word", word);
        environment.add_filter("holdsAny", holds_any);
        environment.add_filter("json", |value: minijinja::Value| json!(value).to_string());
        environment.add_filter("digest", |value: minijinja::Value| digest(&value));
        environment.add_filter("firstHost", |range: Option<&str>| {
            let range = range?.parse::<IpNet>().ok()?;
            range.hosts().find(|host| *host != range.network()).map(|host| host.to_string())
        });
        Self { environment, context }
    }

    /// None for an expression that comes to `none`: its key or item is left out.
    fn fill(&self, value: &Value, field: &str) -> Result<Option<Value>, Fault> {
        Ok(Some(match value {
            Value::String(text) if text.contains("${{") || text.contains("${%") => {
                return self.fill_text(text).map_err(|cause| Fault::new(field, cause));
            }
            Value::Array(items) => {
                let filled =
                    items.iter().enumerate().map(|(index, item)| self.fill(item, &format!("{field}[{index}]")));
                filled.filter_map(Result::transpose).collect::<Result<_, _>>()?
            }
            Value::Object(fields) => {
                let filled = fields.iter().map(|(key, value)| {
                    Ok(self.fill(value, &format!("{field}.{key}"))?.map(|filled| (key.clone(), filled)))
                });
                Value::Object(filled.filter_map(Result::transpose).collect::<Result<_, Fault>>()?)
            }
            other => other.clone(),
        }))
    }

    fn fill_text(&self, text: &str) -> Result<Option<Value>, String> {
        let (tags, plain): (Vec<_>, Vec<_>) =
            (TAG.find_iter(text).map(|tag| tag.as_str()).collect(), TAG.split(text).collect());
        if plain.iter().any(|part| part.contains("${{") || part.contains("${%")) {
            return Err("an expression is not closed".into());
        } else if tags.iter().any(|tag| tag.len() > MAX_EXPRESSION) {
            return Err(format!("an expression is longer than the limit of {MAX_EXPRESSION} bytes"));
        }
        // The error's own text would show the variables, and so the secrets.
        let why = |error: Error| {
            error.detail().map_or(error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()))
        };
        if let Some(whole) = text.strip_prefix("${{").and_then(|rest| rest.strip_suffix("}}"))
            && tags.len() == 1
        {
            let expression = self.environment.compile_expression_owned(whole.to_owned()).map_err(why)?;
            return match expression.eval(&self.context).map_err(why)? {
                value if value.is_undefined() => Err(ErrorKind::UndefinedError.to_string()),
                value => Ok(Some(json!(value)).filter(|value| !value.is_null())),
            };
        }
        // What stands between the tags is passed as data, so that braces in it mean nothing.
        let tag = |index: usize| tags.get(index).map_or("", |tag| &tag[1..]);
        let source: String = (0..plain.len()).map(|index| format!("{{{{ plain[{index}] }}}}{}", tag(index))).collect();
        let filled = self.environment.render_str(&source, context! {plain, ..self.context.clone()});
        Ok(Some(filled.map_err(why)?.into()))
    }
}

/// For a value that goes into a file with a syntax of its own.
fn word(text: String) -> Result<String, Error> {
    match !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_:/[]".contains(&b)) {
        true => Ok(text),
        false => {
            Err(Error::new(ErrorKind::InvalidOperation, "a value must be one word, of letters, digits and .-_:/[]"))
        }
    }
}

/// Whether any of these networks, or ranges from FIRST to LAST, holds one of the addresses.
fn holds_any(ranges: Vec<String>, addresses: Vec<String>) -> Result<bool, Error> {
    let ends = |range: &String| match range.split_once('-') {
        Some((first, last)) => first.trim().parse::<IpAddr>().ok().zip(last.trim().parse().ok()),
        None => range.parse::<IpNet>().ok().map(|network| (network.network(), network.broadcast())),
    };
    let malformed = || Error::new(ErrorKind::InvalidOperation, "expected networks, or ranges of two whole addresses");
    let ranges: Vec<(IpAddr, IpAddr)> = ranges.iter().map(ends).collect::<Option<_>>().ok_or_else(malformed)?;
    let mut addresses = addresses.iter().filter_map(|address| address.parse::<IpAddr>().ok());
    Ok(addresses.any(|address| ranges.iter().any(|(first, last)| (first..=last).contains(&&address))))
}

/// The first requirement that is not met, of a recipe that has been rendered.
pub fn unmet_requirement(recipe: &Recipe) -> Option<&str> {
    recipe.requires.iter().find(|wanted| !is_true(&wanted.that)).map(|wanted| wanted.otherwise.trim_end())
}
