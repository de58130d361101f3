//! `files`. Those that only cloud-config can write go there.

use base64::{Engine, prelude::BASE64_STANDARD};
use slipway_messages::values::Contents;

use super::cloud_config::{Written, is_template};
use crate::{
    field::Field,
    native::{Native, Variable, map},
    objects::Objects,
    pool::Pool,
    secrets::Secret,
};

pub struct File<'a> {
    pub field: Field<'a>,
    pub path: &'a str,
    /// With base64 undone. None if it is at fault.
    pub bytes: Option<Vec<u8>>,
    secret: Option<Variable>,
    is_gzip: bool,
    is_template: bool,
    appends: bool,
}

impl<'a> File<'a> {
    pub fn read(objects: &Objects<'a>, pool: &Pool<'a, '_>, field: Field<'a>, is_ignition: bool) -> Self {
        let (inline, from, encoding) = (field.key("content"), field.key("contentFrom"), field.key("encoding"));
        field.key("contentFormat").only("Raw", "Go templates are not filled in");
        let mut secret = None;
        let mut bytes = Some(inline.text().unwrap_or_default().as_bytes().to_vec());
        if from.is_given() {
            inline.refuse("give content or contentFrom, not both");
            secret = Secret::selected(objects, pool.config_owner, &from.key("secret"));
            bytes = secret.as_ref().map(|secret| secret.value.bytes().to_vec());
        }
        let name = encoding.one_of(&["base64", "gzip", "gzip+base64"]).unwrap_or_default();
        if name.ends_with("base64") {
            let decode = |mut bytes: Vec<u8>| {
                bytes.retain(|byte| !byte.is_ascii_whitespace());
                BASE64_STANDARD.decode(bytes).map_err(|_| encoding.fault("the content is not valid base64")).ok()
            };
            bytes = bytes.and_then(decode);
        } else if let Some(bytes) =
            bytes.as_mut().filter(|bytes| name.is_empty() && secret.is_none() && !bytes.is_empty())
        {
            // Cluster API writes it as a YAML block, which ends its last line.
            bytes.extend((!bytes.ends_with(b"\n")).then_some(b'\n'));
        }
        let text = bytes.as_deref().and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default();
        Self {
            path: field.key("path").required().text().unwrap_or_default(),
            is_gzip: name.starts_with("gzip"),
            is_template: !is_ignition && name.is_empty() && is_template(text),
            appends: field.key("append").is_true(),
            secret: secret.map(|secret| match name.is_empty() {
                true => secret,
                false => Variable { about: format!("{}, decoded", secret.about), ..secret },
            }),
            bytes,
            field,
        }
    }

    pub fn text(&self) -> &str {
        self.bytes.as_deref().and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default()
    }

    /// Whether it is the same whole file on each node.
    pub fn is_plain(&self) -> bool {
        !self.is_gzip && !self.is_template && !self.appends
    }

    pub fn is_secret(&self) -> bool {
        self.secret.is_some()
    }

    /// These bytes, as secret as the file's own.
    pub fn content(&self, bytes: Option<impl Into<Contents>>) -> Native {
        let value = bytes.map(Into::into);
        let native = match &self.secret {
            Some(secret) => value.map(|value| Variable { value, ..secret.clone() }).into(),
            None => Native::from(value),
        };
        self.field.key("content").or(self.field.key("contentFrom")).gives(native).or_stand_in("{}")
    }

    fn attributes(&self) -> Native {
        let (permissions, owner) = (self.field.key("permissions"), self.field.key("owner"));
        // Cluster API's modes are always octal.
        let mode = permissions.text().map(|mode| format!("0{:0>3}", mode.trim_start_matches('0')));
        // A file from `fromEnv` would be 0600 by default, and a printed manifest must mean the same.
        let mode = match self.is_secret() {
            true => permissions.gives(mode.unwrap_or("0644".into())),
            false => permissions.gives(mode).unless("0644"),
        };
        let path = self.field.key("path").copy();
        self.field.gives(map! {"path": path, "permissions": mode, "owner": owner.copy().unless("root:root")})
    }
}

/// The pool's `files`, and those for `write_files`.
pub fn sort(files: Vec<File>) -> (Native, Vec<Written>) {
    let (mut plain, mut others) = (Vec::new(), Vec::new());
    for file in &files {
        // One path has one owner, so a file goes with what is appended to it.
        if files.iter().all(|other| other.path != file.path || other.is_plain()) {
            plain.push(file.attributes().and(map! {"content": file.content(file.bytes.clone())}));
            continue;
        }
        let is_text = !file.is_gzip && (file.is_template || (!file.text().is_empty() && !file.text().contains('{')));
        let bytes = file.bytes.clone().map(|bytes| if is_text { bytes } else { BASE64_STANDARD.encode(bytes).into() });
        let native = file.attributes().and(map! {
            "append": file.appends.then_some(true),
            "encoding": (!is_text).then_some(if file.is_gzip { "gzip+base64" } else { "base64" }),
            "content": file.content(bytes),
        });
        let field = file.field.key("content").or(file.field.key("contentFrom"));
        others.push(Written::new(native, &field, file.is_template.then(|| file.text())));
    }
    (plain.into(), others)
}
