use std::time::Duration;

use super::{DAY, Ledger, call};
use crate::{
    ledger::{Error, Extend, keys, proto_duration},
    proto::ExtendRequest,
    store::{LeaseId, Write},
};

fn running(max: u64) -> Ledger {
    let mut ledger = Ledger::with_limit(&format!("max = {max}\nalgorithm = 'concurrent'"));
    ledger.next_lease();
    ledger
}

impl Ledger {
    /// Puts the holds that follow on a new lease.
    fn next_lease(&mut self) -> LeaseId {
        self.hold_lease.0 += 10;
        let key = keys::marker(self.hold_lease);
        self.write(vec![Write::Put { key, value: "".into(), lease: None }]);
        self.hold_lease
    }

    fn end_lease(&mut self, lease: LeaseId) {
        self.entries.remove(&keys::marker(lease));
    }

    fn start(&mut self) -> Option<String> {
        Some(self.try_admit(call(&[], &[])).unwrap().ticket).filter(|ticket| !ticket.is_empty())
    }

    fn extend(&mut self, ticket: &str, seconds: u64) -> Result<(), Error> {
        let hold = Some(proto_duration(Duration::from_secs(seconds)));
        let request = ExtendRequest { ticket: ticket.into(), hold, ..Default::default() };
        self.decide(Extend::new(&self.namespaces, request)?).map(drop)
    }
}

#[test]
fn only_the_end_of_its_lease_frees_a_place_whatever_the_clock_says() {
    let mut ledger = running(1);
    let lease = ledger.hold_lease;
    ledger.start().unwrap();
    ledger.next_lease();
    ledger.now += DAY;
    assert_eq!(ledger.start(), None);
    ledger.now -= 2 * DAY;
    ledger.end_lease(lease);
    ledger.start().unwrap();
}

#[test]
fn a_shorter_extend_does_not_shorten_a_place() {
    let mut ledger = running(1);
    let (long, ticket) = (ledger.hold_lease, ledger.start().unwrap());
    let short = ledger.next_lease();
    ledger.extend(&ticket, 1).unwrap();
    ledger.end_lease(short);
    ledger.next_lease();
    assert_eq!(ledger.start(), None);
    ledger.end_lease(long);
    ledger.start().unwrap();
}

#[test]
fn long_holds_with_shorter_extends_do_not_hide_a_place_that_has_lapsed() {
    let mut ledger = running(51);
    for _ in 0..50 {
        let ticket = ledger.start().unwrap();
        ledger.next_lease();
        ledger.extend(&ticket, 3600).unwrap();
        for _ in 0..2 {
            ledger.next_lease();
            ledger.extend(&ticket, 1).unwrap();
        }
    }
    let crashed = ledger.next_lease();
    ledger.start().unwrap();
    ledger.end_lease(crashed);
    ledger.next_lease();
    ledger.now += 60_000;
    ledger.start().unwrap();
    assert_eq!(ledger.start(), None);
}

#[test]
fn work_that_lapsed_goes_on_only_if_there_is_room_and_frees_nobody_elses_place() {
    let mut ledger = running(2);
    let (lease, [first, second]) = (ledger.hold_lease, [(); 2].map(|()| ledger.start().unwrap()));
    ledger.end_lease(lease);
    ledger.next_lease();
    ledger.start().unwrap();
    ledger.extend(&first, 30).unwrap();
    assert_eq!(ledger.extend(&second, 30), Err(Error::ReservationLost));
    ledger.settle(&second, 0).unwrap();
    assert_eq!(ledger.used(), 2);
}

#[test]
fn a_reset_stops_no_work_and_that_work_frees_no_later_place() {
    let mut ledger = running(1);
    let early = ledger.start().unwrap();
    ledger.reset();
    ledger.start().unwrap();
    for _ in 0..2 {
        ledger.extend(&early, 30).unwrap();
    }
    ledger.settle(&early, 0).unwrap();
    assert_eq!(ledger.start(), None);
}

#[test]
fn places_on_more_leases_than_one_step_can_read_all_lapse() {
    let mut ledger = running(300);
    let leases = [(); 300].map(|()| (ledger.next_lease(), ledger.start().unwrap()).0);
    ledger.next_lease();
    assert_eq!(ledger.start(), None);
    assert!(ledger.keys_touched < 60, "{}", ledger.keys_touched);
    leases.into_iter().for_each(|lease| ledger.end_lease(lease));
    ledger.now += 60_000;
    assert_eq!(ledger.used(), 0);
}

#[test]
fn a_counter_does_not_grow_with_the_places_on_one_lease() {
    let mut ledger = running(1000);
    (0..500).for_each(|_| drop(ledger.start().unwrap()));
    let counter = ledger.entries.values().find(|entry| keys::is_counter(&entry.key)).unwrap();
    assert!(counter.value.len() < 100, "{} bytes", counter.value.len());
}
