//! One spelling for each exact value of a JSON number, whatever its size.

use std::io::Write;

/// An exponent with this many digits still fits an `i64` after the decimal point is moved.
const MAX_SMALL_EXPONENT_DIGITS: usize = 18;

/// A number as it was written. The slices are ASCII digits.
#[derive(Default)]
pub(super) struct Number<'a> {
    pub negative: bool,
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent_negative: bool,
    pub exponent: &'a [u8],
}

impl Number<'_> {
    /// Appends `0`, or the sign, the digits without zeros at either end, and the power of ten
    /// unless that is 0: `-10.50` becomes `-105e-1`.
    pub fn write(&self, out: &mut Vec<u8>) {
        let fraction = without_trailing_zeros(self.fraction);
        let (whole, shift) = if fraction.is_empty() {
            let whole = without_trailing_zeros(self.whole);
            (whole, (self.whole.len() - whole.len()) as i64)
        } else {
            (without_leading_zeros(self.whole), -(fraction.len() as i64))
        };
        if whole.is_empty() && fraction.is_empty() {
            return out.push(b'0');
        }
        if self.negative {
            out.push(b'-');
        }
        out.extend_from_slice(whole);
        out.extend_from_slice(if whole.is_empty() {
            without_leading_zeros(fraction)
        } else {
            fraction
        });
        self.write_exponent(shift, out);
    }

    fn write_exponent(&self, shift: i64, out: &mut Vec<u8>) {
        let digits = without_leading_zeros(self.exponent);
        let sign = if self.exponent_negative { -1 } else { 1 };
        if digits.len() > MAX_SMALL_EXPONENT_DIGITS {
            // The exponent is larger than any shift, so adding the shift cannot change its sign.
            out.extend_from_slice(if self.exponent_negative { b"e-" } else { b"e" });
            return out.extend_from_slice(without_leading_zeros(&add(digits, sign * shift)));
        }
        let magnitude = digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
        let exponent = sign * magnitude + shift;
        if exponent != 0 {
            write!(out, "e{exponent}").expect("a Vec accepts every write");
        }
    }
}

/// The digits of `digits + amount`, where `amount` is the smaller in magnitude.
fn add(digits: &[u8], amount: i64) -> Vec<u8> {
    let mut sum = [b"0", digits].concat();
    let mut carry = amount;
    for digit in sum.iter_mut().rev() {
        let column = i64::from(*digit - b'0') + carry;
        *digit = b'0' + column.rem_euclid(10) as u8;
        carry = column.div_euclid(10);
    }
    sum
}

fn without_leading_zeros(digits: &[u8]) -> &[u8] {
    &digits[digits.iter().take_while(|&&digit| digit == b'0').count()..]
}

fn without_trailing_zeros(digits: &[u8]) -> &[u8] {
    &digits[..digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)]
}
