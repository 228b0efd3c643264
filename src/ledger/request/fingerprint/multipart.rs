//! Multipart bodies (RFC 2046), whose boundary a client draws afresh for each retry.

use memchr::memmem::Finder;

use super::Digest;
use super::hasher::{Hasher, Kind};
use super::media_type::parameter;

const MAX_PART_HEADERS: usize = 16;

/// Hashes everything but the boundary and the form fields with an `ignored` name. Returns `None`
/// if the body is not well formed.
pub(super) fn digest(boundary: &str, body: &[u8], ignored: &[String]) -> Option<Digest> {
    let marker = format!("\r\n--{boundary}");
    let finder = Finder::new(&marker);
    // The first delimiter needs no line break before it.
    let at_start = body.strip_prefix(&marker.as_bytes()[2..]).and_then(Next::after_marker);
    let (preamble, mut next) = match at_start {
        Some(next) => (&body[..0], next),
        None => split_at_delimiter(&finder, body)?,
    };

    // The preamble and epilogue should mean nothing, but a lenient server may find parts there.
    let mut hasher = Hasher::new(Kind::Multipart);
    hasher.field(preamble);
    loop {
        match next {
            Next::Part(rest) => {
                let (part, following) = split_at_delimiter(&finder, rest)?;
                hash_part(&mut hasher, part, ignored)?;
                next = following;
            }
            Next::Epilogue(epilogue) => {
                hasher.count(0);
                hasher.field(epilogue.trim_ascii_end());
                return Some(hasher.finish());
            }
        }
    }
}

/// The rest of the body after a delimiter, named by what it begins with.
enum Next<'a> {
    Part(&'a [u8]),
    Epilogue(&'a [u8]),
}

impl<'a> Next<'a> {
    /// `None` if the marker only began a longer line of content.
    fn after_marker(rest: &'a [u8]) -> Option<Self> {
        let padding = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        let epilogue = rest.strip_prefix(b"--").map(Self::Epilogue);
        epilogue.or_else(|| rest[padding..].strip_prefix(b"\r\n").map(Self::Part))
    }
}

fn split_at_delimiter<'a>(marker: &Finder, bytes: &'a [u8]) -> Option<(&'a [u8], Next<'a>)> {
    marker.find_iter(bytes).find_map(|start| {
        Some((&bytes[..start], Next::after_marker(&bytes[start + marker.needle().len()..])?))
    })
}

/// The letter case and the order of a part's header names do not count. Everything else does.
fn hash_part(hasher: &mut Hasher, part: &[u8], ignored: &[String]) -> Option<()> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_PART_HEADERS];
    let httparse::Status::Complete((content_start, headers)) =
        httparse::parse_headers(part, &mut headers).ok()?
    else {
        return None;
    };
    let mut headers: Vec<_> =
        headers.iter().map(|header| (header.name.to_ascii_lowercase(), header.value)).collect();
    let mut dispositions = headers.iter().filter(|(name, _)| name == "content-disposition");
    if let (Some((_, disposition)), None) = (dispositions.next(), dispositions.next())
        && !ignored.is_empty()
        && field_name(disposition).is_some_and(|name| ignored.iter().any(|ignored| ignored == name))
    {
        return Some(());
    }
    headers.sort_by(|(ours, _), (theirs, _)| ours.cmp(theirs));

    // This is the number of fields that follow. It is never 0, which marks the epilogue.
    hasher.count(2 * headers.len() + 1);
    for (name, value) in headers {
        hasher.field(name.as_bytes());
        hasher.field(value);
    }
    hasher.field(&part[content_start..]);
    Some(())
}

fn field_name(disposition: &[u8]) -> Option<&str> {
    parameter(str::from_utf8(disposition).ok()?, "name")
}
