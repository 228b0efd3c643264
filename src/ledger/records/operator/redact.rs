//! Redact, which erases a committed record's body and labels.

use bytes::Bytes;

use crate::{
    ledger::{
        Decision, Draft, Error, RecordId, Stop,
        format::stored,
        records::{record::Record, response},
    },
    policy::MAX_RESPONSE_BYTES,
    proto,
};

pub struct Redact(RecordId);

impl Redact {
    pub fn new(request: &proto::RedactRequest) -> Result<Self, Error> {
        RecordId::parse(&request.record_id).map(Self)
    }
}

impl Decision for Redact {
    type Answer = proto::RedactResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.0.family.prefix()]
    }

    fn weight(&self) -> usize {
        MAX_RESPONSE_BYTES
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let mut record = Record::with_id(draft, self.0)?;
        let saved = record.committed_response()?;
        let digest = saved.response.digest;
        let mut apart = None;
        if let Some(key) = saved.key_apart() {
            apart = draft.fetch(&key)?;
            draft.delete(key);
        }
        let whole = saved.unpack(draft.keyring, apart.as_ref())?;
        let erased = proto::Response { body: Bytes::new(), body_omitted: true, ..whole };
        let erased = stored::Response { digest, ..response::pack(erased, MAX_RESPONSE_BYTES) };

        record.stored.response = Some(response::place(draft, self.0, erased, record.lease));
        record.stored.labels.clear();
        record.save(draft, record.lease);
        Ok(proto::RedactResponse {})
    }
}
