//! What `cargo fuzz` runs. Each function panics if its input breaks a rule.

mod export_file;
mod ledger;

use std::iter;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use serde::de::IgnoredAny;
use tokio::time::sleep;

pub use self::export_file::export_file;
use self::ledger::{KEYS, SECOND, named, with_ledger};
use crate::{
    grpc,
    ledger::{
        Error, codec,
        fingerprint::{Content, Json, of_payload, of_query},
    },
    policy::Policy,
    proto::{self, Outcome, get_request},
    store::{Entry, Read, Step, Write},
};

/// A token, a ticket or a record's id that is not exactly the real one reaches nothing.
pub fn tokens(input: &[u8]) {
    with_ledger(async |ledger| {
        let changed = |real: &str| {
            let text = String::from_utf8_lossy(&edit(real.as_bytes(), input)).into_owned();
            if text == real { text + "=" } else { text }
        };
        let proto::Reservation { token, record_id, .. } = &ledger.reservations[2];
        let on_record = ledger.calls_on(&changed(token), &changed(record_id));
        for call in on_record.into_iter().chain(ledger.calls_on_ticket(changed(&ledger.ticket))) {
            let error = call.await.expect_err("it was accepted");
            let is_refusal = matches!(
                error,
                Error::BadRequest { .. } | Error::ReservationLost | Error::NoRecord
            );
            assert!(is_refusal, "{error}");
        }
        // A blank ticket names nothing, so anyone may make one, and settle it to no effect.
        let forged = edit_past_checksum(&ledger.ticket, input);
        let [extend, settle] = ledger.calls_on_ticket(forged.clone());
        if forged != ledger.ticket {
            extend.await.expect_err("it was accepted");
            assert!(matches!(settle.await, Ok(()) | Err(Error::BadRequest { .. })));
        }
        // Only a first Settle counts, so no call before this one can have reached the real ticket.
        let before = ledger.tokens_used().await;
        for call in ledger.calls_on_ticket(ledger.ticket.clone()) {
            call.await.expect("the real ticket works");
        }
        assert!(ledger.tokens_used().await > before);

        let page_token = ledger.list(String::new()).await.unwrap().next_page_token;
        let page = ledger.list(changed(&page_token)).await;
        assert!(matches!(page, Ok(_) | Err(Error::BadRequest { .. })), "{page:?}");
    });
}

/// Edits what a ticket says, and gives it the checksum that goes with that.
fn edit_past_checksum(ticket: &str, input: &[u8]) -> String {
    let real = BASE64_URL_SAFE_NO_PAD.decode(ticket).unwrap();
    let mut edited = edit(&real[..real.len() - size_of::<u32>()], input);
    edited.extend(crc32fast::hash(&edited).to_be_bytes());
    BASE64_URL_SAFE_NO_PAD.encode(edited)
}

/// No bytes on a stream stop it from ending, and each valid call gets one answer.
///
/// The first byte gives the size of the frames. If it is odd, the rest is sent as one message, so
/// that the search need not guess a length.
pub fn stream_messages(input: &[u8]) {
    let &[frames, ref input @ ..] = input else { return };
    let prefix = [&[0], &(input.len() as u32).to_be_bytes()[..]].concat();
    let bytes = if frames % 2 == 1 { [&prefix, input].concat() } else { input.to_vec() };
    with_ledger(async |ledger| {
        grpc::check_stream(ledger.engine.clone(), &bytes, usize::from(frames / 2) + 1).await;
    });
}

/// A damaged value harms no other caller, and a record that cannot be read is not absent.
///
/// The first two bytes choose the value and the first call. The third chooses whether the namespace
/// leaves the policy, and whether the value's checksum is made to match.
pub fn stored_values(input: &[u8]) {
    let &[victim, first_call, leaves, ref input @ ..] = input else { return };
    with_ledger(async |ledger| {
        let (start, end) = (Bytes::from_static(&[1]), Bytes::from_static(&[u8::MAX]));
        let everything = Read::Range { start, end, limit: usize::MAX, keys_only: false };
        let mut entries = ledger.store.read(everything).await.unwrap();
        entries.retain(|entry| entry.value.len() > 1);
        let Entry { key, value, lease, .. } = entries.remove(usize::from(victim) % entries.len());
        let mut value = edit(&value, input);
        // With a matching checksum, the damage reaches the code that decodes the value.
        if let Some((head, fields)) = value.split_first_chunk_mut()
            && leaves & 2 == 0
        {
            *head = codec::plain_head(&key, fields);
        }
        let writes = vec![Write::Put { key, value: value.into(), lease }];
        ledger.store.apply(&[Step { writes, ..Step::default() }]).await.unwrap();

        for key in KEYS {
            let found = ledger.get(get_request::Record::Key(named(key))).await;
            if let Err(Error::UnreadableRecord(_)) = found {
                let answer = ledger.reserve(key).await;
                assert!(matches!(answer, Err(Error::UnreadableRecord(_))), "{answer:?}");
            }
        }
        if leaves % 2 == 1 {
            ledger.engine.set_policy(Policy::parse("[namespace.other]").unwrap());
        }
        let mut calls = ledger.every_call();
        let first_call = usize::from(first_call) % calls.len();
        calls.rotate_left(first_call);
        for call in calls {
            let _ = call.await;
        }

        ledger.engine.set_policy(Policy::parse("[namespace.default]").unwrap());
        sleep(SECOND).await;
        let request = proto::ReserveRequest { key: Some(named("bystander")), ..<_>::default() };
        let answer = ledger.engine.reserve(request, &ledger.context).await.unwrap();
        assert_eq!(answer.response.outcome(), Outcome::Acquired);
    });
}

