//! A namespace: the settings that one API's requests are decided by.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::error::Mistake;
use super::ignored::Ignored;
use super::key::KeyRules;
use super::paths::Paths;
use super::routes::Routes;
use super::rules::{self, Ceiling, Limit, Quota};
use super::setting::Setting;
use super::wording::{Errors, read_flag_header};

/// How long a policy or a call may ask to hold a key.
pub const HOLD_RANGE: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(1);
/// The longest that a policy or a call may ask to wait for another attempt.
pub const MAX_WAIT: Duration = Duration::from_mins(1);
/// The largest response, headers included, that a policy may keep.
pub const MAX_RESPONSE_BYTES: usize = 1 << 20;

const DAY: Duration = Duration::from_hours(24);
const RETENTION_RANGE: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_hours(400 * 24);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub name: String,
    /// A record is kept at least this long after Commit.
    pub retention: Duration,
    /// A record that was never committed is kept this long after its hold.
    pub abandoned_retention: Duration,
    /// The default for a call that states no hold.
    pub hold: Duration,
    /// The default for a call that states no wait.
    pub wait: Duration,
    /// Whether a call that does not say takes over an abandoned attempt.
    pub resume: bool,
    pub fingerprint: FingerprintMode,
    /// Empty unless the mode is [`FingerprintMode::Content`].
    pub fingerprint_ignores: Ignored,
    /// Whether to refuse a body that is neither empty nor JSON.
    pub require_json: bool,
    /// A larger response is committed without its body.
    pub max_response_bytes: usize,
    /// Requests that keep no record.
    pub exempt: Routes,
    /// The header that is set to `true` on a replay.
    pub replay_header: String,
    pub key: KeyRules,
    pub errors: Errors,
    /// The limits, quotas and ceilings are each in the order of the file.
    pub limits: Vec<Arc<Limit>>,
    pub quotas: Vec<Arc<Quota>>,
    pub ceilings: Vec<Ceiling>,
    pub paths: Paths,
}

/// When two requests with one key count as the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FingerprintMode {
    /// When they mean the same: equal JSON, forms and uploads match.
    Content,
    /// When their bytes are equal.
    Bytes,
    /// Whatever their query and body are.
    None,
}

impl Namespace {
    /// A namespace with every setting at its default.
    pub fn named(name: &str) -> Self {
        let key = KeyRules::default();
        Self {
            name: name.to_owned(),
            retention: DAY,
            abandoned_retention: 30 * DAY,
            hold: Duration::from_secs(30),
            wait: Duration::ZERO,
            resume: false,
            fingerprint: FingerprintMode::Content,
            fingerprint_ignores: Ignored::default(),
            require_json: false,
            max_response_bytes: MAX_RESPONSE_BYTES,
            exempt: Routes::of_methods(&["GET", "HEAD", "OPTIONS"]),
            replay_header: "Idempotent-Replayed".to_owned(),
            errors: Errors::defaults(&key),
            key,
            limits: Vec::new(),
            quotas: Vec::new(),
            ceilings: Vec::new(),
            paths: Paths::default(),
        }
    }

    pub(super) fn read(setting: &Setting) -> Result<Self, Mistake> {
        let mut this = Self::named(&setting.name()?);
        let table = setting.table(&[
            "retention",
            "abandoned_retention",
            "hold",
            "wait",
            "resume",
            "fingerprint",
            "fingerprint_ignores",
            "require_json",
            "max_response_bytes",
            "exempt",
            "aliases",
            "paths",
            "replay_header",
            "key",
            "errors",
            "limit",
            "quota",
            "ceiling",
        ])?;
        let retention = |value: Setting| value.duration(RETENTION_RANGE);
        table.set("retention", &mut this.retention, retention)?;
        table.set("abandoned_retention", &mut this.abandoned_retention, retention)?;
        table.set("hold", &mut this.hold, |value| value.duration(HOLD_RANGE))?;
        table.set("wait", &mut this.wait, |value| value.duration(Duration::ZERO..=MAX_WAIT))?;
        table.set("resume", &mut this.resume, Setting::boolean)?;
        table.set("fingerprint", &mut this.fingerprint, FingerprintMode::read)?;
        table.set("fingerprint_ignores", &mut this.fingerprint_ignores, |value| {
            let ignored = Ignored::read(value)?;
            if this.fingerprint != FingerprintMode::Content && ignored != Ignored::default() {
                return Err(value.mistake(r#"needs fingerprint = "content""#));
            }
            Ok(ignored)
        })?;
        table.set("require_json", &mut this.require_json, Setting::boolean)?;
        table.set("max_response_bytes", &mut this.max_response_bytes, |value| {
            value.integer(0..=MAX_RESPONSE_BYTES)
        })?;
        this.paths = Paths::read(&table)?;
        table.set("exempt", &mut this.exempt, |value| Routes::read(value, &this.paths))?;
        table.set("replay_header", &mut this.replay_header, read_flag_header)?;
        table.set("key", &mut this.key, KeyRules::read)?;

        this.errors = Errors::defaults(&this.key);
        if let Some(errors) = table.get("errors") {
            this.errors.amend(errors)?;
        }

        rules::check_names_differ(&table)?;
        for limit in table.entries("limit")? {
            this.limits.push(Arc::new(Limit::read(limit, &this.paths)?));
        }
        for quota in table.entries("quota")? {
            this.quotas.push(Arc::new(Quota::read(quota)?));
        }
        for ceiling in table.entries("ceiling")? {
            this.ceilings.push(Ceiling::read(ceiling, &this.paths)?);
        }
        Ok(this)
    }
}

impl FingerprintMode {
    fn read(setting: Setting) -> Result<Self, Mistake> {
        setting.choice(&[("content", Self::Content), ("bytes", Self::Bytes), ("none", Self::None)])
    }
}
