//! Which namespace each request is for.

use crate::{
    ledger::{Error, NamespaceId, RecordId, Ticket, Token},
    proto::{self, get_request},
};

pub trait Addressed {
    const NEEDS_ADMIN: bool = false;

    fn namespace(&self) -> Result<NamespaceId, Error>;
}

/// Implements [`Addressed`] for each request, by one of the functions below and one of its fields.
macro_rules! addressed {
    (admin: $admin:literal, $($request:ident by $find:ident($field:ident),)*) => {$(
        impl Addressed for $request {
            const NEEDS_ADMIN: bool = $admin;

            fn namespace(&self) -> Result<$crate::ledger::NamespaceId, $crate::ledger::Error> {
                $crate::grpc::api::address::$find(&self.$field)
            }
        }
    )*};
}
pub(super) use addressed;

pub fn name(name: &str) -> Result<NamespaceId, Error> {
    Ok(NamespaceId::of(name))
}

pub fn key(key: &Option<proto::Key>) -> Result<NamespaceId, Error> {
    name(&key.as_ref().ok_or_else(|| Error::bad("key", "is required"))?.namespace)
}

pub fn token(token: &str) -> Result<NamespaceId, Error> {
    Ok(Token::parse(token)?.namespace())
}

pub fn ticket(ticket: &str) -> Result<NamespaceId, Error> {
    Ok(Ticket::parse(ticket)?.namespace)
}

pub fn record_id(id: &str) -> Result<NamespaceId, Error> {
    Ok(RecordId::parse(id)?.namespace())
}

pub fn record(record: &Option<get_request::Record>) -> Result<NamespaceId, Error> {
    match record {
        Some(get_request::Record::Key(key)) => name(&key.namespace),
        Some(get_request::Record::RecordId(id)) => record_id(id),
        None => Err(Error::bad("key", "or record_id is required")),
    }
}
