//! The calls of the Ledger service, and how each one travels.

use prost::Message;
use tonic::{Request, Status, codegen::BoxFuture, transport::Channel};

use crate::{
    channel::UnaryChannel,
    proto::{ledger_client::LedgerClient, stream_response::answer, *},
};

/// The request of one of the Ledger service's methods.
pub trait Call: Message + Clone + 'static {
    type Reply: Send + 'static;

    /// The request's field number in `StreamRequest.Call`, if a stream can carry it.
    const STREAM_FIELD: Option<u32> = None;

    /// Returns `None` if the result is another method's.
    fn streamed_reply(_: answer::Result) -> Option<Self::Reply> {
        None
    }

    /// The future is boxed, or every streamed call's future would carry room for it.
    fn send_unary(channel: Channel, request: Request<Self>) -> BoxFuture<Self::Reply, Status>;
}

macro_rules! calls {
    ($($method:ident($request:ty) -> $reply:ty $(as $result:ident = $field:literal)?;)*) => {$(
        impl Call for $request {
            type Reply = $reply;

            $(
                const STREAM_FIELD: Option<u32> = Some($field);

                fn streamed_reply(result: answer::Result) -> Option<Self::Reply> {
                    if let answer::Result::$result(reply) = result { Some(reply) } else { None }
                }
            )?

            fn send_unary(channel: Channel, request: Request<Self>) -> BoxFuture<$reply, Status> {
                let mut ledger = LedgerClient::new(UnaryChannel(channel));
                Box::pin(async move { Ok(ledger.$method(request).await?.into_inner()) })
            }
        }
    )*};
}

calls! {
    reserve(ReserveRequest) -> ReserveResponse as Reserve = 5;
    commit(CommitRequest) -> CommitResponse as Commit = 6;
    extend(ExtendRequest) -> ExtendResponse as Extend = 7;
    release(ReleaseRequest) -> ReleaseResponse as Release = 8;
    admit(AdmitRequest) -> AdmitResponse as Admit = 9;
    settle(SettleRequest) -> SettleResponse as Settle = 10;
    get(GetRequest) -> GetResponse;
    get_usage(GetUsageRequest) -> GetUsageResponse;
    update_claims(UpdateClaimsRequest) -> UpdateClaimsResponse;
    batch(BatchRequest) -> BatchResponse;
}
