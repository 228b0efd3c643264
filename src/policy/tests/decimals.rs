use crate::policy::Decimal;

fn decimal(text: &str) -> Decimal {
    text.parse().unwrap()
}

#[test]
fn decimals_order_by_exact_value() {
    let longest = "9".repeat(512);
    let ascending: [&[&str]; 14] = [
        &["-100", "-0100.0"],
        &["-9.5"],
        &["-9.05"],
        &["0", "-0", "+0.000", "-00.0"],
        &["0.000000000000000000000000000000000000000001"],
        &["0.09"],
        &["0.1", "0.10"],
        &["9"],
        &["10", "+10", "010.0"],
        &["1000000"],
        &["1000000.00000000000000001"],
        &["9007199254740992"],
        &["9007199254740993"],
        &[&longest],
    ];
    let ranked = || (0..).zip(ascending).flat_map(|(rank, row)| row.iter().map(move |t| (rank, t)));
    for (our_rank, ours) in ranked() {
        for (their_rank, theirs) in ranked() {
            let order = decimal(ours).cmp(&decimal(theirs));
            assert_eq!(order, our_rank.cmp(&their_rank), "{ours} against {theirs}");
            assert_eq!(decimal(ours) == decimal(theirs), our_rank == their_rank);
        }
    }
}

#[test]
fn only_plain_notation_is_a_decimal() {
    let too_long = "1".repeat(513);
    for text in [
        "", "-", ".", "1.", ".5", "1.2.3", "--1", "+-1", "1e3", "1,000", "1_000", " 1", "1 ",
        "NaN", "inf", "0x10", "١", &too_long,
    ] {
        assert!(text.parse::<Decimal>().is_err(), "{text:?}");
    }
}

#[test]
fn a_decimal_displays_as_written() {
    assert_eq!(decimal("2500.00").to_string(), "2500.00");
}
