//! The Ledger service.

use tonic::{Request, Response};

use super::{
    Api, Reply,
    address::{self, Addressed, addressed},
    authorise, caller, context,
    observer::{Observed, plain_answers},
};
use crate::{
    engine::{Engine, Item},
    ledger::{Error, MAX_BATCH_ITEMS, NamespaceId},
    proto::{ledger_server::Ledger, *},
};

addressed! {
    admin: false,
    ReserveRequest by key(key),
    CommitRequest by token(token),
    GetRequest by record(record),
    ReleaseRequest by token(token),
    AdmitRequest by name(namespace),
    SettleRequest by ticket(ticket),
    GetUsageRequest by name(namespace),
    UpdateClaimsRequest by name(namespace),
}

plain_answers!(CommitResponse, GetResponse, ExtendResponse, ReleaseResponse);
plain_answers!(SettleResponse, GetUsageResponse);

#[tonic::async_trait]
impl Ledger for Api {
    async fn reserve(&self, request: Request<ReserveRequest>) -> Reply<ReserveResponse> {
        self.answer("Reserve", request, Engine::reserve).await
    }

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitResponse> {
        self.answer("Commit", request, Engine::commit).await
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<GetResponse> {
        self.answer("Get", request, Engine::get).await
    }

    async fn extend(&self, request: Request<ExtendRequest>) -> Reply<ExtendResponse> {
        self.answer("Extend", request, Engine::extend).await
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Reply<ReleaseResponse> {
        self.answer("Release", request, Engine::release).await
    }

    async fn admit(&self, request: Request<AdmitRequest>) -> Reply<AdmitResponse> {
        self.answer("Admit", request, Engine::admit).await
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Reply<SettleResponse> {
        self.answer("Settle", request, Engine::settle).await
    }

    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Reply<GetUsageResponse> {
        self.answer("GetUsage", request, Engine::get_usage).await
    }

    async fn update_claims(
        &self,
        request: Request<UpdateClaimsRequest>,
    ) -> Reply<UpdateClaimsResponse> {
        self.answer("UpdateClaims", request, Engine::update_claims).await
    }

    async fn batch(&self, request: Request<BatchRequest>) -> Reply<BatchResponse> {
        let (caller, context) = (caller(&request)?, context::of(request.metadata()));
        let items = request.into_inner().items;
        if items.len() > MAX_BATCH_ITEMS {
            let problem = format!("has {} items; the limit is {MAX_BATCH_ITEMS}", items.len());
            return Err(Error::bad("items", problem).into());
        }

        let authorised = items.into_iter().map(|item| match item.call {
            Some(call) => {
                let (namespace, allowed) = authorise(&caller, &call);
                ((method(&call), namespace), allowed.map(|()| (namespace, call)))
            }
            None => (("Batch", None), Err(Error::bad("items.call", "is required"))),
        });
        let (labels, calls): (Vec<_>, Vec<_>) = authorised.unzip();
        let results = self.engine.batch(calls, &context).await;

        let items = results.into_iter().zip(labels).map(|(result, (method, namespace))| {
            self.observer.count(method, namespace, &result);
            let failure = |error: Error| batch_response::item::Result::Failure(error.into());
            batch_response::Item {
                result: Some(result.map_or_else(failure, Observed::into_response)),
            }
        });
        Ok(Response::new(BatchResponse { items: items.collect() }))
    }
}

impl Addressed for ExtendRequest {
    fn namespace(&self) -> Result<NamespaceId, Error> {
        if self.ticket.is_empty() {
            address::token(&self.token)
        } else {
            address::ticket(&self.ticket)
        }
    }
}

impl Addressed for Item {
    fn namespace(&self) -> Result<NamespaceId, Error> {
        match self {
            Self::Reserve(request) => request.namespace(),
            Self::Commit(request) => request.namespace(),
            Self::Extend(request) => request.namespace(),
            Self::Release(request) => request.namespace(),
        }
    }
}

fn method(call: &Item) -> &'static str {
    match call {
        Item::Reserve(_) => "Reserve",
        Item::Commit(_) => "Commit",
        Item::Extend(_) => "Extend",
        Item::Release(_) => "Release",
    }
}
