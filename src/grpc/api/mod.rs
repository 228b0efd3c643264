//! The services, which authorise each call, hand it to the engine and count it.

mod address;
mod admin;
mod context;
mod envoy;
mod ledger;
mod observer;
mod status;
mod streamed;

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

/// A status travels in HTTP/2 headers, of which some clients accept only 8 KiB.
const MAX_NAMES_SHOWN: usize = 20;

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
        self.answer_to(&caller, method, request.into_inner(), context, call)
            .await
            .map(Response::new)
    }

    /// Unary calls and the calls on a stream both come here.
    async fn answer_to<Q: Addressed, A: Observed>(
        &self,
        caller: &Caller,
        method: &'static str,
        request: Q,
        context: Context,
        call: impl AsyncFnOnce(&Engine, Q, &Context) -> Result<A, Error>,
    ) -> Result<A::Response, Status> {
        let (namespace, allowed) = authorise(caller, &request);
        let result = match allowed {
            Ok(()) => call(&self.engine, request, &Context { namespace, ..context }).await,
            Err(error) => Err(error),
        };
        self.observer.call(method, namespace, &result);
        match result {
            Ok(answer) => Ok(answer.into_response()),
            Err(error @ Error::UnknownNamespace(_)) => Err(self.with_usable_names(error, caller)),
            // A caller that may use only some namespaces is not told whether any others exist.
            Err(error @ Error::NotAllowed) if namespace.is_some_and(|id| !caller.may_use(id)) => {
                Err(self.with_usable_names(error, caller))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Helps a caller that has mistyped a namespace, or left it out.
    fn with_usable_names(&self, error: Error, caller: &Caller) -> Status {
        let namespaces = self.engine.namespaces();
        let mut usable = namespaces.names().filter(|(id, _)| caller.may_use(*id));
        let shown: Vec<_> = usable.by_ref().take(MAX_NAMES_SHOWN).map(|(_, name)| name).collect();
        let names = match (shown.join(", "), usable.count()) {
            (names, _) if names.is_empty() => "none".to_owned(),
            (names, 0) => names,
            (names, more) => format!("{names} and {more} more"),
        };
        status::with_message(&error, format!("{error}; the namespaces that you may use: {names}"))
    }
}

fn caller<Q>(request: &Request<Q>) -> Result<Arc<Caller>, Error> {
    request.extensions().get().cloned().ok_or(Error::BadCredentials)
}

/// Returns the request's namespace, if it names one, and whether the caller may make the request.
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