/// Respelling a body keeps its fingerprint, and JSON is what `serde_json` takes it to be.
pub fn fingerprints(body: &[u8]) {
    let of = |content_type: &str, body: &[u8]| of_payload(content_type, Content::Body(body));
    let text = String::from_utf8_lossy(body);
    let (own_type, rest) = text.split_once('\n').unwrap_or_default();
    assert_eq!(of(own_type, rest.as_bytes()).0.bytes, of("", rest.as_bytes()).0.bytes);

    let (part, json) = of("application/json", body);
    let bare = text.strip_prefix('\u{feff}').unwrap_or(&text);
    let is_json = text.as_bytes() == body && serde_json::from_str::<IgnoredAny>(bare).is_ok();
    assert_eq!(json == Json::Valid, is_json);
    if let Ok(value) = serde_json::from_str(bare)
        && part.content != part.bytes
        && is_exact(&value)
    {
        assert_eq!(of("application/json", format!("{value:#}").as_bytes()).0.content, part.content);
    }

    let fields = |query: &str| of_query(&format!("&{query}")).unwrap().content;
    assert_eq!(fields(&text), fields(&text.replace('+', "%20").replace('&', "&&")));

    let upload = |boundary: &str| {
        let (open, close) = (format!("--{boundary}\r\n"), format!("\r\n--{boundary}--"));
        let body = [open.as_bytes(), body, close.as_bytes()].concat();
        let (part, _) = of(&format!("multipart/mixed; boundary={boundary}"), &body);
        (part.content != part.bytes).then_some(part.content)
    };
    if !text.contains("--one") && !text.contains("--two") {
        assert_eq!(upload("one"), upload("two"));
    }
}

/// Whether `serde_json` read this value without rounding a number.
fn is_exact(value: &serde_json::Value) -> bool {
    match value {
        serde_json::Value::Array(items) => items.iter().all(is_exact),
        serde_json::Value::Object(members) => members.values().all(is_exact),
        scalar => !scalar.is_f64(),
    }
}

/// Edits real bytes, which the fuzzer could never guess. One kind of edit appends, because bytes
/// appended to protobuf set its fields.
fn edit(real: &[u8], input: &[u8]) -> Vec<u8> {
    let Some((how, input)) = input.split_first() else { return Vec::new() };
    match how % 3 {
        0 => input.to_vec(),
        1 => [real, input].concat(),
        _ => real.iter().zip(input.iter().chain(iter::repeat(&0))).map(|(a, b)| a ^ b).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_edit_of_a_token_a_ticket_or_an_id_is_accepted() {
        for input in [&b""[..], b"\0AAAA", b"\x01A", b"\x02", b"\x02\x01", b"\0\xff"] {
            tokens(input);
        }
        // These give a ticket another nonce, and make it blank.
        for index in [8, 24] {
            tokens(&[&[2], &vec![0; index][..], &[1]].concat());
        }
    }

    #[test]
    fn a_value_that_is_no_protobuf_harms_nobody_else() {
        (0..16).for_each(|victim| stored_values(&[victim, 0, 0, 0, 1, 0xff]));
    }

    #[test]
    fn a_stream_is_read_alike_however_it_is_cut_up_or_cut_short() {
        use proto::stream_request::{Call, Cancel, call::Request};

        let reserve = |key| proto::ReserveRequest { key: Some(named(key)), ..<_>::default() };
        let large = proto::CommitRequest { token: "x".repeat(9000), ..<_>::default() };
        let requests = [
            Some(Request::Reserve(reserve("new"))),
            Some(Request::Cancel(Cancel {})),
            Some(Request::Reserve(reserve("large"))),
            None,
            Some(Request::Commit(large)),
        ];
        let call = |(id, request)| Call { id, request, ..Call::default() };
        let calls = [300, 300, 1, 2, 3].into_iter().zip(requests).map(call).collect();
        // These are unknown fields, of three wire types.
        let mut message = b"\x10\x81\x01\x1a\x01a\x25four".to_vec();
        prost::Message::encode_raw(&proto::StreamRequest { calls }, &mut message);
        for frames in [1, 5, 255] {
            stream_messages(&[&[frames], &message[..]].concat());
        }
        for length in [0, 2, 5, 12, 30, 8500] {
            stream_messages(&[&[1], &message[..length]].concat());
            stream_messages(&[&[0, 0, 0, 0, 0xff, 0], &message[..length]].concat());
        }
    }

    #[test]
    fn respelled_bodies_keep_their_fingerprints() {
        for body in [r#"{"b":[1,"\u00e9"],"a":null}"#, "a=b+c&d", "A: b\r\n\r\nc", "\u{feff}1"] {
            fingerprints(body.as_bytes());
        }
    }
}
