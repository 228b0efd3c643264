//! Queries, forms and uploads.

use proptest::prelude::*;

use super::{FORM, MULTIPART, assert_groups, of_body, of_query, seeded};

#[test]
fn fields_match_in_any_order_but_that_of_one_name() {
    let groups: &[&[&str]] = &[
        &["a=1&b=2", "b=2&a=1", "%61=%31&&b=2&"],
        &["a=2&b=1"],
        &["a=1%26b=2", "a=1%26b%3D2"],
        &["a=1&a=2&b=3", "b=3&a=1&a=2", "a=1&b=3&%61=2"],
        &["a=2&a=1&b=3"],
        &["a=x+y", "a=x%20y"],
        &["a=x%2By", "a=x%2by"],
        &["a=é", "a=%C3%A9"],
        &["a=%FE"],
        &["a=%FF"],
        &["a=%EF%BF%BD"],
        &["a=100%", "a=100%25"],
        &["a"],
        &["a="],
        &["a%3D"],
        &["a=&a="],
        &["ab=c"],
        &["a=bc"],
    ];
    assert_groups(groups, |query| of_query(query).unwrap().content);
    assert_groups(groups, |body| of_body(FORM, body).0.content);
}

const UPLOAD: &str = "--B\r\n\
    Content-Disposition: form-data; name=\"note\"\r\n\r\nhello\r\n--B\r\n\
    Content-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\
    Content-Type: text/plain\r\n\r\nabc\r\n--B--\r\n";

#[test]
fn an_upload_matches_under_any_boundary() {
    let expected = of_body(MULTIPART, UPLOAD).0.content;
    for (content_type, boundary) in [
        ("multipart/form-data;boundary=----x7", "----x7"),
        (r#"Multipart/Form-Data; charset=utf-8; BOUNDARY="a=b; c""#, "a=b; c"),
        (r#"multipart/form-data; note="\"; boundary=no"; boundary=yes"#, "yes"),
    ] {
        let body = UPLOAD.replace("--B", &format!("--{boundary}"));
        assert_eq!(of_body(content_type, body).0.content, expected, "{content_type}");
    }
}

#[test]
fn an_upload_differs_by_any_part_s_name_file_name_type_or_bytes() {
    let changed = |from, to| UPLOAD.replace(from, to);
    assert_groups(
        &[
            &[
                UPLOAD,
                UPLOAD.trim_end(),
                &changed("Content-Type: ", "content-type:"),
                &changed("--B\r\n", "--B \t\r\n"),
            ],
            &[&changed("abc", "abd")],
            &[&changed("abc", "abc\r\n")],
            &[&changed("abc", "abc\r\n--Bx")],
            &[&changed("abc", "")],
            &[&changed("note", "memo")],
            &[&changed("a.txt", "b.txt")],
            &[&changed("text/plain", "text/html")],
            &[&changed("--B--", "--B\r\n\r\n\r\n--B--")],
            &[&format!("preamble\r\n{UPLOAD}")],
            &[&format!("{UPLOAD}epilogue")],
        ],
        |body| {
            let (part, _) = of_body(MULTIPART, body);
            assert_ne!(part.content, part.bytes, "{body} is well formed");
            part.content
        },
    );
}

#[test]
fn a_malformed_upload_is_only_its_bytes() {
    for (content_type, body) in [
        ("multipart/form-data", UPLOAD),
        ("multipart/form-data; boundary=", UPLOAD),
        ("multipart/form-data; boundary=other", UPLOAD),
        ("multipart/form-data; boundary=B; boundary=C", UPLOAD),
        (MULTIPART, &UPLOAD.replace("--B--", "")),
        (MULTIPART, &UPLOAD.replace("\r\n", "\n")),
        (MULTIPART, &UPLOAD.replace("Content-Type:", "no colon")),
    ] {
        let (part, _) = of_body(content_type, body);
        assert_eq!(part.content, part.bytes, "{content_type}: {body}");
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_parts_match_under_any_boundary(
        contents in prop::collection::vec("(\r|\n|\r\n--|-|a: b|\0){0,8}", 0..4),
        boundary in "[A-Z][-=A-Z0-9]{0,69}",
    ) {
        let digest = |boundary: &str| {
            let part = |content| format!("--{boundary}\r\nName: value\r\n\r\n{content}\r\n");
            let body = format!("{}--{boundary}--", contents.iter().map(part).collect::<String>());
            of_body(&format!("multipart/mixed; boundary=\"{boundary}\""), body).0.content
        };
        prop_assert_eq!(digest(&boundary), digest("other"));
    }
}
