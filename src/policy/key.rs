//! The rules for a namespace's keys.

use std::ops::RangeInclusive;

use super::error::Mistake;
use super::setting::Setting;

/// A key's length is bounded because every record stores its key.
const KEY_LENGTH_RANGE: RangeInclusive<usize> = 1..=1024;

/// What a key must look like, and how far it reaches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRules {
    /// When false, a request without a key is exempt.
    pub required: bool,
    pub min: usize,
    pub max: usize,
    pub unit: KeyUnit,
    pub per: KeyPer,
}

/// What a key's length is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyUnit {
    Bytes,
    Characters,
}

/// What the same key means on another endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPer {
    /// It is a separate record.
    Endpoint,
    /// It is a conflict.
    Scope,
}

impl Default for KeyRules {
    fn default() -> Self {
        Self { required: true, min: 1, max: 255, unit: KeyUnit::Bytes, per: KeyPer::Endpoint }
    }
}

impl KeyRules {
    pub(super) fn read(setting: Setting) -> Result<Self, Mistake> {
        let table = setting.table(&["required", "min", "max", "unit", "per"])?;
        let mut this = Self::default();
        table.set("required", &mut this.required, Setting::boolean)?;
        table.set("max", &mut this.max, |value| value.integer(KEY_LENGTH_RANGE))?;
        table.set("min", &mut this.min, |value| match value.integer(KEY_LENGTH_RANGE)? {
            min if min <= this.max => Ok(min),
            min => Err(value.mistake(format!("is {min}, above `max`, which is {}", this.max))),
        })?;
        table.set("unit", &mut this.unit, |value| {
            value.choice(&[("bytes", KeyUnit::Bytes), ("characters", KeyUnit::Characters)])
        })?;
        table.set("per", &mut this.per, |value| {
            value.choice(&[("endpoint", KeyPer::Endpoint), ("scope", KeyPer::Scope)])
        })?;
        Ok(this)
    }
}
