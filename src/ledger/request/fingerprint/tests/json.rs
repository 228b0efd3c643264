use super::{JSON, Json, assert_groups, of_body};

#[track_caller]
fn assert_json_groups(groups: &[&[&str]]) {
    assert_groups(groups, |text| {
        let (part, json) = of_body(JSON, text);
        assert!(json == Json::Valid && part.content != part.bytes, "{text} was not read");
        part.content
    });
}

#[track_caller]
fn assert_bytes_only(body: impl AsRef<[u8]>, expected: Json) {
    let (part, json) = of_body(JSON, &body);
    let start: Vec<_> = body.as_ref().iter().take(40).copied().collect();
    assert_eq!((part.content, json), (part.bytes, expected), "{}", start.escape_ascii());
}

#[test]
fn member_order_and_white_space_do_not_count_but_structure_does() {
    assert_json_groups(&[
        &[
            r#"{"a":1,"b":{"x":1,"y":2}}"#,
            r#"{"b":{"y":2,"x":1},"a":1}"#,
            "\u{feff} {\r\n\t\"a\" : 1 , \"b\" : { \"x\" : 1, \"y\" : 2 } }\n",
        ],
        &[r#"{"a":1,"b":{"x":2,"y":1}}"#],
        &[r#"{"a":1,"b":{"x":1},"y":2}"#],
        &["[1,2]"],
        &["[2,1]"],
        &["[12]"],
        &["[[1],2]"],
        &["[[1,2]]"],
        &["1"],
        &[r#""1""#],
        &["{}", "{ }"],
        &["[]", "[ ]"],
        &[r#"{"a":null}"#],
        &[r#"{"an":null}"#],
        &[r#"{"a":{"a":null}}"#],
        &[r#"["a",null]"#],
        &[r#"["ab","c"]"#],
        &[r#"["a","bc"]"#],
        &["null"],
        &["false"],
        &["true"],
    ]);
}

#[test]
fn strings_match_after_unescaping() {
    assert_json_groups(&[
        &[r#""a/é""#, r#""\u0061\/\u00E9""#],
        &[r#""a/e\u0301""#],
        &[r#""\"\\\b\f\n\r\t""#, r#""\u0022\u005c\u0008\u000c\u000a\u000d\u0009""#],
        &[r#""😀""#, r#""\ud83d\ude00""#],
        &[r#""\ude00\ud83d""#],
        &[r#""\ud83d""#, r#""\uD83D""#],
        &[r#""\ud83e""#],
        &[r#""\ufffd""#],
        &[r#""\ud83dA""#, r#""\ud83d\u0041""#],
        &[r#""\ud83d😀""#, r#""\ud83d\ud83d\ude00""#],
        &[r#""\u0000""#],
        &[r#""""#],
    ]);
}

#[test]
fn numbers_match_by_exact_value() {
    assert_json_groups(&[
        &["100", "1e2", "100.0", "1E+2", "0.001e5", "1000e-1", "1e0000000000000000000000002"],
        &["10.5", "10.50", "105e-1"],
        &["-10.5"],
        &["1.05"],
        &["0.05", "5e-2"],
        &["0", "-0", "0.000", "-0e-7", "0e99999999999999999999999999"],
        &["9007199254740992"],
        &["9007199254740993"],
        &["0.1"],
        &["0.10000000000000000000000000000000000001"],
        &["1e400"],
        &["1e-400"],
        // On either side of the longest exponent that is added as an integer.
        &["1e999999999999999999", "0.1e1000000000000000000"],
        &["1e1000000000000000000", "10e999999999999999999"],
        &["1e-999999999999999999", "10e-1000000000000000000"],
        &["1e-1000000000000000000", "0.1e-999999999999999999"],
        &["1e100000000000000000000000", "1000e99999999999999999999997"],
        &["1e100000000000000000000001"],
        &["1e18446744073709551618"],
    ]);
}

#[test]
fn a_repeated_member_leaves_valid_json_as_bytes() {
    for text in [r#"{"a":1,"a":1}"#, r#"{"a":1,"b":2,"\u0061":3}"#, r#"[{"x":{"":1,"":2}},{}]"#] {
        assert_bytes_only(text, Json::Valid);
    }
    assert_bytes_only(r#"[{"a":1,"a":1},]"#, Json::Invalid);
}

#[test]
fn nesting_past_128_levels_leaves_valid_json_as_bytes() {
    for (open, close) in [("[", "]"), (r#"{"a":"#, "}")] {
        let nested = |depth, value| format!("{}{value}{}", open.repeat(depth), close.repeat(depth));
        assert_json_groups(&[&[&nested(128, "1"), &nested(128, "1.0")], &[&nested(128, "2")]]);
        assert_bytes_only(nested(129, "1"), Json::Valid);
        assert_bytes_only(nested(100_000, "1"), Json::Valid);
        assert_bytes_only(nested(200, "[1}"), Json::Invalid);
    }
}

#[test]
fn what_does_not_parse_is_invalid_and_only_its_bytes() {
    let structure = [" ", "\u{feff}", "[", "]", "[1,]", "[,1]", "[1 2]", "[}", "{} {}", "1,2"];
    let members = ["{1:2}", r#"{"a"}"#, r#"{"a":}"#, r#"{"a":1,}"#, r#"{"a" 1}"#, "{'a':1}"];
    let numbers = ["01", "-", "+1", "1.", ".5", "1e", "1e+-1", "- 1", "0x1", "NaN"];
    let strings = [r#""a"#, r#""\"#, r#""\x""#, r#""\u12""#, r#""\u+123""#, "\"\n\"", "\"\\n\t\""];
    let others = ["nul", "True", "nulll", "\u{c}1", " \u{feff}1", "1 // comment"];
    for text in [&structure[..], &members, &numbers, &strings, &others].concat() {
        assert_bytes_only(text, Json::Invalid);
    }
    assert_bytes_only(b"\"\xff\"", Json::Invalid);
}
