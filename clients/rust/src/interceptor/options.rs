//! The interceptor's options, and the checks on them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use prost_reflect::{DescriptorError, DescriptorPool, MethodDescriptor};
use tonic::Code;

use super::{Interceptor, Sources};
use crate::Client;

/// These statuses say that the call was turned away before anything happened.
const FREE_CODES: [Code; 4] =
    [Code::Unauthenticated, Code::PermissionDenied, Code::ResourceExhausted, Code::Unimplemented];

/// After these statuses, nobody knows whether the work happened.
const ABANDON_CODES: [Code; 6] = [
    Code::Cancelled,
    Code::Unknown,
    Code::DeadlineExceeded,
    Code::Internal,
    Code::Unavailable,
    Code::DataLoss,
];

pub(super) struct Options {
    pub client: Client,
    /// By their paths, such as `/pay.v1.Payments/Pay`.
    pub methods: HashMap<String, MethodDescriptor>,
    pub scope: Sources,
    pub key: Sources,
    pub namespace: String,
    pub attributes: BTreeMap<String, Sources>,
    pub costs: BTreeMap<String, Sources>,
    pub only: Box<dyn Fn(&str) -> bool + Send + Sync>,
    pub free_codes: Vec<Code>,
    pub abandon_codes: Vec<Code>,
    pub pass_when_down: Vec<String>,
    pub max_request_bytes: usize,
}

/// Sets the options of an [`Interceptor`].
#[must_use]
pub struct Builder {
    options: Options,
    descriptors: Result<DescriptorPool, DescriptorError>,
}

/// Why an [`Interceptor`] could not be made.
#[derive(Debug, thiserror::Error)]
#[error("{option}: {mistake}")]
pub struct OptionError {
    option: String,
    mistake: String,
}

impl Builder {
    pub(super) fn new(client: Client, descriptors: &[u8], scope: Sources) -> Self {
        let options = Options {
            client,
            methods: HashMap::new(),
            scope,
            key: "metadata:idempotency-key,field:request_id".into(),
            namespace: String::new(),
            attributes: BTreeMap::new(),
            costs: BTreeMap::new(),
            only: Box::new(|_| true),
            free_codes: FREE_CODES.into(),
            abandon_codes: ABANDON_CODES.into(),
            pass_when_down: Vec::new(),
            max_request_bytes: 4 << 20,
        };
        Self { options, descriptors: DescriptorPool::decode(descriptors) }
    }

    /// Where a call's key is. Default: `metadata:idempotency-key,field:request_id`.
    pub fn key(mut self, sources: impl Into<Sources>) -> Self {
        self.options.key = sources.into();
        self
    }

    /// The policy's namespace. Default: `default`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.options.namespace = namespace.into();
        self
    }

    /// Adds a value that limits and ceilings count by or test.
    pub fn attribute(mut self, name: impl Into<String>, sources: impl Into<Sources>) -> Self {
        self.options.attributes.insert(name.into(), sources.into());
        self
    }

    /// Adds an estimated cost. The handler gives the true cost to its attempt.
    pub fn cost(mut self, name: impl Into<String>, sources: impl Into<Sources>) -> Self {
        self.options.costs.insert(name.into(), sources.into());
        self
    }

    /// Protects only the methods for whose path this returns true. Default: every method.
    pub fn only(mut self, is_protected: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.options.only = Box::new(is_protected);
        self
    }

    /// Replaces the statuses that free the key.
    pub fn free_codes(mut self, codes: impl IntoIterator<Item = Code>) -> Self {
        self.options.free_codes = codes.into_iter().collect();
        self
    }

    /// Replaces the statuses that abandon the attempt.
    pub fn abandon_codes(mut self, codes: impl IntoIterator<Item = Code>) -> Self {
        self.options.abandon_codes = codes.into_iter().collect();
        self
    }

    /// Lets this method's calls without a key pass, unlimited, while the ledger is unavailable.
    pub fn pass_when_down(mut self, path: impl Into<String>) -> Self {
        self.options.pass_when_down.push(path.into());
        self
    }

    /// The largest request that is read. Default: 4 MiB, as in tonic.
    pub fn max_request_bytes(mut self, bytes: usize) -> Self {
        self.options.max_request_bytes = bytes;
        self
    }

    /// Checks the options.
    pub fn build(self) -> Result<Interceptor, OptionError> {
        let Self { mut options, descriptors } = self;
        let descriptors = descriptors.map_err(|error| mistake("descriptors", error))?;
        for service in descriptors.services() {
            for method in service.methods() {
                let path = format!("/{}/{}", service.full_name(), method.name());
                options.methods.insert(path, method);
            }
        }
        options.check()?;
        Ok(Interceptor(Arc::new(options)))
    }
}

impl Options {
    fn check(&self) -> Result<(), OptionError> {
        if self.methods.is_empty() {
            return Err(mistake("descriptors", "they declare no service"));
        }
        let named = self.attributes.iter().chain(&self.costs).map(|(name, it)| (name.as_str(), it));
        for (option, sources) in
            [("scope", &self.scope), ("key", &self.key)].into_iter().chain(named)
        {
            sources.check().map_err(|text| mistake(option, text))?;
        }
        if self.key.has_constant() {
            return Err(mistake("key", "const: would give every call the same key"));
        }
        for (option, codes) in
            [("free_codes", &self.free_codes), ("abandon_codes", &self.abandon_codes)]
        {
            if codes.contains(&Code::Ok) {
                return Err(mistake(option, "a reply is always committed, so OK cannot be listed"));
            }
        }
        match self.pass_when_down.iter().find(|path| !self.methods.contains_key(*path)) {
            Some(path) => Err(mistake(
                "pass_when_down",
                format!("{path} is not a method's path, such as /pay.v1.Payments/GetPayout"),
            )),
            None => Ok(()),
        }
    }
}

fn mistake(option: &str, mistake: impl ToString) -> OptionError {
    OptionError { option: option.to_owned(), mistake: mistake.to_string() }
}
