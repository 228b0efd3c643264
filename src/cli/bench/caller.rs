//! One client: makes operations, and checks their answers.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use tokio::time::sleep;
use tonic::{Code, Status};

use super::{
    pace::Pace,
    report::{Cause, Kind, Report},
    sample::Samples,
};
use crate::{
    client::internal::{self, Link, Transport},
    proto::{
        self, Outcome,
        batch_request::{self, item::Call},
        batch_response::item::Result as Answer,
        get_request,
    },
};

/// How many of its latest keys a client replays from.
const REMEMBERED: usize = 64;
/// An older key may have reached the end of its retention, which is at least a second.
const SURELY_KEPT: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);
const STREAM_PATIENCE: Duration = Duration::from_secs(5);

pub struct Caller {
    samples: Arc<Samples>,
    link: Arc<Link>,
    replica: usize,
    /// Each key's number, and when its Commit was sent.
    committed: VecDeque<(u64, Instant)>,
}

#[derive(Clone, Copy)]
struct Operation {
    number: u64,
    /// For a replay, when its key's Commit was sent.
    committed: Option<Instant>,
}

/// How an operation ended. A wrong answer is not an ending, because it stops the whole run.
type Ending = Result<Kind, Cause>;

impl Caller {
    pub fn new(samples: Arc<Samples>, link: Arc<Link>, replica: usize) -> Self {
        Self { samples, link, replica, committed: VecDeque::new() }
    }

