//! What [`Store`](super::Store) promises, shown of every store.

pub mod authority;
mod leases;
mod notices;
pub mod shorthand;
mod steps;
mod views;

macro_rules! on_every_store {
    ($($subject:ident::$behaviour:ident,)*) => {
        mod embedded {
            $(#[tokio::test]
            async fn $behaviour() {
                let dir = tempfile::tempdir().unwrap();
                let store = crate::store::embedded::tests::open(dir.path());
                super::$subject::$behaviour(&*store).await;
            })*
        }

        mod memory {
            $(#[tokio::test]
            async fn $behaviour() {
                super::$subject::$behaviour(&crate::testing::memory_store::MemoryStore::default()).await;
            })*
        }

        mod etcd {
            $(#[tokio::test]
            async fn $behaviour() {
                let etcd = test_servers::etcd::Etcd::start();
                let settings = crate::store::etcd::tests::settings(&etcd);
                let store = crate::store::etcd::tests::connect(settings).await;
                super::$subject::$behaviour(&store).await;
            })*
        }

        mod postgres {
            $(#[tokio::test]
            async fn $behaviour() {
                let schema = test_servers::postgres::Schema::shared();
                let store = crate::store::postgres::tests::open(&schema).await;
                super::$subject::$behaviour(&*store).await;
            })*
        }

        mod pgbouncer {
            $(#[tokio::test]
            async fn $behaviour() {
                let schema = test_servers::postgres::Schema::pooled();
                let store = crate::store::postgres::tests::open(&schema).await;
                super::$subject::$behaviour(&*store).await;
            })*
        }
    };
}

on_every_store! {
    steps::keys_and_values_are_any_bytes,
    steps::revisions_only_rise,
    steps::unchanged_compares_the_last_write,
    steps::nothing_newer_sees_writes_but_not_deletions,
    steps::ranges_are_ordered_bounded_and_limited,
    steps::each_step_writes_or_reads_by_its_own_guards,
    steps::a_guard_that_steps_share_stops_only_those_steps,
    steps::reading_writes_nothing,
    steps::the_widest_and_longest_applies_pass,
    steps::wider_or_longer_applies_are_too_large,
    steps::answers_may_be_large,
    steps::racing_steps_lose_no_write_and_show_no_half,
    steps::room_grows_with_data,
    leases::a_lease_ends_by_itself_and_never_early,
    leases::revoking_deletes_the_keys_still_on_the_lease,
    leases::a_put_on_an_ended_lease_applies_nothing,
    views::a_view_stays_as_it_was,
    views::a_view_gives_each_lease_at_least_its_time,
    views::a_walk_meets_every_key_once,
    views::unleased_follows_writes_from_before_and_after,
    notices::changed_hears_of_later_changes,
    notices::changed_knows_of_earlier_changes,
    notices::changed_waits_while_the_key_stays,
}
