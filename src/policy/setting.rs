//! TOML values that know their name and place, so that every check can point at its cause.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::Mistake;

/// The longest name of a namespace, a rule or a cost.
pub const MAX_NAME_BYTES: usize = 64;

/// One `key = value`, or one item of a list under the list's key.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub key: &'a str,
    pub key_offset: usize,
    value: &'a Spanned<DeValue<'a>>,
}

/// A table that holds only known keys.
pub(super) struct Table<'a> {
    offset: usize,
    settings: Vec<Setting<'a>>,
}

impl<'a> Table<'a> {
    pub fn root(document: &'a DeTable<'a>, known: &[&str]) -> Result<Self, Mistake> {
        Self::checked(0, in_file_order(document), known)
    }

    fn checked(offset: usize, settings: Vec<Setting<'a>>, known: &[&str]) -> Result<Self, Mistake> {
        match settings.iter().find(|setting| !known.contains(&setting.key)) {
            None => Ok(Self { offset, settings }),
            Some(unknown) => Err(unknown.key_mistake(format!(
                "unknown setting {:?}; expected one of: {}",
                unknown.key,
                known.join(", ")
            ))),
        }
    }

    pub fn get(&self, key: &str) -> Option<Setting<'a>> {
        self.settings.iter().find(|setting| setting.key == key).copied()
    }

    pub fn required(&self, key: &str) -> Result<Setting<'a>, Mistake> {
        self.get(key).ok_or_else(|| Mistake::new(self.offset, format!("`{key}` is required")))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(Setting<'a>) -> Result<T, Mistake>,
    ) -> Result<Option<T>, Mistake> {
        self.get(key).map(read).transpose()
    }

    /// Fails if the table has `key`. `why` ends a sentence that begins with the key.
    pub fn forbid(&self, key: &str, why: &str) -> Result<(), Mistake> {
        self.get(key).map_or(Ok(()), |setting| Err(setting.key_mistake(format!("`{key}` {why}"))))
    }

    /// Replaces the default in `target` if the table has `key`.
    pub fn set<T>(
        &self,
        key: &str,
        target: &mut T,
        read: impl FnOnce(Setting<'a>) -> Result<T, Mistake>,
    ) -> Result<(), Mistake> {
        if let Some(setting) = self.get(key) {
            *target = read(setting)?;
        }
        Ok(())
    }

    /// The settings in the table under `key`. A missing table has none.
    pub fn entries(&self, key: &str) -> Result<Vec<Setting<'a>>, Mistake> {
        Ok(self.optional(key, Setting::entries)?.unwrap_or_default())
    }
}

impl<'a> Setting<'a> {
    /// A mistake that points at the value. `complaint` ends a sentence that begins with the key.
    pub fn mistake(self, complaint: impl Display) -> Mistake {
        Mistake::new(self.value.span().start, format!("`{}` {complaint}", self.key.escape_debug()))
    }

    /// A mistake that points at the key.
    pub fn key_mistake(self, cause: impl Into<String>) -> Mistake {
        Mistake::new(self.key_offset, cause)
    }

    /// Reads the key as the name of a namespace or rule.
    pub fn name(self) -> Result<String, Mistake> {
        checked_name(self.key)
            .map_err(|why| self.key_mistake(format!("the name {:?} {why}", self.key)))
    }

    /// Reads the value as the name of a cost.
    pub fn value_as_name(self) -> Result<String, Mistake> {
        let name = self.string_as(r#"a name in quotes, such as "tokens""#)?;
        checked_name(name).map_err(|why| self.mistake(why))
    }

    pub fn table(self, known: &[&str]) -> Result<Table<'a>, Mistake> {
        Table::checked(self.key_offset, self.entries()?, known)
    }

