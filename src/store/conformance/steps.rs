use futures_util::future::{join, join_all};

use super::shorthand::*;
use crate::store::{Error, Guard, MAX_STEP_WIDTH, MAX_STEPS, Read, Step, StepResult, Store};

pub async fn keys_and_values_are_any_bytes(store: &dyn Store) {
    let keys: [&[u8]; 5] = [b"\0", b"/", b"a\0\xff", b"\xff", b"\xff\xff"];
    let revision = store.write(keys.map(|key| put(key, key))).await;
    for key in keys {
        assert_eq!(store.get(key).await, Some(entry(key, key, revision)));
    }
    let revision = store.write([put("empty", "")]).await;
    assert_eq!(store.get("empty").await, Some(entry("empty", "", revision)));
    assert_eq!(store.get("a").await, None);
}

pub async fn revisions_only_rise(store: &dyn Store) {
    let created = store.write([put("k", "1")]).await;
    let replaced = store.write([put("k", "1")]).await;
    let deleted = store.write([delete("k")]).await;
    assert_eq!(store.get("k").await, None);
    assert!(store.write([delete("k")]).await >= deleted);
    let recreated = store.write([put("k", "2")]).await;
    assert!([0, created, replaced, deleted, recreated].is_sorted_by(|a, b| a < b));
}

pub async fn unchanged_compares_the_last_write(store: &dyn Store) {
    assert!(store.passes([absent("k")]).await);
    let first = store.write([put("k", "same")]).await;
    assert!(!store.passes([absent("k")]).await);
    assert!(store.passes([unchanged("k", first)]).await);

    let second = store.write([put("k", "same")]).await;
    assert!(!store.passes([unchanged("k", first)]).await);
    assert!(!store.passes([unchanged("k", second + 1)]).await);
    assert!(!store.passes([unchanged("k", second), unchanged("absent", second)]).await);

    store.write([delete("k")]).await;
    assert!(!store.passes([unchanged("k", second)]).await);
    assert!(store.passes([absent("k")]).await);
}

pub async fn nothing_newer_sees_writes_but_not_deletions(store: &dyn Store) {
    let since = |revision| [Guard::NothingNewer { prefix: bytes(b"p\xff"), revision }];
    store.write([put(b"p\xfe", ""), put("p", ""), put("q", "")]).await;
    assert!(store.passes(since(0)).await);

    let first = store.write([put(b"p\xff", "")]).await;
    assert!(!store.passes(since(0)).await);
    assert!(store.passes(since(first)).await);

    let second = store.write([put(b"p\xff\xff", "")]).await;
    assert!(!store.passes(since(first)).await);
    assert!(store.passes(since(second)).await);

    store.write([delete(b"p\xff\xff")]).await;
    assert!(store.passes(since(first)).await);
}

pub async fn ranges_are_ordered_bounded_and_limited(store: &dyn Store) {
    let revision = store.write(["c", "b/2", "a", "b/1", "b"].map(|key| put(key, "v"))).await;
    let range = async |start, end, limit, keys_only| {
        let (start, end) = (bytes(start), bytes(end));
        store.read(Read::Range { start, end, limit, keys_only }).await.unwrap()
    };
    let entries = |keys: &[&str], value| -> Vec<_> {
        keys.iter().map(|key| entry(key, value, revision)).collect()
    };
    assert_eq!(range("b", "c", usize::MAX, false).await, entries(&["b", "b/1", "b/2"], "v"));
    assert_eq!(range("a", "z", 2, false).await, entries(&["a", "b"], "v"));
    assert_eq!(range("a", "z", 2, true).await, entries(&["a", "b"], ""));
    assert_eq!(range("a", "z", 0, false).await, []);
    assert_eq!(range("b", "b", 9, false).await, []);
    assert_eq!(range("c", "a", 9, false).await, []);
    assert_eq!(store.read(Read::prefix(bytes("b/"), 9)).await, Ok(entries(&["b/1", "b/2"], "v")));
}

pub async fn each_step_writes_or_reads_by_its_own_guards(store: &dyn Store) {
    let old = store.write([put("taken", "old"), put("doomed", "")]).await;
    let creating = |name: &str, other| Step {
        guards: vec![absent(name)],
        writes: vec![put(name, "new"), other],
        reads: vec![key(name), key("absent")],
    };
    let steps = [
        creating("taken", put("never", "")),
        creating("free", delete("doomed")),
        // A step without writes reads, whatever its guards say.
        Step { guards: vec![absent("absent")], ..reading([key("taken")]) },
        Step { guards: vec![unchanged("absent", old)], ..reading([key("taken")]) },
        Step::default(),
    ];
    let results = store.apply(&steps).await.unwrap();

    let taken = vec![entry("taken", "old", old)];
    let expected = [
        StepResult::Read(vec![taken.clone(), vec![]]),
        StepResult::Written(store.get("free").await.unwrap().revision),
        StepResult::Read(vec![taken.clone()]),
        StepResult::Read(vec![taken]),
        StepResult::Read(vec![]),
    ];
    assert_eq!(results, expected);
    assert_eq!(store.get("never").await, None);
    assert_eq!(store.get("doomed").await, None);
}

