//! The fields of a request that `fingerprint_ignores` leaves out of its fingerprint.

use super::error::Mistake;
use super::setting::Setting;

/// The JSON parser follows each pointer with one bit of a `u64`.
const MAX_IGNORED: usize = 64;
const MAX_ENTRY_BYTES: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ignored {
    /// JSON pointers, each as its unescaped member names and array indexes.
    pub json: Vec<Vec<String>>,
    pub query: Vec<String>,
    /// The names of fields in URL-encoded and multipart forms.
    pub form: Vec<String>,
}

impl Ignored {
    pub(super) fn read(setting: Setting) -> Result<Self, Mistake> {
        const EXPECTED: &str = r#"a JSON pointer such as "/sent_at", "query:NAME" or "form:NAME""#;
        let items = setting.list()?;
        if items.len() > MAX_IGNORED {
            return Err(setting.mistake(format!("names more than {MAX_IGNORED} fields")));
        }
        let mut this = Self::default();
        for item in items {
            let text = item.text(MAX_ENTRY_BYTES)?;
            match (text.strip_prefix('/'), text.split_once(':')) {
                (Some(pointer), _) => this.json.push(parse_pointer(pointer).ok_or_else(|| {
                    item.mistake(format!("has the bad pointer {text:?}: write a `~` as `~0`"))
                })?),
                (_, Some(("query", name))) if !name.is_empty() => this.query.push(name.into()),
                (_, Some(("form", name))) if !name.is_empty() => this.form.push(name.into()),
                _ => return Err(item.mistake(format!("takes {EXPECTED}, not {text:?}"))),
            }
        }
        Ok(this)
    }
}

/// Reads what follows the first `/` of an RFC 6901 pointer.
fn parse_pointer(pointer: &str) -> Option<Vec<String>> {
    let is_valid = pointer.split('~').skip(1).all(|escaped| escaped.starts_with(['0', '1']));
    let unescape = |name: &str| name.replace("~1", "/").replace("~0", "~");
    is_valid.then(|| pointer.split('/').map(unescape).collect())
}