    /// A table whose keys are the user's to choose, in file order.
    pub fn entries(self) -> Result<Vec<Setting<'a>>, Mistake> {
        match self.value.get_ref() {
            DeValue::Table(table) => Ok(in_file_order(table)),
            _ => Err(self.wrong_type("a table")),
        }
    }

    pub fn list(self) -> Result<Vec<Setting<'a>>, Mistake> {
        match self.value.get_ref() {
            DeValue::Array(items) => Ok(items.iter().map(|value| Self { value, ..self }).collect()),
            _ => Err(self.wrong_type("a list in square brackets")),
        }
    }

    pub fn boolean(self) -> Result<bool, Mistake> {
        self.value.get_ref().as_bool().ok_or_else(|| self.wrong_type("true or false"))
    }

    pub fn string(self) -> Result<&'a str, Mistake> {
        self.string_as("a string in quotes")
    }

    /// Reads a string. If the value has another type, the mistake says that it must be `expected`.
    pub fn string_as(self, expected: &str) -> Result<&'a str, Mistake> {
        self.value.get_ref().as_str().ok_or_else(|| self.wrong_type(expected))
    }

    /// A string that is neither blank nor longer than `max_bytes`.
    pub fn text(self, max_bytes: usize) -> Result<String, Mistake> {
        match self.string()? {
            text if text.trim().is_empty() => Err(self.mistake("must not be blank")),
            text if text.len() > max_bytes => {
                Err(self.mistake(format!("must be at most {max_bytes} bytes, not {}", text.len())))
            }
            text => Ok(text.to_owned()),
        }
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, Mistake> {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("{name:?}")).collect();
        let expected = format!("one of {}", names.join(", "));
        let text = self.string_as(&expected)?;
        let chosen = choices.iter().find(|(name, _)| *name == text).map(|&(_, choice)| choice);
        chosen.ok_or_else(|| self.mistake(format!("must be {expected}, not {text:?}")))
    }

    pub fn integer<T>(self, range: RangeInclusive<T>) -> Result<T, Mistake>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        let DeValue::Integer(integer) = self.value.get_ref() else {
            return Err(self.wrong_type(&expected));
        };
        i64::from_str_radix(integer.as_str(), integer.radix())
            .ok()
            .and_then(|number| T::try_from(number).ok())
            .filter(|number| range.contains(number))
            .ok_or_else(|| self.mistake(format!("must be {expected}, not {integer}")))
    }

    pub fn duration(self, range: RangeInclusive<Duration>) -> Result<Duration, Mistake> {
        const EXPECTED: &str = r#"a duration such as "30s", "5m", "24h" or "7d""#;
        let text = self.string_as(EXPECTED)?;
        // humantime panics on a sum of exactly 2^64 seconds, which cannot be written in 20 bytes.
        let duration = (text.len() <= 20)
            .then(|| humantime::parse_duration(text).ok())
            .flatten()
            .ok_or_else(|| self.mistake(format!("must be {EXPECTED}, not {text:?}")))?;
        // humantime reads "1M" as 30.44 days, which nobody means.
        if text.contains('M') || text.contains("month") {
            return Err(self.mistake(r#"cannot be in months; write "30d", or "1m" for a minute"#));
        }
        if range.contains(&duration) {
            return Ok(duration);
        }
        let (least, most) = (in_largest_unit(*range.start()), in_largest_unit(*range.end()));
        Err(self.mistake(format!("must be from {least} to {most}, not {text:?}")))
    }

    /// A duration that a header will state in seconds.
    pub fn whole_seconds(self, range: RangeInclusive<Duration>) -> Result<Duration, Mistake> {
        match self.duration(range)? {
            duration if duration.subsec_nanos() == 0 => Ok(duration),
            _ => Err(self.mistake("must be a whole number of seconds")),
        }
    }

    fn wrong_type(self, expected: &str) -> Mistake {
        let found = match self.value.get_ref() {
            DeValue::String(_) => "a string",
            DeValue::Integer(_) => "an integer",
            DeValue::Float(_) => "a float",
            DeValue::Boolean(_) => "a boolean",
            DeValue::Datetime(_) => "a date or time",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.mistake(format!("must be {expected}, not {found}"))
    }
}

/// Names go into headers and metrics unescaped, so they may have only a few characters.
fn checked_name(name: &str) -> Result<String, String> {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_safe) {
        return Ok(name.to_owned());
    }
    Err(format!("must be 1 to {MAX_NAME_BYTES} ASCII letters, digits, `_`, `-` or `.`"))
}

fn in_file_order<'a>(table: &'a DeTable<'a>) -> Vec<Setting<'a>> {
    let mut settings: Vec<_> = (table.iter())
        .map(|(key, value)| Setting { key: key.get_ref(), key_offset: key.span().start, value })
        .collect();
    settings.sort_by_key(|setting| setting.key_offset);
    settings
}

/// Writes a duration such as "400d", which humantime would write in years and months.
fn in_largest_unit(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (size, unit) = [(86_400, 'd'), (3_600, 'h'), (60, 'm')]
        .into_iter()
        .find(|&(size, _)| seconds > 0 && seconds.is_multiple_of(size))
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
