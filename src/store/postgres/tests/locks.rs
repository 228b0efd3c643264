use std::sync::Arc;

use futures_util::future::join_all;
use test_servers::postgres::{Postgres as Server, Schema};

use super::{super::writes::LOCKED_PREFIX, open};
use crate::store::{Error, Guard, MAX_STEPS, Step, StepResult, Store, conformance::shorthand::*};

/// Rivals write different keys, so only the lock on their prefix can keep all but one out.
pub async fn one_of_many_takes_a_prefix(replicas: &[Arc<dyn Store>]) {
    for (round, length) in [LOCKED_PREFIX, LOCKED_PREFIX + 5, 4].repeat(8).into_iter().enumerate() {
        let prefix = format!("{round:.<length$}");
        let rival = async |(number, store): (usize, &Arc<dyn Store>)| {
            let guards = vec![Guard::NothingNewer { prefix: bytes(&prefix), revision: 0 }];
            let step = Step { guards, ..writing([put(format!("{prefix}{number}"), "")]) };
            matches!(store.step(step).await.unwrap(), StepResult::Written(_))
        };
        let won = join_all(replicas.iter().cycle().take(8).enumerate().map(rival)).await;
        assert_eq!(won.iter().filter(|won| **won).count(), 1, "{prefix}");
    }
}

#[tokio::test]
async fn a_guard_keeps_out_keys_that_do_not_exist_yet() {
    let schema = Schema::shared();
    one_of_many_takes_a_prefix(&[open(&schema).await, open(&schema).await]).await;
}

#[tokio::test]
async fn many_full_batches_do_not_exhaust_the_servers_locks() {
    let schema = Schema::on(&Server::start());
    let replicas = join_all((0..4).map(|_| open(&schema))).await;
    // Each batch lingers with its thousand locks, and the default server has room for 6,400.
    schema.sql(
        "create function linger() returns trigger language plpgsql as
           'begin perform pg_sleep(0.2); return null; end';
         create trigger lingers after insert on unleased execute function linger()",
    );
    let batch = async |(batch, store): (usize, &Arc<dyn Store>)| {
        let step = |step| writing([0, 1, 2, 3].map(|n| put(format!("{batch}/{step}/{n}"), "")));
        let steps: Vec<_> = (0..MAX_STEPS).map(step).collect();
        eventually(async || match store.apply(&steps).await {
            Err(Error::Unavailable(reason) | Error::Unknown(reason)) => {
                assert!(!reason.contains("shared memory"), "{reason}");
                false
            }
            other => other.is_ok(),
        })
        .await;
    };
    join_all(replicas.iter().cycle().take(24).enumerate().map(batch)).await;
}
