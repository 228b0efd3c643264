//! The task of one stream. It runs all of the stream's calls, so that no call needs a task.

use std::{future, pin::pin, sync::Arc, task::Poll, time::Duration};

use foldhash::HashMap;
use futures_util::{
    FutureExt, StreamExt,
    stream::{AbortHandle, FuturesUnordered, try_unfold},
};
use tokio::{
    task::coop::unconstrained,
    time::{Instant, sleep},
};
use tonic::Status;

use super::{
    answers::{Answered, Answers},
    arrivals::Arrivals,
    call,
};
use crate::{
    grpc::{access::Credential, body::RequestBody, method::Priority, service::Connection},
    memory::Room,
};

/// How long calls are still read after the caller was asked to close the stream. This fits within
/// the time that a replica takes to shut down.
const CLOSING_PATIENCE: Duration = Duration::from_secs(10);

pub struct Session {
    connection: Arc<Connection>,
    _room: Room,
}

/// The calls that have no answer yet.
struct Running<Call> {
    calls: FuturesUnordered<Call>,
    /// Those that a Cancel can stop. A call that finishes work is always applied.
    stoppable: HashMap<u64, AbortHandle>,
    answers: Answers,
}

impl Session {
    pub fn new(connection: Arc<Connection>, room: Room) -> Self {
        connection.services.open_streams.add(1, &[]);
        Self { connection, _room: room }
    }

    /// Returns the status that ends the stream, once every call that was read has its answer.
    pub async fn run(
        self,
        mut credential: Credential,
        body: impl RequestBody,
        answers: Answers,
    ) -> Status {
        let connection = &self.connection;
        let (services, shares) = (&connection.services, &connection.shares);
        let backlog = &answers.backlog();
        let arrivals = try_unfold(Arrivals::new(body), |mut arrivals| async move {
            backlog.wait_for_caller(shares).await?;
            Ok::<_, Status>(arrivals.next(shares).await?.map(|arrival| (arrival, arrivals)))
        });
        let mut arrivals = Box::pin(arrivals);
        let mut running =
            Running { calls: FuturesUnordered::new(), stoppable: HashMap::default(), answers };

        let closing = connection.retiring.child_token();
        let (mut begins_closing, mut is_closing) = (pin!(closing.cancelled()), false);
        let mut last_chance = pin!(sleep(CLOSING_PATIENCE));
        let end = loop {
            // Running calls go first, so a call is decoded and checked before the next one is read.
            let arrival = tokio::select! {
                biased;
                () = running.answer_all().then(|()| future::pending()) => continue,
                () = &mut begins_closing, if !is_closing => {
                    is_closing = true;
                    last_chance.as_mut().reset(Instant::now() + CLOSING_PATIENCE);
                    running.answers.announce_closing();
                    continue;
                }
                () = &mut last_chance, if is_closing => {
                    break Status::unavailable("the stream is closed; open another");
                }
                arrival = arrivals.next() => match arrival {
                    Some(Ok(arrival)) => arrival,
                    Some(Err(status)) => break status,
                    None => break Status::ok(""),
                },
            };

            let Some(method) = arrival.method else {
                running.stoppable.remove(&arrival.id).inspect(AbortHandle::abort);
                continue;
            };
            let caller = credential.caller(&services.access, &connection.peer);
            if caller.is_none() {
                closing.cancel();
            }
            let (stop, stopped) = AbortHandle::new_pair();
            if method.priority == Priority::Starting {
                running.stoppable.insert(arrival.id, stop);
            }
            running.calls.push(call::run(connection, caller, method, arrival, stopped));
        };

        // This frees what the caller has sent and nobody will read.
        drop(arrivals);
        running.answer_all().await;
        end
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.services.open_streams.add(-1, &[]);
    }
}

impl<Call: Future<Output = Answered>> Running<Call> {
    /// Sends answers until no call is left. The answers that are ready together go in one message.
    async fn answer_all(&mut self) {
        let answer_ready_calls = future::poll_fn(|context| {
            while let Poll::Ready(Some(answered)) = self.calls.poll_next_unpin(context) {
                self.stoppable.remove(&answered.answer.id);
                self.answers.add(answered);
            }
            self.answers.send();
            if self.calls.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        });
        // Tokio would otherwise make the task yield after every 128 answers.
        unconstrained(answer_ready_calls).await;
    }
}
