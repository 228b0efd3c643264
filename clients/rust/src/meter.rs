//! The calls for work that has no key.

use std::panic::resume_unwind;

use tonic::Status;
use tracing::Instrument;

use super::{Answer, Attempt, Client, Error, Failure, HeldTicket, attempt::Terms};
use crate::proto::{
    AdmitRequest, AdmitResponse, GetUsageRequest, GetUsageResponse, Outcome, Response,
    SettleRequest, SettleResponse,
};

impl Client {
    /// Runs work that has no key, unless a limit refuses it.
    ///
    /// The work keeps its places under limits on concurrency while it runs. They are freed however
    /// it ends, even if it panics or is dropped, and the costs that it has stated with
    /// [`Attempt::set_cost`] then replace the estimates.
    pub async fn meter<E, Work>(
        &self,
        request: AdmitRequest,
        work: impl FnOnce(Attempt) -> Work,
    ) -> Result<Answer, Error<E>>
    where
        Work: Future<Output = Result<Response, Failure<E>>>,
    {
        let _under_way = self.endings.token();
        // If the caller gives up, this task still takes the ticket, and dropping it frees the place.
        let admitting = self.endings.spawn(self.clone().take_ticket(request).in_current_span());
        let (reply, ticket) = match admitting.await {
            Ok(admitted) => admitted.map_err(Error::Ledger)?,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            Err(_) => return Err(Error::Ledger(Status::cancelled("the runtime is shutting down"))),
        };
        let (outcome, mut response) = match ticket {
            Some(ticket) => (Outcome::Exempt, run(ticket, work).await?),
            None => (Outcome::RateLimited, reply.response.unwrap_or_default()),
        };
        response.headers.extend(reply.headers);
        Ok(Answer { outcome, response, refusal: reply.refusal, usage: reply.usage })
    }

    /// Charges the rate limits for a request that has no key. The ticket is yours to settle. If the
    /// ledger's reply is lost, the call is sent again, so the request may be charged twice.
    pub async fn admit(&self, request: AdmitRequest) -> Result<AdmitResponse, Status> {
        self.replicas.call(&request, self.resend_for).await
    }

    /// Replaces a ticket's estimates by the true costs, and frees its places. It is sent again for
    /// as long as a Commit would be.
    pub async fn settle(&self, request: SettleRequest) -> Result<SettleResponse, Status> {
        self.replicas.insisting().call(&request, self.commit_for).await
    }

    /// Reads where a caller stands under its limits and quotas, and charges nothing.
    pub async fn get_usage(&self, request: GetUsageRequest) -> Result<GetUsageResponse, Status> {
        self.replicas.call(&request, self.resend_for).await
    }

    async fn take_ticket(
        self,
        request: AdmitRequest,
    ) -> Result<(AdmitResponse, Option<HeldTicket>), Status> {
        let (reply, sent): (AdmitResponse, _) =
            self.replicas.timed_call(&request, self.resend_for).await?;
        let ticket = reply.admitted.then(|| {
            let terms = Terms::new(&self, request.hold, &request.costs, sent);
            let attempt = Attempt::exempt(terms, &reply.ticket, reply.hold);
            HeldTicket::keep(self, reply.ticket.clone(), attempt)
        });
        Ok((reply, ticket))
    }
}

pub(super) async fn run<E, Work>(
    mut ticket: HeldTicket,
    work: impl FnOnce(Attempt) -> Work,
) -> Result<Response, Error<E>>
where
    Work: Future<Output = Result<Response, Failure<E>>>,
{
    let ended = work(ticket.begin()).await;
    ticket.settle().await;
    ended.map_err(|failure| Error::Work(failure.into_inner()))
}
