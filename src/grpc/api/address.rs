//! Which namespace each request is for.

use crate::{
    engine::Item,
    ledger::{Error, NamespaceId, RecordId, Token},
    proto::{self, get_request},
};

pub trait Addressed {
    const NEEDS_ADMIN: bool = false;

    fn namespace(&self) -> Result<NamespaceId, Error>;
}

macro_rules! addressed {
    (admin: $admin:literal, $($request:ident by $find:ident($field:ident),)*) => {$(
        impl Addressed for proto::$request {
            const NEEDS_ADMIN: bool = $admin;

            fn namespace(&self) -> Result<NamespaceId, Error> {
                $find(&self.$field)
            }
        }
    )*};
}

addressed! {
    admin: false,
    ReserveRequest by key(key),
    CommitRequest by token(token),
    GetRequest by record(record),
    ExtendRequest by token(token),
    ReleaseRequest by token(token),
    AdmitRequest by name(namespace),
    UpdateClaimsRequest by name(namespace),
}

addressed! {
    admin: true,
    ListRecordsRequest by name(namespace),
    ResolveRequest by record_id(record_id),
    RedactRequest by record_id(record_id),
    ForgetRequest by record_id(record_id),
    SetOverrideRequest by name(namespace),
    ListOverridesRequest by name(namespace),
    ListClaimsRequest by name(namespace),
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

fn name(name: &str) -> Result<NamespaceId, Error> {
    Ok(NamespaceId::of(name))
}

fn key(key: &Option<proto::Key>) -> Result<NamespaceId, Error> {
    name(&key.as_ref().ok_or_else(|| Error::bad("key", "is required"))?.namespace)
}

fn token(token: &str) -> Result<NamespaceId, Error> {
    Ok(Token::parse(token)?.namespace())
}

fn record_id(id: &str) -> Result<NamespaceId, Error> {
    Ok(RecordId::parse(id)?.namespace())
}

fn record(record: &Option<get_request::Record>) -> Result<NamespaceId, Error> {
    match record {
        Some(get_request::Record::Key(key)) => name(&key.namespace),
        Some(get_request::Record::RecordId(id)) => record_id(id),
        None => Err(Error::bad("key", "or record_id is required")),
    }
}
