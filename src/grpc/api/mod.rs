//! The Ledger and Admin services: authorises each call, hands it to the engine and counts it.

mod address;
mod admin;
mod context;
mod ledger;
mod observer;
mod status;

use std::sync::Arc;

use tonic::{Request, Response, Status};

use self::{
    address::Addressed,
    observer::{Observed, Observer},
};
use super::Caller;
use crate::{
    engine::{Context, Engine},
    ledger::{Error, NamespaceId},
};

type Reply<R> = Result<Response<R>, Status>;

pub struct Api {
    engine: Engine,
    observer: Observer,
}

impl Api {
    pub fn new(engine: Engine) -> Self {
        Self { observer: Observer::new(engine.clone()), engine }
    }

    async fn answer<Q: Addressed, A: Observed>(
        &self,
        method: &'static str,
        request: Request<Q>,
        call: impl AsyncFnOnce(&Engine, Q, &Context) -> Result<A, Error>,
    ) -> Reply<A::Response> {
        let (caller, context) = (caller(&request)?, context::of(request.metadata()));
        let request = request.into_inner();
        let (namespace, allowed) = authorise(&caller, &request);
        let result = match allowed {
            Ok(()) => call(&self.engine, request, &Context { namespace, ..context }).await,
            Err(error) => Err(error),
        };
        self.observer.call(method, namespace, &result);
        Ok(Response::new(result?.into_response()))
    }
}

fn caller<Q>(request: &Request<Q>) -> Result<Arc<Caller>, Error> {
    request.extensions().get().cloned().ok_or(Error::BadCredentials)
}

/// The request's namespace, if it names one, and whether the caller may make it there.
fn authorise<Q: Addressed>(
    caller: &Caller,
    request: &Q,
) -> (Option<NamespaceId>, Result<(), Error>) {
    let namespace = request.namespace();
    let allowed = match &namespace {
        _ if Q::NEEDS_ADMIN && !caller.is_admin() => Err(Error::NotAllowed),
        Ok(namespace) if caller.may_use(*namespace) => Ok(()),
        Ok(_) => Err(Error::NotAllowed),
        Err(error) => Err(error.clone()),
    };
    (namespace.ok(), allowed)
}
