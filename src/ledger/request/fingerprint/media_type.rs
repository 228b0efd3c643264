//! What a Content-Type says about how to read a body.

pub(super) enum MediaType<'a> {
    Json,
    Form,
    Multipart { boundary: &'a str },
    Other,
}

impl<'a> MediaType<'a> {
    pub fn parse(content_type: &'a str) -> Self {
        let (essence, parameters) = content_type.split_once(';').unwrap_or((content_type, ""));
        let Some((top, subtype)) = essence.trim().split_once('/') else { return Self::Other };
        let is = str::eq_ignore_ascii_case;
        let suffix = subtype.rsplit_once('+').map_or("", |(_, suffix)| suffix);
        if is(top, "application") && is(subtype, "json") || is(suffix, "json") {
            Self::Json
        } else if is(top, "application") && is(subtype, "x-www-form-urlencoded") {
            Self::Form
        } else if is(top, "multipart") {
            parameter(parameters, "boundary")
                .map_or(Self::Other, |boundary| Self::Multipart { boundary })
        } else {
            Self::Other
        }
    }
}

/// The value of a header's parameter. A parameter that appears twice has none, because servers
/// disagree on which of the two to believe.
pub(super) fn parameter<'a>(parameters: &'a str, wanted: &str) -> Option<&'a str> {
    let (mut quoted, mut escaped) = (false, false);
    let ends_parameter = |character: char| {
        quoted ^= character == '"' && !escaped;
        escaped = quoted && character == '\\' && !escaped;
        character == ';' && !quoted
    };
    let mut values = (parameters.split(ends_parameter))
        .filter_map(|parameter| parameter.split_once('='))
        .filter(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))
        .map(|(_, value)| value.trim().trim_matches('"'));
    values.next().filter(|value| !value.is_empty() && values.next().is_none())
}
