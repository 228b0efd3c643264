//! Runs each unary call to a tonic server once, and replays its reply or final status to retries.
//!
//! ```no_run
//! use semel_client::{Client, interceptor::Interceptor};
//!
//! # const DESCRIPTORS: &[u8] = &[];
//! # fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let ledger = Client::new(["http://127.0.0.1:50051"])?;
//! let once = Interceptor::builder(ledger, DESCRIPTORS, "metadata:x-account").build()?;
//! // Give it to `tonic::transport::Server::builder().layer(once)`.
//! # Ok(())
//! # }
//! ```
//!
//! A handler finds its [`Attempt`](crate::Attempt) in its request's extensions.
//! `docs/reference/interceptors.md`, in Semel's checkout, has the rules and the options.

mod answer;
mod call;
mod exchange;
mod fingerprint;
mod options;
mod refusal;
mod sources;

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Request, Response};
use tonic::{
    body::Body,
    codegen::{BoxFuture, Service, StdError},
    server::NamedService,
};
use tower_layer::Layer;

use self::options::Options;
pub use self::{
    answer::no_effect,
    call::Call,
    options::{Builder, OptionError},
    sources::Sources,
};
use crate::Client;

/// A layer for a tonic server, or for one of its services.
///
/// A replay never reaches the layers and services inside it, so authenticate callers outside it.
#[derive(Clone)]
pub struct Interceptor(Arc<Options>);

impl Interceptor {
    /// `descriptors` is the encoded `FileDescriptorSet` of the server's services and their imports,
    /// which `tonic-prost-build` writes to its `file_descriptor_set_path`. A call of a method that
    /// it lacks is refused. `scope` says whose key a call has.
    pub fn builder(client: Client, descriptors: &[u8], scope: impl Into<Sources>) -> Builder {
        Builder::new(client, descriptors, scope.into())
    }
}

impl<S> Layer<S> for Interceptor {
    type Service = Intercepted<S>;

    fn layer(&self, service: S) -> Self::Service {
        Intercepted { options: self.0.clone(), service }
    }
}

/// A service behind an [`Interceptor`].
#[derive(Clone)]
pub struct Intercepted<S> {
    options: Arc<Options>,
    service: S,
}

impl<S: NamedService> NamedService for Intercepted<S> {
    const NAME: &'static str = S::NAME;
}

impl<S, B> Service<Request<Body>> for Intercepted<S>
where
    S: Service<Request<Body>, Response = Response<B>, Future: Send, Error: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<StdError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        // Only the service that was polled is known to be ready, so the clone stays behind.
        let clone = self.service.clone();
        let mut service = std::mem::replace(&mut self.service, clone);
        let handler = move |request| async move {
            let response = service.call(request).await?;
            Ok(response.map(Body::new))
        };
        Box::pin(exchange::intercept(self.options.clone(), request, handler))
    }
}
