//! One call, from its Reserve to its answer.

use std::{collections::BTreeMap, panic::resume_unwind, sync::Arc, time::Duration};

use http::{Request, Response};
use prost_reflect::MethodDescriptor;
use tokio::{
    task::JoinError,
    time::{Instant, timeout},
};
use tonic::{Status, body::Body};
use tracing::Instrument;

use super::{Call, answer::Answer, options::Options, refusal};
use crate::{
    Attempt, HeldKey, ReserveReply,
    attempt::Terms,
    is_passing,
    proto::{ErrorReason, Outcome, ReserveResponse},
    reason,
};

/// How long an answer is held back until the ledger knows how its attempt ended.
const ENDING_PATIENCE: Duration = Duration::from_secs(5);

/// Services that a server has beside its own, and so beside its descriptors.
const UNCHECKED_SERVICES: [&str; 2] = ["/grpc.health.v1.Health/", "/grpc.reflection."];

/// The service inside the interceptor, ready for one call.
pub(super) trait Handler<E>:
    FnOnce(Request<Body>) -> Self::Handling + Send + 'static
{
    type Handling: Future<Output = Result<Response<Body>, E>> + Send + 'static;
}

impl<E, Function, Handling> Handler<E> for Function
where
    Function: FnOnce(Request<Body>) -> Handling + Send + 'static,
    Handling: Future<Output = Result<Response<Body>, E>> + Send + 'static,
{
    type Handling = Handling;
}

pub(super) async fn intercept<E: Send + 'static>(
    options: Arc<Options>,
    request: Request<Body>,
    handler: impl Handler<E>,
) -> Result<Response<Body>, E> {
    let path = request.uri().path();
    if UNCHECKED_SERVICES.iter().any(|it| path.starts_with(it)) || !(options.only)(path) {
        return handler(request).await;
    }
    // If such a call passed, a forgotten descriptor would leave its method unprotected.
    let Some(method) = options.methods.get(path).cloned() else {
        let message = "The method is not among the descriptors of the server's interceptor.";
        return Ok(Status::unimplemented(message).into_http());
    };
    if method.is_client_streaming() || method.is_server_streaming() {
        return handler(request).await;
    }
    let answer = match Call::read(request, method.input(), options.max_request_bytes).await {
        Ok(call) => protect(options, &method, call, handler).await?,
        Err(status) => status.into(),
    };
    Ok(answer.into_response())
}

async fn protect<E: Send + 'static>(
    options: Arc<Options>,
    method: &MethodDescriptor,
    call: Call,
    handler: impl Handler<E>,
) -> Result<Answer, E> {
    let request = match call.describe(&options) {
        Ok(request) => request,
        Err(status) => return Ok(status.into()),
    };
    let may_pass =
        request.payload.is_none() && options.pass_when_down.iter().any(|it| it == call.method());
    let ReserveReply { reply, hold, ticket } = match options.client.reserve(request).await {
        Ok(reserved) => reserved,
        Err(status) if reason(&status) == ErrorReason::BadRequest => {
            return Ok(refusal::bad_request(status.message()).into());
        }
        Err(status) => {
            tracing::warn!(%status, method = call.method(), "a call could not be reserved");
            if may_pass && is_passing(&status) {
                let terms = Terms::new(&options.client, None, &BTreeMap::new(), Instant::now());
                return run(handler, call.for_handler(Attempt::exempt(terms, "", None))).await;
            }
            return Ok(refusal::ledger_unavailable().into());
        }
    };
    let answer = if let Some(hold) = hold {
        // The handler has a task of its own, which goes on if the caller leaves.
        let endings = options.client.endings.clone();
        joined(endings.spawn(run_holding(options, hold, call, handler).in_current_span()).await)?
    } else if let Some(mut ticket) = ticket {
        let answer = run(handler, call.for_handler(ticket.begin())).await;
        let _ = timeout(ENDING_PATIENCE, ticket.settle()).await;
        answer?
    } else {
        return Ok(without_handler(reply, method));
    };
    Ok(answer.with_trailers(&reply.headers))
}

async fn run<E>(handler: impl Handler<E>, request: Request<Body>) -> Result<Answer, E> {
    let response = handler(request).await?;
    Ok(Answer::read(response).await)
}

async fn run_holding<E: Send + 'static>(
    options: Arc<Options>,
    hold: HeldKey,
    call: Call,
    handler: impl Handler<E>,
) -> Result<Answer, E> {
    if hold.attempt().is_lost() {
        tracing::warn!(method = call.method(), "a hold ran out before its answer came");
        hold.attempt().charge_nothing();
        tell_ledger(hold.release(true, "the hold ran out before the work began")).await;
        return Ok(refusal::ledger_unavailable().into());
    }
    let mut request = call.for_handler(hold.attempt().clone());
    // A compressed reply could not be replayed to a caller that lacks its encoding.
    request.headers_mut().remove("grpc-accept-encoding");

    let ended = tokio::spawn(run(handler, request).in_current_span()).await;
    match &ended {
        Ok(Ok(answer)) => tell_ledger(end_attempt(&options, hold, answer)).await,
        Ok(Err(_)) => tell_ledger(hold.release(false, "the service failed")).await,
        Err(_) => tell_ledger(hold.release(false, "panic")).await,
    }
    joined(ended)
}

async fn end_attempt(options: &Options, hold: HeldKey, answer: &Answer) -> Result<(), Status> {
    let code = answer.status().code();
    let frees = answer.had_no_effect() || options.free_codes.contains(&code);
    if frees || options.abandon_codes.contains(&code) {
        hold.release(frees, &format!("status {}", screaming(&format!("{code:?}")))).await
    } else {
        hold.commit(answer.to_stored()).await
    }
}

/// Waits a while for the ending, which goes on in the background after that.
async fn tell_ledger(ending: impl Future<Output = Result<(), Status>>) {
    match timeout(ENDING_PATIENCE, ending).await {
        Ok(Ok(())) => {}
        Ok(Err(status)) => tracing::error!(%status, "the end of an attempt could not be saved"),
        Err(_) => tracing::warn!("a call is answered before the end of its attempt is saved"),
    }
}

/// Passes a handler's panic on to the server, as if it had run in the call's own task.
fn joined<E>(ended: Result<Result<Answer, E>, JoinError>) -> Result<Answer, E> {
    ended.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => resume_unwind(panic),
        Err(_) => Ok(Status::unavailable("The server is shutting down.").into()),
    })
}

fn without_handler(reply: ReserveResponse, method: &MethodDescriptor) -> Answer {
    let outcome = reply.outcome();
    let response = reply.response.unwrap_or_default();
    let answer = if outcome == Outcome::Replayed {
        Answer::from_stored(&response, method.output())
            .unwrap_or_else(|| refusal::not_kept().into())
    } else {
        refusal::by_ledger(outcome, reply.refusal.unwrap_or_default()).into()
    };
    answer.with_trailers(&response.headers)
}

/// Turns tonic's `DataLoss` into gRPC's `DATA_LOSS`.
fn screaming(name: &str) -> String {
    let mut words = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !words.is_empty() {
            words.push('_');
        }
        words.push(letter.to_ascii_uppercase());
    }
    words
}
