//! Forget, which removes a committed record so that its key can run again.

use bytes::Bytes;

use crate::{
    ledger::{Decision, Draft, Error, Nonce, RecordId, Stop, records::record::Record},
    proto,
};

pub struct Forget {
    id: RecordId,
    /// The tombstone holds this, so the call knows its own write if the store's reply is lost.
    nonce: Nonce,
}

impl Forget {
    pub fn new(request: &proto::ForgetRequest, nonce: Nonce) -> Result<Self, Error> {
        Ok(Self { id: RecordId::parse(&request.record_id)?, nonce })
    }
}

impl Decision for Forget {
    type Answer = proto::ForgetResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.id.family.prefix()]
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let mut record = Record::with_id(draft, self.id)?;
        if !record.is_of_attempt(&self.nonce) {
            if let Some(key) = record.committed_response()?.key_apart() {
                draft.delete(key);
            }
            record.stored.nonce = Bytes::copy_from_slice(&self.nonce);
            // The work did happen, so the resources that it claimed still count.
            record.bury(draft)?;
        }
        Ok(proto::ForgetResponse {})
    }
}
