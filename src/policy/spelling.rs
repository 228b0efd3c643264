//! The spellings of a path that web frameworks hand to one handler.
//!
//! Every spelling is first folded, which removes letter case (Express, ASP.NET), percent-escapes
//! (nearly all) and empty segments (Rails, Tomcat, and a trailing slash in most). Servers disagree
//! on the [`STEPS`] beyond that, so a path has one reading for each choice of steps.

use percent_encoding::percent_decode_str;

/// Each step rewrites a folded path as some servers do, or returns `None` if it would not change.
const STEPS: [fn(&str) -> Option<String>; 6] = [
    without_parameters,
    // Starlette and Django decode the whole path before they split it.
    |path| path.contains("%2f").then(|| path.replace("%2f", "/")),
    // IIS takes a backslash for a slash.
    |path| path.contains('\\').then(|| path.replace('\\', "/")),
    // Tomcat and Go drop empty segments before they resolve `..`, and Kestrel does not.
    |path| without_dot_segments(&tidy(path)),
    without_dot_segments,
    // A Python pattern that ends in `$` allows a last line break.
    |path| path.strip_suffix('\n').map(str::to_owned),
];

/// The suffixes that only choose a response's format. Any other may be part of a name, as in
/// `/chat.delete`.
const FORMATS: [&str; 7] = ["csv", "html", "js", "json", "txt", "xml", "yaml"];

/// One spelling for all the ways to write this path. Text that is no URL path is left as it is.
pub(super) fn canonical(path: &str) -> String {
    let folded = if is_plain(path) { None } else { fold(path) };
    let Some(folded) = folded else { return path.to_owned() };
    let mut path = tidy(&STEPS.iter().fold(folded, |path, step| step(&path).unwrap_or(path)));
    if let Some((stem, suffix)) = split_suffix(&path)
        && (suffix.is_empty() || FORMATS.contains(&suffix))
    {
        path.truncate(stem.len());
    }
    if path.contains("/0") || path.contains("/+") {
        path = path.split('/').map(plain_number).collect::<Vec<_>>().join("/");
    }
    path
}

/// A handler whose parameter is an integer gets 7 for `007` and for `+7`.
fn plain_number(segment: &str) -> &str {
    let digits = segment.strip_prefix('+').unwrap_or(segment);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return segment;
    }
    Some(digits.trim_start_matches('0')).filter(|rest| !rest.is_empty()).unwrap_or("0")
}

/// Every way in which a server may split this path into segments. Most paths have only one.
pub(super) fn readings(path: &str) -> Vec<String> {
    if is_plain(path) {
        return vec![path.to_owned()];
    }
    let mut readings = Vec::from_iter(fold(path));
    for step in STEPS {
        let changed: Vec<_> = readings.iter().filter_map(|reading| step(reading)).collect();
        readings.extend(changed);
    }
    readings.iter().map(|reading| tidy(reading)).collect()
}

/// Whether the path is surely its own only reading and its own canonical spelling, as most are.
fn is_plain(path: &str) -> bool {
    let is_plain_segment = |segment: &[u8]| {
        segment.first().is_some_and(|first| *first != b'0')
            && segment.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))
    };
    (path.strip_prefix('/'))
        .is_some_and(|rest| rest.as_bytes().split(|byte| *byte == b'/').all(is_plain_segment))
}

/// Splits off what may follow a route's own text. Rails and Django REST framework allow any
/// `.format` there.
pub(super) fn split_suffix(path: &str) -> Option<(&str, &str)> {
    let (stem, suffix) = path.rsplit_once('.')?;
    (!suffix.contains('/') && !stem.ends_with('/')).then_some((stem, suffix))
}

/// Decodes the path and puts it in lower case. An escaped `/` or `;` stays escaped, because it is
/// a delimiter to some servers only.
fn fold(target: &str) -> Option<String> {
    let target = target.split('#').next()?.to_ascii_lowercase();
    // Node hands an application the whole URL if the client sent one.
    let path = match target.strip_prefix("http://").or(target.strip_prefix("https://")) {
        Some(rest) => rest[rest.find('/')?..].to_owned(),
        None => Some(target).filter(|path| path.starts_with('/'))?,
    };
    if path.is_ascii() && !path.contains('%') {
        return Some(path);
    }
    let escaped = path.replace("%2f", "%252f").replace("%3b", "%253b");
    // ASP.NET compares in upper case, where some different lower-case letters become one.
    let decoded = percent_decode_str(&escaped).decode_utf8_lossy().to_uppercase();
    Some(decoded.chars().flat_map(char::to_lowercase).collect())
}

/// Spring and Tomcat ignore what follows a `;` in each segment.
fn without_parameters(path: &str) -> Option<String> {
    let names = path.split('/').filter_map(|segment| segment.split(';').next());
    path.contains(';').then(|| names.collect::<Vec<_>>().join("/"))
}

fn without_dot_segments(path: &str) -> Option<String> {
    path.split('/').find(|segment| matches!(*segment, "." | ".."))?;
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    Some(format!("/{}", kept.join("/")))
}

/// Drops doubled and trailing slashes.
fn tidy(path: &str) -> String {
    let mut tidy = String::with_capacity(path.len());
    for segment in path.split('/').filter(|segment| !segment.is_empty()) {
        tidy.extend(["/", segment]);
    }
    if tidy.is_empty() { "/".to_owned() } else { tidy }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `canonical` and `readings` skip all their work for a plain path, so none of it may apply.
    #[test]
    fn a_plain_path_is_one_that_nothing_would_change() {
        let pieces = (0..=0x7f_u8).map(|byte| char::from(byte).to_string());
        let longer = ["", "É", "..", "%2f", "%41", ".json", "07", "/a"].map(String::from);
        let pieces: Vec<_> = pieces.chain(longer).collect();
        let mut plain = 0;
        for (first, second) in pieces.iter().flat_map(|a| pieces.iter().map(move |b| (a, b))) {
            for (before, after) in [("", ""), ("/", ""), ("/a", ""), ("/a/", "7"), ("/", "/b")] {
                let path = format!("{before}{first}{second}{after}");
                if !is_plain(&path) {
                    continue;
                }
                plain += 1;
                assert_eq!(fold(&path).as_ref(), Some(&path));
                assert!(STEPS.iter().all(|step| step(&path).is_none()), "{path:?}");
                assert_eq!((&tidy(&path), split_suffix(&path)), (&path, None));
                assert!(path.split('/').all(|it| plain_number(it) == it), "{path:?}");
            }
        }
        assert!(plain > 1000 && is_plain("/v1/shops/7/pay_outs-2"));
    }
}
