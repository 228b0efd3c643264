//! The one thread that touches the file. All the writes that queue up during one commit
//! share the next commit.

use std::sync::mpsc::{Receiver, RecvTimeoutError};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::data_file::DataFile;
use super::tables::Edit;
use crate::store::{Error, LeaseId, Step, StepResult};

pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Job {
    /// A call that writes nothing, and answers its caller itself.
    Look(Box<dyn FnOnce(&mut DataFile) + Send>),
    Change(Box<dyn Change>),
}

/// A call that may write. It is made first, and answered once the commit's fate is known.
pub trait Change: Send {
    fn make(&mut self, edit: &mut Edit) -> Result<(), redb::Error>;
    fn answer(self: Box<Self>, commit: Result<(), Error>);
}

struct Pending<T, F> {
    make: F,
    made: Option<Result<T, Error>>,
    reply: Reply<T>,
}

impl<T: Send, F> Change for Pending<T, F>
where
    F: Fn(&mut Edit) -> Result<Result<T, Error>, redb::Error> + Send,
{
    fn make(&mut self, edit: &mut Edit) -> Result<(), redb::Error> {
        self.made = Some((self.make)(edit)?);
        Ok(())
    }

    fn answer(self: Box<Self>, commit: Result<(), Error>) {
        let Self { made, reply, .. } = *self;
        let _ = reply.send(commit.and_then(|()| made.expect("a commit makes every change")));
    }
}

impl Job {
    pub fn look<T: Send + 'static>(
        reply: Reply<T>,
        look: impl FnOnce(&mut DataFile) -> Result<T, Error> + Send + 'static,
    ) -> Self {
        Self::Look(Box::new(move |file| {
            if !reply.is_closed() {
                let _ = reply.send(look(file));
            }
        }))
    }

    pub fn read(steps: Vec<Step>, reply: Reply<Vec<StepResult>>) -> Self {
        Self::look(reply, move |file| file.read(&steps))
    }

    pub fn apply(steps: Vec<Step>, reply: Reply<Vec<StepResult>>) -> Self {
        Self::change(reply, move |edit| edit.apply(&steps))
    }

    pub fn grant(seconds: u64, reply: Reply<LeaseId>) -> Self {
        Self::change(reply, move |edit| edit.grant(seconds).map(Ok))
    }

    pub fn revoke(lease: LeaseId, reply: Reply<()>) -> Self {
        Self::change(reply, move |edit| edit.revoke(lease).map(Ok))
    }

    /// The outer error of `make` fails the whole commit. The inner error fails only this call.
    fn change<T: Send + 'static>(
        reply: Reply<T>,
        make: impl Fn(&mut Edit) -> Result<Result<T, Error>, redb::Error> + Send + 'static,
    ) -> Self {
        Self::Change(Box::new(Pending { make, made: None, reply }))
    }
}

/// Serves until every sender is gone. Each job holds its place in the queue until it is answered.
pub fn run(mut file: DataFile, queue: &Receiver<(Job, OwnedSemaphorePermit)>) {
    loop {
        let first = match queue.recv_timeout(file.idle_for()) {
            Ok(job) => Some(job),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return file.close(),
        };
        file.tend();
        let (jobs, _places): (Vec<_>, Vec<_>) = first.into_iter().chain(queue.try_iter()).unzip();
        let mut changes = Vec::new();
        for job in jobs {
            match job {
                Job::Look(look) => look(&mut file),
                Job::Change(change) => changes.push(change),
            }
        }
        if !changes.is_empty() {
            let commit = file.write(|edit| changes.iter_mut().try_for_each(|one| one.make(edit)));
            changes.into_iter().for_each(|change| change.answer(commit.clone()));
        }
    }
}
