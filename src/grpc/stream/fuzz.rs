//! Checks the reading of a stream against prost's decoder.

use std::{convert::Infallible, sync::Arc};

use bytes::{Buf, Bytes};
use futures_util::stream;
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost::Message;
use tonic::{Code, Status, service::Routes};

use crate::{
    engine::Engine,
    grpc::{
        Access,
        api::Api,
        body::PREFIX_BYTES,
        service::{Connection, Services},
        tls::Peer,
    },
    proto::{StreamRequest, StreamResponse, stream_request::call},
};

/// Sends these bytes in frames of this size. Whatever the bytes are, the stream must end, answer in
/// whole messages and give its room back. If they are valid, each call must get one answer.
pub async fn check(engine: Engine, bytes: &[u8], frame_size: usize) {
    let services = Services::new(Api::new(engine), Routes::default(), Access::Anyone).unwrap();
    let connection = Arc::new(Connection::new(Arc::new(services), Peer::default()));
    let frame = |data| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(data)));
    let frames: Vec<_> = bytes.chunks(frame_size).map(frame).collect();
    let request = Request::new(StreamBody::new(stream::iter(frames)));

    let reply = super::open(connection.clone(), request).collect().await.unwrap();
    let end = Status::from_header_map(reply.trailers().unwrap()).unwrap();
    let responses = messages::<StreamResponse>(&reply.to_bytes()).expect("answers are valid");
    assert!(connection.services.is_idle() && connection.shares.streams.used() == 0);

    // Only prost reads the groups of protobuf's second version, so only it may accept them.
    let Some(requests) = messages::<StreamRequest>(bytes) else { return };
    if end.code() != Code::Ok {
        let starts_group = |byte: &u8| byte & 7 == 3;
        assert!(bytes.iter().any(starts_group), "{end}");
        return;
    }
    let calls = requests.into_iter().flat_map(|request| request.calls);
    let calls = calls.filter(|call| !matches!(call.request, Some(call::Request::Cancel(_))));
    let mut asked: Vec<_> = calls.map(|call| call.id).collect();
    let answers = responses.into_iter().flat_map(|response| response.answers);
    let mut answered: Vec<_> = answers.map(|answer| answer.id).collect();
    asked.sort_unstable();
    answered.sort_unstable();
    assert_eq!(asked, answered);
}

fn messages<M: Message + Default>(mut bytes: &[u8]) -> Option<Vec<M>> {
    let mut messages = Vec::new();
    while !bytes.is_empty() {
        let mut prefix = bytes.split_off(..PREFIX_BYTES)?;
        let length = (prefix.get_u8() == 0).then(|| prefix.get_u32() as usize)?;
        messages.push(M::decode(bytes.split_off(..length)?).ok()?);
    }
    Some(messages)
}
