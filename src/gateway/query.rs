//! The parameters of a query, as bytes.

use percent_encoding::percent_decode_str;

/// Every value of one parameter. Mending a value's UTF-8 could make two keys one, so none is text.
pub fn values<'a>(query: &'a str, name: &'a str) -> impl Iterator<Item = Vec<u8>> + 'a {
    query.split('&').filter_map(move |pair| {
        let (this_name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (decode(this_name) == name.as_bytes()).then(|| decode(value))
    })
}

fn decode(text: &str) -> Vec<u8> {
    percent_decode_str(&text.replace('+', " ")).collect()
}
