use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::Index;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::{Digest, JSON, Json, of_body, seeded};

#[derive(Clone, Debug)]
enum Value {
    Literal(&'static str),
    /// Digits, times a power of ten.
    Number(i64, i128),
    String(String),
    Array(Vec<Value>),
    Object(BTreeMap<String, Value>),
}

fn values() -> impl Strategy<Value = Value> {
    let text = || prop::collection::vec(any::<char>(), 0..4).prop_map(String::from_iter);
    let exponent = prop_oneof![-5..5i128, any::<i64>().prop_map(i128::from)];
    let scalar = prop_oneof![
        prop::sample::select(&["null", "true", "false"][..]).prop_map(Value::Literal),
        (any::<i64>(), exponent).prop_map(|(digits, exponent)| Value::Number(digits, exponent)),
        text().prop_map(Value::String),
    ];
    scalar.prop_recursive(4, 24, 4, move |value| {
        prop_oneof![
            prop::collection::vec(value.clone(), 0..4).prop_map(Value::Array),
            prop::collection::btree_map(text(), value, 0..4).prop_map(Value::Object),
        ]
    })
}

impl Value {
    /// One of the many ways to write this value.
    fn spell(&self, rng: &mut StdRng) -> String {
        let text = match self {
            Self::Literal(literal) => (*literal).to_owned(),
            Self::Number(digits, exponent) => spell_number(*digits, *exponent, rng),
            Self::String(string) => spell_string(string, rng),
            Self::Array(items) => {
                let items: Vec<_> = items.iter().map(|item| item.spell(rng)).collect();
                format!("[{}]", items.join(","))
            }
            Self::Object(members) => {
                let mut members: Vec<_> = (members.iter())
                    .map(|(name, value)| {
                        format!("{}:{}", spell_string(name, rng), value.spell(rng))
                    })
                    .collect();
                members.shuffle(rng);
                format!("{{{}}}", members.join(","))
            }
        };
        let space = ["", " ", "\r\n\t"].choose(rng).unwrap();
        format!("{space}{text}{space}")
    }

    /// Makes one small change, somewhere inside.
    fn change(&mut self, rng: &mut StdRng) {
        match self {
            Self::Literal(literal) => *self = Self::String((*literal).to_owned()),
            Self::Number(digits, exponent) if *digits != 0 && rng.random() => *exponent += 1,
            Self::Number(digits, _) => *digits ^= 1,
            Self::String(string) => string.push('\0'),
            Self::Array(items) => match rng.random_range(0..=items.len()) {
                index if index < items.len() => items[index].change(rng),
                _ => items.push(Self::Literal("null")),
            },
            Self::Object(members) => {
                let index = rng.random_range(0..=members.len());
                match members.values_mut().nth(index) {
                    Some(value) => value.change(rng),
                    None => members.extend([("added".to_owned(), Self::Literal("null"))]),
                }
            }
        }
    }

    fn digest(&self, rng: &mut StdRng) -> Digest {
        of_body(JSON, self.spell(rng)).0.content
    }
}

fn spell_number(digits: i64, exponent: i128, rng: &mut StdRng) -> String {
    let sign = if digits < 0 { "-" } else { "" };
    let (zeros, places) = (rng.random_range(0..4u32), rng.random_range(1..25u32));
    let padded = u128::from(digits.unsigned_abs()) * 10u128.pow(zeros);
    let (whole, fraction) = (padded / 10u128.pow(places), padded % 10u128.pow(places));
    let exponent = exponent - i128::from(zeros);
    if rng.random() {
        return format!("{sign}{padded}e{exponent}");
    }
    let (width, exponent) = (places as usize, exponent + i128::from(places));
    format!("{sign}{whole}.{fraction:0width$}E{exponent:+}")
}

fn spell_string(string: &str, rng: &mut StdRng) -> String {
    let spell = |character: char| {
        if character >= ' ' && !"\"\\".contains(character) && rng.random() {
            return character.to_string();
        }
        character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
    };
    format!("\"{}\"", string.chars().map(spell).collect::<String>())
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn every_spelling_of_a_value_has_one_digest(value in values(), seed: u64) {
        let rng = &mut StdRng::seed_from_u64(seed);
        prop_assert_eq!(value.digest(rng), value.digest(rng));
    }

    #[test]
    fn any_change_to_a_value_changes_its_digest(mut value in values(), seed: u64) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let before = value.digest(rng);
        value.change(rng);
        prop_assert_ne!(value.digest(rng), before);
    }

    /// When it ignores values, serde_json too accepts lone surrogates and numbers of any size.
    #[test]
    fn validity_agrees_with_serde_json(
        value in values(),
        seed: u64,
        place: Index,
        removed in 0..2usize,
        inserted in r#"[\[\]{}",:\\u0-1eE.+\- \x0c]{0,2}"#,
    ) {
        let mut text: Vec<_> = value.spell(&mut StdRng::seed_from_u64(seed)).chars().collect();
        let place = place.index(text.len());
        text.splice(place..place + removed, inserted.chars());
        let text = String::from_iter(text);
        let expected = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        prop_assert_eq!(of_body(JSON, &text).1 == Json::Valid, expected, "{}", text);
    }
}
