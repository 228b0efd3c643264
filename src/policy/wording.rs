//! What a refusal says to the end user.

use super::error::Mistake;
use super::key::{KeyRules, KeyUnit};
use super::setting::{Setting, Table};

const MAX_CODE_BYTES: usize = 128;
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_TYPE_BYTES: usize = 1024;

/// Headers whose meaning the value `true` would break.
const RESERVED_HEADERS: [&str; 11] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "location",
    "ratelimit",
    "ratelimit-policy",
    "retry-after",
    "set-cookie",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wording {
    /// From 400 to 599, so that a refusal never looks like a success.
    pub status: u16,
    /// What programs branch on.
    pub code: String,
    /// What people read.
    pub message: String,
    /// The `type` of a problem body, in place of the namespace's.
    pub problem_type: Option<String>,
}

/// The shape of a refusal's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorFormat {
    /// `{"error":{"code","message"}}`
    Envelope,
    /// RFC 9457
    Problem,
}

/// The form of all a namespace's refusals, and the wording of those that no rule makes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Errors {
    pub format: ErrorFormat,
    /// The `type` of a problem body whose wording has none of its own.
    pub problem_type: String,
    /// A header that tells SDKs whether to send a refused request again.
    pub retry_header: Option<String>,
    pub key_missing: Wording,
    pub key_invalid: Wording,
    pub not_json: Wording,
    pub invalid_json: Wording,
    pub conflict: Wording,
    pub in_progress: Wording,
    pub unresolved: Wording,
    pub not_replayable: Wording,
}

impl Wording {
    pub(super) fn new(status: u16, code: &str, message: &str) -> Self {
        Self { status, code: code.to_owned(), message: message.to_owned(), problem_type: None }
    }

    /// This wording, with whichever of `status`, `code`, `message` and `type` the table sets.
    pub(super) fn amended(mut self, table: &Table) -> Result<Self, Mistake> {
        table.set("status", &mut self.status, |value| value.integer(400..=599))?;
        table.set("code", &mut self.code, |value| match value.text(MAX_CODE_BYTES)? {
            code if code.contains(char::is_control) => {
                Err(value.mistake("must not have control characters"))
            }
            code => Ok(code),
        })?;
        table.set("message", &mut self.message, |value| value.text(MAX_MESSAGE_BYTES))?;
        table.set("type", &mut self.problem_type, |value| read_problem_type(value).map(Some))?;
        Ok(self)
    }
}

impl Errors {
    pub(super) fn defaults(key: &KeyRules) -> Self {
        Self {
            format: ErrorFormat::Envelope,
            problem_type: "about:blank".to_owned(),
            retry_header: None,
            key_missing: Wording::new(
                400,
                "idempotency_key_required",
                "Send an idempotency key with this request, and the same key with each retry.",
            ),
            key_invalid: Wording::new(400, "idempotency_key_invalid", &describe_valid(key)),
            not_json: Wording::new(
                400,
                "json_content_type_required",
                "Send the body as JSON, with Content-Type: application/json.",
            ),
            invalid_json: Wording::new(
                400,
                "invalid_json",
                "The body is not valid JSON; correct it and send the request again.",
            ),
            conflict: Wording::new(
                409,
                "idempotency_conflict",
                "This idempotency key was used with a different request; \
                 repeat that request unchanged, or use a new key.",
            ),
            in_progress: Wording::new(
                409,
                "idempotency_in_progress",
                "A request with this idempotency key is still in progress; \
                 retry shortly with the same key.",
            ),
            unresolved: Wording::new(
                409,
                "idempotency_unresolved",
                "A request with this idempotency key was interrupted and may have taken effect; \
                 check whether it did before you use a new key.",
            ),
            not_replayable: Wording::new(
                410,
                "idempotency_response_not_kept",
                "The request with this idempotency key is done, but its response was not kept; \
                 look up the result instead of retrying.",
            ),
        }
    }

    pub(super) fn amend(&mut self, setting: Setting) -> Result<(), Mistake> {
        let wordings = [
            ("key_missing", &mut self.key_missing),
            ("key_invalid", &mut self.key_invalid),
            ("not_json", &mut self.not_json),
            ("invalid_json", &mut self.invalid_json),
            ("conflict", &mut self.conflict),
            ("in_progress", &mut self.in_progress),
            ("unresolved", &mut self.unresolved),
            ("not_replayable", &mut self.not_replayable),
        ];
        let names = wordings.iter().map(|&(name, _)| name);
        let known: Vec<_> = names.chain(["format", "type", "retry_header"]).collect();
        let table = setting.table(&known)?;
        for (name, wording) in wordings {
            if let Some(given) = table.get(name) {
                *wording = wording
                    .clone()
                    .amended(&given.table(&["status", "code", "message", "type"])?)?;
            }
        }
        table.set("format", &mut self.format, |value| {
            value.choice(&[("envelope", ErrorFormat::Envelope), ("problem", ErrorFormat::Problem)])
        })?;
        table.set("type", &mut self.problem_type, |value| match self.format {
            ErrorFormat::Problem => read_problem_type(value),
            ErrorFormat::Envelope => Err(value.mistake(r#"needs format = "problem""#)),
        })?;
        table.set("retry_header", &mut self.retry_header, |value| read_flag_header(value).map(Some))
    }
}

/// Reads the name of a header that the ledger sets to `true` or `false`.
pub(super) fn read_flag_header(setting: Setting) -> Result<String, Mistake> {
    let name = setting.text(128)?;
    match http::HeaderName::from_bytes(name.as_bytes()) {
        Err(_) => Err(setting.mistake(format!("must be an HTTP header name, not {name:?}"))),
        Ok(header) if RESERVED_HEADERS.contains(&header.as_str()) => {
            Err(setting.mistake(format!("cannot be {name:?}, which has a meaning of its own")))
        }
        Ok(_) => Ok(name),
    }
}

fn read_problem_type(setting: Setting) -> Result<String, Mistake> {
    const EXPECTED: &str = r#"a URI such as "https://api.example/problems""#;
    match setting.text(MAX_TYPE_BYTES)? {
        uri if uri.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(uri),
        text => Err(setting.mistake(format!("must be {EXPECTED}, not {text:?}"))),
    }
}

fn describe_valid(&KeyRules { min, max, unit, .. }: &KeyRules) -> String {
    let length = if min == max { format!("exactly {max}") } else { format!("{min} to {max}") };
    let unit = match unit {
        KeyUnit::Bytes => "bytes",
        KeyUnit::Characters => "characters",
    };
    format!("Send an idempotency key of {length} {unit}, not blank and without control characters.")
}
