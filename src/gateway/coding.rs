//! Gives a replay in a content coding that the retry accepts.

use std::pin::Pin;

use async_compression::{
    Level::Fastest,
    tokio::bufread::{
        BrotliDecoder, GzipDecoder, GzipEncoder, ZlibDecoder, ZlibEncoder, ZstdDecoder,
    },
};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Response,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_RANGE, ETAG},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    task::yield_now,
};

use super::{
    buffer::MAX_FRAME_BYTES, error::GatewayError, headers, response_budget::ResponseBudget,
};

const MAX_DECODED_BYTES: usize = 16 << 20;

/// These headers describe the bytes as they were kept.
const DIGESTS: [&str; 4] = ["content-digest", "repr-digest", "digest", "content-md5"];

type Reader<'a> = Pin<Box<dyn AsyncRead + Send + 'a>>;

#[derive(Debug)]
enum RecodeError {
    /// The coding is unknown, or the body is damaged or too large.
    Undecodable,
    NoRoom,
}

/// A body that cannot be decoded within the bound stays as it was kept, with its true coding.
pub async fn negotiate(
    replay: &mut Response<Bytes>,
    request: &HeaderMap,
    budget: &ResponseBudget,
) -> Result<(), GatewayError> {
    let codings: Vec<_> = headers::list(replay.headers(), &CONTENT_ENCODING).collect();
    let kept = canonical(&codings.join(&b','));
    if kept != "identity" {
        headers::vary_by(replay.headers_mut(), "Accept-Encoding");
    }
    let is_whole = !replay.body().is_empty() && !replay.headers().contains_key(CONTENT_RANGE);
    if accepts(request, &kept) || !is_whole {
        return Ok(());
    }
    let offered = ["identity", "gzip", "deflate"];
    let wanted = offered.into_iter().find(|it| accepts(request, it)).unwrap_or("identity");
    if wanted == kept {
        return Ok(());
    }

    match recode(replay.body(), &kept, wanted, budget).await {
        Ok(body) => {
            *replay.body_mut() = body;
            describe_recoded(replay.headers_mut(), wanted);
        }
        Err(RecodeError::NoRoom) => return Err(GatewayError::overloaded()),
        Err(RecodeError::Undecodable) => {}
    }
    Ok(())
}

fn canonical(coding: &[u8]) -> String {
    match String::from_utf8_lossy(coding.trim_ascii()).to_ascii_lowercase().as_str() {
        "" => "identity".into(),
        "x-gzip" => "gzip".into(),
        other => other.into(),
    }
}

/// HTTP lets a request without Accept-Encoding take any coding, but such clients decode none.
fn accepts(request: &HeaderMap, coding: &str) -> bool {
    let stated = |name| {
        headers::list(request, &ACCEPT_ENCODING).find_map(|item| {
            let mut parts = item.split(|byte| *byte == b';');
            (canonical(parts.next()?) == name).then(|| !parts.any(is_zero_weight))
        })
    };
    stated(coding).or_else(|| stated("*")).unwrap_or(coding == "identity")
}

fn is_zero_weight(parameter: &[u8]) -> bool {
    match parameter.trim_ascii() {
        [b'q' | b'Q', b'=', b'0', rest @ ..] => rest.iter().all(|byte| b".0".contains(byte)),
        _ => false,
    }
}

async fn recode(
    body: &[u8],
    kept: &str,
    wanted: &str,
    budget: &ResponseBudget,
) -> Result<Bytes, RecodeError> {
    let plain = read_bounded(decoder(body, kept)?, budget).await?;
    let encoder: Reader = match wanted {
        "gzip" => Box::pin(GzipEncoder::with_quality(&*plain, Fastest)),
        "deflate" => Box::pin(ZlibEncoder::with_quality(&*plain, Fastest)),
        _ => return Ok(plain),
    };
    read_bounded(encoder, budget).await
}

fn decoder<'a>(body: &'a [u8], coding: &str) -> Result<Reader<'a>, RecodeError> {
    // Without `multiple_members`, whatever follows a body's first member would be lost in silence.
    macro_rules! whole {
        ($decoder:expr) => {{
            let mut decoder = $decoder;
            decoder.multiple_members(true);
            Box::pin(decoder)
        }};
    }
    Ok(match coding {
        "identity" => Box::pin(body),
        "gzip" => whole!(GzipDecoder::new(body)),
        "deflate" => whole!(ZlibDecoder::new(body)),
        "br" => whole!(BrotliDecoder::new(body)),
        "zstd" => whole!(ZstdDecoder::new_for_http(body)),
        _ => return Err(RecodeError::Undecodable),
    })
}

async fn read_bounded(
    mut reader: Reader<'_>,
    budget: &ResponseBudget,
) -> Result<Bytes, RecodeError> {
    let (mut read, mut room) = (Vec::new(), budget.empty_room());
    loop {
        match (&mut reader).take(MAX_FRAME_BYTES as u64).read_to_end(&mut read).await {
            Ok(0) => break,
            Ok(_) if read.len() <= MAX_DECODED_BYTES => {}
            _ => return Err(RecodeError::Undecodable),
        }
        if !budget.grow(&mut room, read.len(), MAX_DECODED_BYTES).await {
            return Err(RecodeError::NoRoom);
        }
        // Nothing else here need wait, and a large body must not hold up other requests.
        yield_now().await;
    }
    read.shrink_to_fit();
    Ok(budget.count(read.len()).fill(read))
}

fn describe_recoded(replay: &mut HeaderMap, coding: &'static str) {
    headers::vary_by(replay, "Accept-Encoding");
    replay.remove(CONTENT_ENCODING);
    if coding != "identity" {
        replay.insert(CONTENT_ENCODING, HeaderValue::from_static(coding));
    }
    for name in DIGESTS {
        replay.remove(name);
    }
    // A strong tag promises the same bytes.
    if let Some(tag) = replay.get_mut(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/")) {
        *tag = HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat()).expect("still a value");
    }
}

#[cfg(test)]
mod tests {
    use async_compression::tokio::bufread::{BrotliEncoder, ZstdEncoder};

    use super::*;

    #[tokio::test]
    async fn a_body_is_decoded_whole_or_not_at_all() {
        let budget = ResponseBudget::new(1 << 20);
        let plain = "paid 1250.00 ".repeat(100).into_bytes();
        let encoders: [(_, Reader); 4] = [
            ("gzip", Box::pin(GzipEncoder::new(&*plain))),
            ("deflate", Box::pin(ZlibEncoder::new(&*plain))),
            ("br", Box::pin(BrotliEncoder::new(&*plain))),
            ("zstd", Box::pin(ZstdEncoder::new(&*plain))),
        ];
        for (coding, encoder) in encoders {
            let body = read_bounded(encoder, &budget).await.unwrap();
            let decode = async |body: &[u8]| {
                recode(body, coding, "identity", &budget).await.ok().map(Vec::from)
            };
            assert_eq!(decode(&body).await, Some(plain.clone()), "{coding}");
            assert_eq!(decode(&body.repeat(2)).await, Some(plain.repeat(2)), "{coding}");
            for end in 1..body.len() {
                assert_eq!(decode(&body[..end]).await, None, "{coding}, cut to {end} bytes");
            }
        }
    }
}
