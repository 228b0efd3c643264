//! The calls of the Ledger service that a stream can carry.

use std::time::Duration;

use tonic::Status;

use super::{Api, context};
use crate::{
    engine::Engine,
    grpc::Caller,
    ledger::Error,
    proto::{
        stream_request::{Call, call::Request},
        stream_response::answer,
    },
};

impl Api {
    pub async fn answer_streamed(
        &self,
        caller: &Caller,
        call: Call,
    ) -> Result<answer::Result, Status> {
        let timeout = call.timeout.map(Duration::try_from).transpose();
        let timeout = timeout.map_err(|_| Error::bad("timeout", "must not be negative"))?;
        let context = context::new(timeout, Some(&call.traceparent));

        macro_rules! answer {
            ($method:ident, $request:ident, $decide:expr) => {{
                let answer =
                    self.answer_to(caller, stringify!($method), $request, context, $decide);
                answer.await.map(answer::Result::$method)
            }};
        }
        match call.request {
            Some(Request::Reserve(request)) => answer!(Reserve, request, Engine::reserve),
            Some(Request::Commit(request)) => answer!(Commit, request, Engine::commit),
            Some(Request::Extend(request)) => answer!(Extend, request, Engine::extend),
            Some(Request::Release(request)) => answer!(Release, request, Engine::release),
            Some(Request::Admit(request)) => answer!(Admit, request, Engine::admit),
            Some(Request::Settle(request)) => answer!(Settle, request, Engine::settle),
            Some(Request::Cancel(_)) | None => Err(Error::bad("request", "is required").into()),
        }
    }
}