    /// Finds a wrong address, token or namespace before the clock starts.
    pub async fn connect(&self) -> anyhow::Result<()> {
        let record = Some(get_request::Record::Key(self.samples.key(u64::MAX)));
        if let Err(status) = self.ask(&proto::GetRequest { record }).await {
            ensure!(status.code() == Code::NotFound, status);
        }
        let began = Instant::now();
        while self.samples.args.stream && !self.link.is_streaming() {
            ensure!(
                began.elapsed() < STREAM_PATIENCE,
                "no stream opens; --stream needs a ledger newer than 0.1.0, and a proxy that \
                 carries streams"
            );
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        Ok(())
    }

    pub async fn work(mut self, pace: Arc<Pace>, report: Arc<Report>) -> anyhow::Result<()> {
        while let Some(due) = pace.next().await {
            let endings = if rand::random_bool(self.samples.args.admits) {
                vec![self.admit().await]
            } else {
                self.round().await?
            };
            report.add(self.replica, &endings, due.elapsed());
            if endings.iter().any(Result::is_err) {
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
        Ok(())
    }

    async fn admit(&mut self) -> Ending {
        let request = self.samples.admit(self.samples.new_number());
        let proto::AdmitResponse { admitted, ticket, .. } = self.ask(&request).await?;
        if admitted && self.samples.args.settle {
            self.ask(&proto::SettleRequest { ticket, costs: self.samples.true_costs() }).await?;
        }
        Ok(if admitted { Kind::Admit } else { Kind::Refused })
    }

    /// Reserves one key or a batch of them, and commits those that are acquired.
    async fn round(&mut self) -> anyhow::Result<Vec<Ending>> {
        let operations: Vec<_> =
            (0..self.samples.args.batch.unwrap_or(1)).map(|_| self.choose()).collect();
        let reserves = operations.iter().map(|it| Call::Reserve(self.samples.reserve(it.number)));
        let answers = self.send(reserves.collect()).await;
        ensure!(answers.len() == operations.len(), "wrong answer: a Batch lost or gained items");

        let (mut endings, mut commits, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
        for (operation, answer) in operations.into_iter().zip(answers) {
            match answer {
                Ok(Answer::Reserve(proto::ReserveResponse {
                    reservation: Some(reservation),
                    ..
                })) if operation.committed.is_none_or(|sent| sent.elapsed() > SURELY_KEPT) => {
                    let response = Some(self.samples.response(operation.number));
                    commits.push(Call::Commit(proto::CommitRequest {
                        token: reservation.token,
                        response,
                        costs: self.samples.true_costs(),
                        ..Default::default()
                    }));
                    numbers.push(operation.number);
                }
                Ok(Answer::Reserve(answer)) => endings.push(Ok(self.check(operation, &answer)?)),
                Ok(_) => bail!("wrong answer: a Reserve in a Batch got another call's result"),
                Err(cause) => endings.push(Err(cause)),
            }
        }

        let sent = Instant::now();
        for (number, answer) in numbers.into_iter().zip(self.send(commits).await) {
            ensure!(
                !matches!(answer, Err(Cause { code: Code::FailedPrecondition, .. })),
                "wrong answer: a holder could not Commit"
            );
            if answer.is_ok() {
                self.committed.truncate(REMEMBERED - 1);
                self.committed.push_front((number, sent));
            }
            endings.push(answer.map(|_| Kind::New));
        }
        Ok(endings)
    }

    fn choose(&mut self) -> Operation {
        let args = &self.samples.args;
        if !self.committed.is_empty() && rand::random::<f64>() * (1.0 - args.admits) < args.replays
        {
            let (number, sent) = self.committed[rand::random_range(..self.committed.len())];
            return Operation { number, committed: Some(sent) };
        }
        Operation { number: self.samples.new_number(), committed: None }
    }

    fn check(&self, operation: Operation, answer: &proto::ReserveResponse) -> anyhow::Result<Kind> {
        let key = || self.samples.key(operation.number).value;
        match (answer.outcome(), operation.committed, &answer.response) {
            (Outcome::RateLimited, ..) => Ok(Kind::Refused),
            (Outcome::Replayed, Some(_), Some(replay)) => {
                let saved = self.samples.response(operation.number);
                let is_same = (replay.status, &replay.body) == (saved.status, &saved.body)
                    && replay.headers.starts_with(&saved.headers);
                ensure!(is_same, "wrong answer: key {} replayed another response", key());
                Ok(Kind::Replay)
            }
            // The key's retention ended, and an earlier item of the same batch acquired it again.
            (Outcome::InProgress, Some(sent), _) if sent.elapsed() > SURELY_KEPT => {
                Ok(Kind::Refused)
            }
            (outcome @ (Outcome::Exempt | Outcome::Invalid | Outcome::NotReplayable), ..) => {
                let why = answer.refusal.as_ref().map_or("the route is exempt", |it| &it.message);
                bail!("the namespace does not suit this load ({}): {why}", outcome.as_str_name())
            }
            (outcome, committed, _) => {
                let state = if committed.is_some() { "committed" } else { "new" };
                bail!("wrong answer: the {state} key {} got {}", key(), outcome.as_str_name())
            }
        }
    }

    async fn send(&mut self, mut calls: Vec<Call>) -> Vec<Result<Answer, Cause>> {
        let count = calls.len();
        let answers = match calls.pop_if(|_| self.samples.args.batch.is_none()) {
            _ if count == 0 => Ok(Vec::new()),
            Some(Call::Reserve(call)) => {
                let answer = self.ask(&call).await;
                answer.map(|answer| vec![Ok(Answer::Reserve(answer))])
            }
            Some(Call::Commit(call)) => {
                let answer = self.ask(&call).await;
                answer.map(|answer| vec![Ok(Answer::Commit(answer))])
            }
            _ => self.send_batch(calls).await,
        };
        answers.unwrap_or_else(|status| vec![Err(status.into()); count])
    }

    async fn send_batch(&mut self, calls: Vec<Call>) -> Result<Vec<Result<Answer, Cause>>, Status> {
        let items =
            calls.into_iter().map(|call| batch_request::Item { call: Some(call) }).collect();
        let answer = self.ask(&proto::BatchRequest { items }).await?;
        let results = answer.items.into_iter().map(|item| match item.result {
            Some(Answer::Failure(failure)) => Err(failure.into()),
            result => result.ok_or(Cause { code: Code::Unknown, is_overload: false }),
        });
        Ok(results.collect())
    }

    async fn ask<C: internal::Call>(&self, call: &C) -> Result<C::Reply, Status> {
        let transport = if self.samples.args.stream { Transport::Stream } else { Transport::Unary };
        self.link.send(call, transport).await
    }
}
