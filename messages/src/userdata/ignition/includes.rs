//! Follows `merge`, `append` and `replace`, and fetches CAs, until one config stands alone.

use std::mem::take;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    config::{Config, Meta, Resource},
    merge::{Key, Merge},
    read::{Document, read},
    resource, sections,
};
use crate::{
    command::{Access, Remote},
    document::{self, Fault},
    userdata::{
        Fetch,
        encoding::{Budget, data_url},
        lowering::Lowering,
    },
};

const MOST_RESOURCES: usize = 64;
const DEEPEST: usize = 10;

pub struct Includes<'a> {
    fetch: &'a mut dyn Fetch,
    configs: Budget,
    /// For checking each config by itself, where its lines are still known.
    files: Budget,
    loaded: usize,
    values: usize,
    /// The sources that led to the config being read.
    trail: Vec<String>,
    /// Whether the result holds anything that the first file did not.
    pub has_fetched: bool,
}

impl<'a> Includes<'a> {
    pub fn new(fetch: &'a mut dyn Fetch) -> Self {
        Self {
            fetch,
            configs: Budget::of_configs(),
            files: Budget::of_files(),
            loaded: 0,
            values: 0,
            trail: Vec::new(),
            has_fetched: false,
        }
    }

    pub fn resolve(&mut self, text: &str, inherited: &Access) -> Result<Document, Vec<Fault>> {
        let Document { mut config, root, mut warnings } = read(text, &mut self.values)?;
        let one = |fault| vec![root.locate(fault)];
        let mut access = self.access(&mut config.ignition, inherited).map_err(one)?;
        let includes = take(&mut config.ignition.config);
        let at = |field: &str, faults: Vec<Fault>| -> Vec<Fault> {
            let within = |fault: Fault| match fault.position {
                Some(_) => Fault::new(field, fault.in_file("in that config")),
                None => fault.under(field),
            };
            faults.into_iter().map(|fault| root.locate(within(fault))).collect()
        };

        if includes.replace.source.is_some() {
            let field = "ignition.config.replace";
            let says_more = !Config { ignition: Meta::default(), ..config }.is_unset();
            if says_more || !includes.merge.is_empty() || !includes.append.is_empty() {
                warnings.extend(one(Fault::new(field, "the rest of this config has no effect")));
            }
            let child = self.child(&includes.replace, &access).map_err(|faults| at(field, faults))?;
            warnings.extend(at(field, child.warnings));
            return Ok(Document { config: child.config, root, warnings });
        }

        let (key, children) = if config.is_spec_2() { ("append", includes.append) } else { ("merge", includes.merge) };
        if self.has_fetched || !children.is_empty() {
            let mut lowering = Lowering::new();
            std::mem::swap(&mut lowering.budget, &mut self.files);
            sections::lower(&config, &Access::default(), &mut lowering);
            std::mem::swap(&mut lowering.budget, &mut self.files);
            lowering.finish(&root)?;
        }
        for (index, resource) in children.iter().enumerate() {
            let field = format!("ignition.config.{key}[{index}]");
            let child = self.child(resource, &access).map_err(|faults| at(&field, faults))?;
            warnings.extend(at(&field, child.warnings));
            access = settings(&child.config.ignition, &access).map_err(one)?;
            config.merge_child(child.config);
        }
        Ok(Document { config, root, warnings })
    }

    /// A fault with a position is in the child, and any other in `resource`.
    fn child(&mut self, resource: &Resource, access: &Access) -> Result<Document, Vec<Fault>> {
        if self.trail.contains(&resource.key()) {
            return Err(vec![Fault::new("source", "this config includes itself")]);
        } else if self.trail.len() >= DEEPEST {
            return Err(vec![Fault::new("", format!("configs are nested deeper than the limit of {DEEPEST}"))]);
        }
        let text =
            self.load(resource, access).and_then(|bytes| document::decode(&bytes)).map_err(|fault| vec![fault])?;
        self.has_fetched = true;
        self.trail.push(resource.key());
        let resolved = self.resolve(&text, access);
        self.trail.pop();
        resolved
    }

    fn load(&mut self, resource: &Resource, access: &Access) -> Result<Vec<u8>, Fault> {
        self.loaded += 1;
        if self.loaded > MOST_RESOURCES {
            return Err(Fault::new("", format!("the configs and CAs pass the limit of {MOST_RESOURCES}")));
        }
        // The budget is for what comes back: these copies of `access` do not last.
        let fetch = &mut |remote: &Remote| {
            self.has_fetched = true;
            (self.fetch)(&Remote { access: access.clone(), ..remote.clone() })
        };
        resource::load(resource, &Access::default(), &mut self.configs, fetch)
    }

    /// Puts each CA into `meta` itself. One may be on a server that an earlier one vouches for.
    fn access(&mut self, meta: &mut Meta, inherited: &Access) -> Result<Access, Fault> {
        let mut access = resource::access(meta, inherited)?;
        for (index, authority) in &mut meta.security.tls.certificate_authorities.0 {
            let field = format!("ignition.security.tls.certificateAuthorities[{index}]");
            let pem = self.load(authority, &access).map_err(|fault| fault.under(&field))?;
            if !String::from_utf8_lossy(&pem).contains("-----BEGIN CERTIFICATE-----") {
                return Err(Fault::new(field, "not a certificate in PEM"));
            }
            let source = format!("data:;base64,{}", BASE64_STANDARD.encode(&pem));
            *authority = Resource { source: Some(source.into()), ..Resource::default() };
            access.authorities.push(pem.into());
        }
        Ok(access)
    }
}

/// `inherited`, with all that `meta` says of reaching servers, once its CAs have been put into it.
pub fn settings(meta: &Meta, inherited: &Access) -> Result<Access, Fault> {
    let mut access = resource::access(meta, inherited)?;
    let sources = meta.security.tls.certificate_authorities.iter().map(Key::key);
    access.authorities.extend(sources.filter_map(|source| data_url(&source).ok()).map(Into::into));
    Ok(access)
}
