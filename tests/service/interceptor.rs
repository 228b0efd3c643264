//! What is particular to tonic's interceptor. tests/interceptors has the scenarios that all share.
//!
//! The protected method is `Ledger.Admit`, only because its descriptors are at hand.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use prost::Message;
use semel::{
    client::{
        Attempt, Client,
        interceptor::{Builder, Interceptor, Sources},
    },
    proto::{AdmitRequest, Key, ReserveRequest, State},
};
use tonic::{Code, Status, body::Body};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{Cluster, Store};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
const ADMIT: &str = "/semel.v1.Ledger/Admit";

#[derive(Clone)]
struct Account(&'static str);

fn builder(url: &str, scope: impl Into<Sources>) -> Builder {
    Interceptor::builder(Client::new([url]).unwrap(), DESCRIPTORS, scope)
}

fn call(path: &str, is_compressed: bool, message: &[u8]) -> Request<Body> {
    let length = u32::try_from(message.len()).unwrap().to_be_bytes();
    let frame = [&[is_compressed.into()][..], &length, message].concat();
    let request = Request::post(path).header("idempotency-key", "k").extension(Account("acme"));
    request.body(Body::new(Full::new(Bytes::from(frame)))).unwrap()
}

/// Sends the call to a handler that panics.
async fn send(interceptor: Interceptor, call: Request<Body>) -> Status {
    let handler = service_fn(async |call: Request<Body>| -> Result<Response<Body>, Infallible> {
        panic!("attempt {}", call.extensions().get::<Attempt>().unwrap().reservation().attempt)
    });
    let (head, body) = interceptor.layer(handler).oneshot(call).await.unwrap().into_parts();
    assert!(body.collect().await.unwrap().to_bytes().is_empty());
    Status::from_header_map(&head.headers).unwrap()
}

#[tokio::test]
async fn a_mistaken_option_is_named() {
    let good = || builder("http://127.0.0.1:1", "const:shop");
    let client = Client::new(["http://127.0.0.1:1"]).unwrap();
    for (builder, complaint) in [
        (builder("http://127.0.0.1:1", "header:x"), "scope: \"header:x\" is not metadata:NAME"),
        (good().key("metadata:key-bin"), "key: \"key-bin\" is not the name"),
        (good().key("field:id,const:a"), "key: const: would give"),
        (good().attribute("plan", "field:a..b"), "plan: \"field:a..b\" is not"),
        (good().cost("tokens", ""), "tokens: \"\" is not"),
        (good().free_codes([Code::Ok]), "free_codes: "),
        (good().abandon_codes([Code::Ok]), "abandon_codes: "),
        (good().pass_when_down("Admit"), "pass_when_down: Admit is not"),
        (Interceptor::builder(client, &[], "const:shop"), "descriptors: they declare no service"),
    ] {
        let error = builder.build().err().unwrap().to_string();
        assert!(error.starts_with(complaint), "{error}");
    }
}

#[tokio::test]
async fn a_call_that_cannot_be_checked_never_reaches_its_handler() {
    let interceptor = builder("http://127.0.0.1:1", "const:shop").max_request_bytes(8);
    let interceptor = interceptor.build().unwrap();
    for (call, code) in [
        (call("/pay.v1.Payments/Pay", false, b""), Code::Unimplemented),
        (call(ADMIT, true, b""), Code::Unimplemented),
        (call(ADMIT, false, &[0; 9]), Code::OutOfRange),
        (call(ADMIT, false, b"\x0a\x05ab"), Code::InvalidArgument),
        (call(ADMIT, false, b"").map(|_| Body::empty()), Code::InvalidArgument),
    ] {
        assert_eq!(send(interceptor.clone(), call).await.code(), code);
    }
}

#[tokio::test]
async fn a_function_finds_the_scope_and_a_panic_abandons_the_attempt() {
    let ledger = Cluster::start(Store::Embedded, 1, "[namespace.default]").await;
    let scope = Sources::function(|call| {
        let Account(account) = call.extensions().get()?;
        Some(format!("{account}/{}", call.request::<AdmitRequest>().ok()?.scope))
    });
    let interceptor = builder(&format!("http://{}", ledger.address), scope).build().unwrap();
    let message = AdmitRequest { scope: "shop".into(), ..AdmitRequest::default() };

    let sending = tokio::spawn(send(interceptor, call(ADMIT, false, &message.encode_to_vec())));
    let panic = sending.await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref::<String>().unwrap(), "attempt 1");

    let key = Key { scope: "acme/shop".into(), value: "k".into(), ..Key::default() };
    let request = ReserveRequest { key: Some(key), ..ReserveRequest::default() };
    let record = ledger.get(&request).await.unwrap();
    assert_eq!((record.state(), &*record.release_reason), (State::Abandoned, "panic"));
}
