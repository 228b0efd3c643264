//! A record as the API shows it: to its holder as a reservation, and to anyone else as a record.

use std::time::Duration;

use super::{identity, record::Record};
use crate::{
    ledger::{Token, format::stored::Stage, proto_duration, proto_time},
    policy::Namespace,
    proto::{self, AbandonCause, State},
};

/// In these methods, `namespace` is `None` if the record's namespace has left the policy.
impl Record {
    /// For a new attempt the fence is not known yet. The engine fills it in after the write.
    pub fn reservation(&self, namespace: Option<&Namespace>, hold: Duration) -> proto::Reservation {
        let nonce = self.stored.nonce[..].try_into().expect("checked when decoded");
        let recorded_retention = Duration::from_millis(self.stored.retention_millis);
        proto::Reservation {
            token: Token { address: self.address, nonce }.text(),
            attempt: self.stored.attempt,
            fence: self.stored.fence,
            hold: Some(proto_duration(hold)),
            checkpoint: self.stored.checkpoint.clone(),
            claims: self.claims(),
            record_id: self.id().text(),
            key_id: self.key_id(namespace),
            fingerprint: identity::fingerprint(namespace, self.address.family, &self.stored),
            retention: Some(proto_duration(
                namespace.map_or(recorded_retention, |namespace| namespace.retention),
            )),
        }
    }

    /// The record as callers see it, without its response.
    pub fn describe(&self, namespace: Option<&Namespace>, state: State) -> proto::Record {
        let stored = &self.stored;
        let is_committed = state == State::Committed;
        let expire_time = if is_committed {
            stored.commit_time.saturating_add(stored.retention_millis)
        } else {
            stored.hold_expire_time.saturating_add(self.abandoned_retention_millis(namespace))
        };
        proto::Record {
            id: self.id().text(),
            state: state.into(),
            key: Some(proto::Key {
                namespace: namespace.map(|namespace| namespace.name.clone()).unwrap_or_default(),
                scope: String::new(),
                value: stored.key.clone(),
                method: stored.method.clone(),
                path: stored.path.clone(),
            }),
            attempt: stored.attempt,
            labels: stored.labels.clone(),
            response: None,
            checkpoint: stored.checkpoint.clone(),
            claims: self.claims(),
            create_time: Some(proto_time(stored.create_time)),
            commit_time: is_committed.then(|| proto_time(stored.commit_time)),
            expire_time: Some(proto_time(expire_time)),
            trace_id: hex::encode(stored.trace.get(..16).unwrap_or_default()),
            attempt_time: Some(proto_time(stored.attempt_time.unwrap_or(stored.create_time))),
            hold_expire_time: (!is_committed).then(|| proto_time(stored.hold_expire_time)),
            key_id: self.key_id(namespace),
            fingerprint: identity::fingerprint(namespace, self.address.family, stored),
            abandon_cause: self.abandon_cause(state).into(),
            release_reason: stored.release_reason.clone(),
        }
    }

    fn claims(&self) -> Vec<proto::Claim> {
        self.stored.claims.iter().map(|held| held.claim.clone()).collect()
    }

    pub fn abandon_cause(&self, state: State) -> AbandonCause {
        match (state, self.stage()) {
            (State::Abandoned, Stage::Released) => AbandonCause::Released,
            (State::Abandoned, _) => AbandonCause::HoldLapsed,
            _ => AbandonCause::Unspecified,
        }
    }

    fn key_id(&self, namespace: Option<&Namespace>) -> String {
        identity::key_id(namespace, self.address.family, &self.stored)
    }
}
