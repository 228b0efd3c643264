//! A gRPC proxy in front of real etcd, which hands each Txn to the test on its way.

use std::{convert::Infallible, sync::Arc};

use etcd_client::proto::{PbTxnOpRequest, PbTxnRequest, PbTxnRequestOp, PbTxnResponse};
use hyper::{body::Incoming, server::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tonic::{
    Request, Response, Status,
    body::Body,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;
use tower::{ServiceExt, service_fn};

use super::network::listen;

pub type Txn = PbTxnRequest;
pub type Reply = Result<Response<PbTxnResponse>, Status>;

const TXN: &str = "/etcdserverpb.KV/Txn";
/// What the keys of records, large responses and counters start with in etcd.
pub const RECORDS: &[u8] = b"/semel/r";
pub const RESPONSES: &[u8] = b"/semel/b";
pub const COUNTERS: &[u8] = b"/semel/c";

/// The real etcd.
#[derive(Clone)]
pub struct Upstream(Channel);

impl Upstream {
    pub async fn send(&self, txn: Txn) -> Reply {
        let mut etcd = tonic::client::Grpc::new(self.0.clone());
        etcd.ready().await.map_err(|error| Status::from_error(error.into()))?;
        etcd.unary(Request::new(txn), TXN.parse().unwrap(), ProstCodec::default()).await
    }
}

/// A URL that serves as etcd's `url` does, except that `intercept` answers the Txns.
pub fn interpose<F>(
    url: &str,
    intercept: impl Fn(Txn, Upstream) -> F + Send + Sync + 'static,
) -> String
where
    F: Future<Output = Reply> + Send + 'static,
{
    let etcd = Upstream(Endpoint::from_shared(url.to_owned()).unwrap().connect_lazy());
    let intercept = Arc::new(intercept);
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        let (etcd, intercept) = (etcd.clone(), intercept.clone());
        async move {
            let response = if request.uri().path() == TXN {
                let answer =
                    service_fn(|txn: Request<Txn>| intercept(txn.into_inner(), etcd.clone()));
                tonic::server::Grpc::new(ProstCodec::default()).unary(answer, request).await
            } else {
                let forwarded = etcd.0.oneshot(request.map(Body::new)).await;
                forwarded.unwrap_or_else(|error| Status::from_error(error.into()).into_http())
            };
            Ok::<_, Infallible>(response)
        }
    });

    let (listener, proxy_url) = listen();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let server = http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    proxy_url
}

/// Visits the Txn and all those nested in it.
pub fn each_step(txn: &mut Txn, visit: &mut impl FnMut(&mut Txn)) {
    visit(txn);
    for operation in &mut txn.success {
        if let Some(PbTxnOpRequest::RequestTxn(nested)) = &mut operation.request {
            each_step(nested, visit);
        }
    }
}

/// The value that this operation puts under the prefix.
pub fn value_put<'a>(operation: &'a PbTxnRequestOp, prefix: &[u8]) -> Option<&'a [u8]> {
    match &operation.request {
        Some(PbTxnOpRequest::RequestPut(put)) if put.key.starts_with(prefix) => Some(&put.value),
        _ => None,
    }
}