pub async fn a_guard_that_steps_share_stops_only_those_steps(store: &dyn Store) {
    let revision = store.write([put("marker", "")]).await;
    let guarded = |name, revision| Step {
        guards: vec![unchanged("marker", revision), absent(name)],
        writes: vec![put(name, "")],
        reads: vec![key("marker")],
    };
    let read = StepResult::Read(vec![vec![entry("marker", "", revision)]]);

    let steps = [guarded("a", 0), writing([put("b", "")]), guarded("c", 0)];
    let results = store.apply(&steps).await.unwrap();
    assert!(matches!(&results[..], [a, StepResult::Written(_), c] if *a == read && *c == read));

    let results = store.apply(&["a", "b"].map(|name| guarded(name, revision))).await.unwrap();
    assert!(matches!(&results[..], [StepResult::Written(_), b] if *b == read));
    assert!(store.get("a").await.is_some() && store.get("c").await.is_none());
}

pub async fn reading_writes_nothing(store: &dyn Store) {
    let before = store.write([put("k", "")]).await;
    assert_eq!(store.apply(&[]).await, Ok(vec![]));
    assert_eq!(store.step(Step::default()).await, Ok(StepResult::Read(vec![])));
    store.apply(&[reading([key("k")]), reading([key("other")])]).await.unwrap();
    assert!(!store.passes([absent("k")]).await);
    assert_eq!(store.write([put("k", "")]).await, before + 1);
}

pub async fn the_widest_and_longest_applies_pass(store: &dyn Store) {
    // These lengths need no nesting, then one to four levels of it.
    for length in [1, 16, 17, 65, MAX_STEPS] {
        let names = |step: usize| {
            let is_wide = [0, length / 2, length - 1].contains(&step);
            let width = if is_wide { MAX_STEP_WIDTH } else { 1 };
            (0..width).map(move |n| format!("{length}/{step}/{n}"))
        };
        let creating = |step| Step {
            guards: names(step).map(absent).collect(),
            writes: names(step).map(|name| put(&name, &name)).collect(),
            reads: names(step).map(key).collect(),
        };
        let steps: Vec<_> = (0..length).map(creating).collect();

        let first = store.apply(&steps).await.unwrap();
        assert_eq!(first.len(), length);
        let found = first.iter().enumerate().map(|(step, outcome)| match outcome {
            StepResult::Written(at) => {
                StepResult::Read(names(step).map(|name| vec![entry(&name, &name, *at)]).collect())
            }
            StepResult::Read(_) => panic!("step {step} of {length} did not write"),
        });
        let found: Vec<_> = found.collect();
        assert_eq!(store.apply(&steps).await.unwrap(), found);

        let reads: Vec<_> = steps.into_iter().map(|step| reading(step.reads)).collect();
        assert_eq!(store.apply(&reads).await.unwrap(), found);
    }
}

pub async fn wider_or_longer_applies_are_too_large(store: &dyn Store) {
    let puts = |count| (0..count).map(|n: usize| put(n.to_string(), ""));
    let wide = writing(puts(MAX_STEP_WIDTH + 1).collect::<Vec<_>>());
    assert_eq!(store.step(wide).await, Err(Error::TooLarge));
    let long: Vec<_> = puts(MAX_STEPS + 1).map(|put| writing([put])).collect();
    assert_eq!(store.apply(&long).await, Err(Error::TooLarge));
    assert_eq!(store.get("0").await, None);
}

pub async fn answers_may_be_large(store: &dyn Store) {
    let value = vec![7; 1 << 20];
    let revision = store.write([put("big", &value)]).await;
    let expected = StepResult::Read(vec![vec![entry("big", &value, revision)]; 5]);
    let read = reading(vec![key("big"); 5]);
    let refused =
        Step { guards: vec![absent("big")], writes: vec![put("big", "")], ..read.clone() };
    for step in [read, refused] {
        assert!(store.step(step).await.unwrap() == expected);
    }
}

pub async fn racing_steps_lose_no_write_and_show_no_half(store: &dyn Store) {
    let (writers, each) = (4, 5);
    let both = || vec![key("a"), key("b")];
    // Each value is as long as the count of writes so far.
    let state = |outcome| match outcome {
        StepResult::Read(found) => {
            let states: Vec<_> = found
                .iter()
                .map(|found| found.first().map_or((0, 0), |it| (it.value.len(), it.revision)))
                .collect();
            assert_eq!(states[0], states[1]);
            Some(states[0])
        }
        StepResult::Written(_) => None,
    };
    let increment = async || {
        let mut known = Some((0, 0));
        while let Some((count, revision)) = known {
            let writes = ["a", "b"].map(|name| put(name, vec![0; count + 1])).into();
            let guard = if count == 0 { absent("a") } else { unchanged("a", revision) };
            let step = Step { guards: vec![guard], writes, reads: both() };
            known = state(store.step(step).await.unwrap());
        }
    };
    let writer = async |_| {
        for _ in 0..each {
            increment().await;
        }
    };
    let reader = async {
        let mut seen = 0;
        eventually(async || {
            let (count, _) = state(store.step(reading(both())).await.unwrap()).unwrap();
            assert!(count >= seen);
            seen = count;
            count == writers * each
        })
        .await;
    };
    join(join_all((0..writers).map(writer)), reader).await;
}

pub async fn room_grows_with_data(store: &dyn Store) {
    let before = store.fullness().await.unwrap();
    assert!(!before.exhausted);
    store.write([put("big", vec![1; 500_000])]).await;
    eventually(async || store.fullness().await.unwrap().used >= before.used + 450_000).await;
}
