//! Where in a call its scope, key, attributes and costs are found.

use http::HeaderName;
use prost_reflect::{DynamicMessage, ReflectMessage, Value};
use tonic::{Code, Status};

use super::{Call, refusal};

/// A list such as `"metadata:x-account,field:payout.merchant,const:guest"`, or a function.
/// The first source that is present and not empty wins.
pub struct Sources(Result<Vec<Source>, String>);

type Function = dyn Fn(&Call) -> Option<String> + Send + Sync;

enum Source {
    Metadata(HeaderName),
    Field(Vec<String>),
    Constant(String),
    Function(Box<Function>),
}

/// What a field means when it holds the number 0.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Zero {
    Counts,
    /// Every caller who forgot a key or a scope would otherwise share that value.
    IsAbsent,
}

impl From<&str> for Sources {
    fn from(list: &str) -> Self {
        Self(list.split(',').map(|source| parse(source.trim())).collect())
    }
}

impl Sources {
    /// Finds the value in your own way, as in an extension that your authentication has set.
    pub fn function(read: impl Fn(&Call) -> Option<String> + Send + Sync + 'static) -> Self {
        Self(Ok(vec![Source::Function(Box::new(read))]))
    }

    pub(super) fn check(&self) -> Result<(), &str> {
        self.0.as_ref().map(drop).map_err(String::as_str)
    }

    pub(super) fn has_constant(&self) -> bool {
        self.0.iter().flatten().any(|source| matches!(source, Source::Constant(_)))
    }

    pub(super) fn read(&self, call: &Call, zero: Zero) -> Result<Option<String>, Status> {
        for source in self.0.iter().flatten() {
            let value = match source {
                Source::Metadata(name) => metadata(call, name)?,
                Source::Field(path) => field(&call.message, path, zero),
                Source::Constant(text) => Some(text.clone()),
                Source::Function(read) => read(call),
            };
            if value.as_ref().is_some_and(|value| !value.is_empty()) {
                return Ok(value);
            }
        }
        Ok(None)
    }
}

fn parse(source: &str) -> Result<Source, String> {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    match source.split_once(':') {
        Some(("metadata", name)) => HeaderName::try_from(name)
            .ok()
            .filter(|name| !name.as_str().ends_with("-bin"))
            .map(Source::Metadata)
            .ok_or_else(|| format!("{name:?} is not the name of metadata that holds text")),
        Some(("field", path)) if path.split('.').all(is_name) => {
            Ok(Source::Field(path.split('.').map(str::to_owned).collect()))
        }
        Some(("const", text)) if !text.is_empty() => Ok(Source::Constant(text.to_owned())),
        _ => Err(format!("{source:?} is not metadata:NAME, field:PATH or const:TEXT")),
    }
}

fn metadata(call: &Call, name: &HeaderName) -> Result<Option<String>, Status> {
    let mut values = call.head.headers.get_all(name).iter();
    let Some(first) = values.next() else { return Ok(None) };
    if values.any(|value| value != first) {
        let message = format!("The metadata {name} has different values.");
        return Err(refusal::own(Code::InvalidArgument, "AMBIGUOUS_REQUEST", message));
    }
    let text = String::from_utf8(first.as_bytes().into());
    text.map(Some).map_err(|_| refusal::bad_request(format!("The metadata {name} is not text.")))
}

fn field(message: &DynamicMessage, path: &[String], zero: Zero) -> Option<String> {
    let (name, rest) = path.split_first()?;
    let declared = message.descriptor().get_field_by_name(name)?;
    if declared.supports_presence() && !message.has_field(&declared) {
        return None;
    }
    let value = message.get_field(&declared);
    if !rest.is_empty() {
        return field(value.as_message()?, rest, zero);
    }
    let number = match *value {
        Value::String(ref text) => return Some(text.clone()),
        Value::I32(number) | Value::EnumNumber(number) => i128::from(number),
        Value::I64(number) => number.into(),
        Value::U32(number) => number.into(),
        Value::U64(number) => number.into(),
        _ => return None,
    };
    if number == 0 && zero == Zero::IsAbsent {
        return None;
    }
    // Where several names share a number, the first that is declared counts.
    let named = declared.kind().as_enum().and_then(|names| {
        names.values().find(|named| Some(named.number()) == value.as_enum_number())
    });
    Some(named.map_or_else(|| number.to_string(), |named| named.name().to_owned()))
}
