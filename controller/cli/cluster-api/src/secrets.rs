//! Values in the file's Secrets.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    field::Field,
    native::{Native, Variable, map},
    objects::{Object, Objects},
};

/// One that could not be found has no values, and no faults beyond that of its reference.
pub struct Secret<'a, 'o> {
    object: Option<&'o Object<'a>>,
    reference: Field<'a>,
}

impl<'a, 'o> Secret<'a, 'o> {
    pub fn named(objects: &'o Objects<'a>, owner: &Object, reference: &Field<'a>) -> Self {
        let object = objects.follow(owner, reference, Some("Secret"));
        if let Some(object) = object {
            object.root.key("type").text();
            object.root.key("immutable").boolean();
        }
        Self { object, reference: reference.key("name") }
    }

    /// The value that `secret: {name, key}` names.
    pub fn selected(objects: &'o Objects<'a>, owner: &Object, selector: &Field<'a>) -> Option<Variable> {
        let (secret, key) = (Self::named(objects, owner, selector), selector.key("key").required());
        let name = key.text()?;
        if secret.object.is_some() && !secret.field(name).is_present() {
            key.fault(format!("the Secret {} has no key {name}", secret.reference.peek()));
        }
        secret.variable(name)
    }

    /// `stringData` wins, as it does in Kubernetes.
    pub fn field(&self, key: &str) -> Field<'a> {
        let Some(object) = self.object else { return self.reference.clone() };
        let (encoded, plain) = (object.root.key("data").key(key), object.root.key("stringData").key(key));
        encoded.settle();
        if plain.is_present() { plain } else { encoded }
    }

    fn bytes(&self, key: &str) -> Option<Vec<u8>> {
        let (text, _) = self.field(key).text().zip(self.object)?;
        if self.object?.root.key("stringData").key(key).is_present() {
            return Some(text.into());
        }
        let decoded = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
        decoded.map_err(|_| self.field(key).fault("not valid base64\nhelp: plain text goes under stringData")).ok()
    }

    /// A value that is no credential, without the line end that `echo | base64` gives it.
    pub fn text(&self, key: &str) -> Option<String> {
        let text = String::from_utf8(self.bytes(key)?).map_err(|_| self.field(key).fault("this is not base64 of text"));
        Some(text.ok()?.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn variable(&self, key: &str) -> Option<Variable> {
        let name = self.object?.name;
        let about = format!("the key {key} of the Secret {name}");
        Some(Variable { name: variable_name(&format!("{name}_{key}")), about, value: self.bytes(key)?.into() })
    }

    pub fn setting(&self, key: &str) -> Native {
        self.field(key).required().gives(self.text(key)).or_stand_in("stand-in")
    }

    pub fn credential(&self, key: &str) -> Native {
        let field = self.field(key).required();
        field.gives(map! {"content": field.gives(self.variable(key)).or_stand_in("stand-in")})
    }
}

/// Lists the keys that nothing has read.
pub fn leave_unused_keys(secret: &Object) {
    for (_, value) in ["data", "stringData"].iter().flat_map(|key| secret.root.key(key).entries()) {
        if !value.is_settled() {
            value.leave("not used");
        }
    }
}

/// `hcs-login_accessKey` gives `HCS_LOGIN_ACCESS_KEY`.
pub fn variable_name(text: &str) -> String {
    let (mut name, mut previous) = (String::new(), None);
    for c in text.chars() {
        if previous.map_or(c.is_ascii_digit(), |previous: char| previous.is_ascii_lowercase() && c.is_ascii_uppercase())
        {
            name.push('_');
        }
        name.push(if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' });
        previous = Some(c);
    }
    name
}
