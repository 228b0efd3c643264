//! `Ledger.Stream`, which carries many calls on one HTTP/2 stream.
//!
//! Each stream has one task, its [`session`]. The task takes calls from [`arrivals`], runs each
//! [`call`] beside the others, and hands the results to [`answers`].

mod answers;
mod arrivals;
mod call;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod session;

use std::sync::Arc;

use futures_util::{StreamExt, stream::once};
use http::{HeaderMap, Request, Response, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, body::Body, metadata::GRPC_CONTENT_TYPE};

use self::{answers::Answers, session::Session};
use super::{
    access::Credential,
    body::RequestBody,
    budgets::STREAM_BYTES,
    method::Method,
    service::{Connection, Reply, failure},
};
use crate::ledger::Error;

pub const PATH: &str = "/semel.v1.Ledger/Stream";

fn method() -> &'static Method {
    Method::at(PATH).expect("Stream is among the methods")
}

/// Answers a request for [`PATH`]. Dropping the reply cancels the stream's calls.
pub fn open(connection: Arc<Connection>, request: Request<impl RequestBody>) -> Reply {
    let services = &connection.services;
    let mut credential = Credential::new(&services.access, request.headers());
    if credential.caller(&services.access, &connection.peer).is_none() {
        return failure(services.reject(method(), "BAD_CREDENTIALS", Error::BadCredentials));
    }
    let Some(room) = connection.shares.streams.take(STREAM_BYTES) else {
        return failure(services.reject(method(), "OVERLOADED", Error::Overloaded));
    };

    let (answers, messages) = Answers::new(&connection.shares);
    let session = Session::new(connection, room).run(credential, request.into_body(), answers);
    let session = AbortOnDropHandle::new(tokio::spawn(session));
    let trailers = async {
        let end = session.await.unwrap_or_else(|_| Status::internal("the stream's task failed"));
        let mut trailers = HeaderMap::new();
        end.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
    };
    let frames = messages.map(|message| Ok(Frame::data(message))).chain(once(trailers));
    let mut reply = Response::new(Body::new(StreamBody::new(frames)).into());
    reply.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    reply
}
