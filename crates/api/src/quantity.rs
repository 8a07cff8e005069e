//! Kubernetes' resource quantities, read exactly.

use std::str::FromStr;

/// Far longer than any real quantity. It bounds the work on a hostile one.
const LONGEST_TEXT: usize = 128;
const NANOS: i128 = 1_000_000_000;

/// Exact to 10⁻⁹, with finer values rounded away from zero. It saturates above about 10²⁹.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(i128);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a quantity such as 250m, 1.5 or 64Mi")]
pub struct NotAQuantity(String);

impl Amount {
    pub fn nanos(self) -> i128 {
        self.0
    }

    /// Rounded up, as bytes are.
    pub fn units(self) -> u64 {
        self.millis().div_ceil(1000)
    }

    /// Rounded up, and 0 for a negative amount.
    pub fn millis(self) -> u64 {
        u64::try_from(self.0.max(0).unsigned_abs().div_ceil(1_000_000)).unwrap_or(u64::MAX)
    }
}

enum Scale {
    Decimal(i32),
    Binary(u32),
}

fn scale(suffix: &str) -> Option<Scale> {
    let position = |suffixes: &[&str]| suffixes.iter().position(|&known| known == suffix);
    if let Some(index) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        return Some(Scale::Decimal(3 * index as i32 - 9));
    }
    if let Some(index) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        return Some(Scale::Binary(10 * (index as u32 + 1)));
    }
    suffix.strip_prefix(['e', 'E'])?.parse().ok().map(Scale::Decimal)
}

/// Multiplies decimal digits, least significant first, by a power of two.
fn double(digits: &mut Vec<u8>, times: u32) {
    let mut carry = 0u128;
    for digit in digits.iter_mut() {
        carry += u128::from(*digit) << times;
        (*digit, carry) = ((carry % 10) as u8, carry / 10);
    }
    while carry > 0 {
        digits.push((carry % 10) as u8);
        carry /= 10;
    }
}

/// The digits times a power of ten, rounded up.
fn magnitude(digits: &[u8], exponent: i64) -> i128 {
    let (fraction, whole) = digits.split_at((-exponent).clamp(0, digits.len() as i64) as usize);
    let whole = whole.iter().rev().fold(0i128, |sum, &digit| sum.saturating_mul(10).saturating_add(digit.into()));
    let rounding = i128::from(fraction.iter().any(|&digit| digit > 0));
    whole.saturating_mul(10i128.saturating_pow(exponent.clamp(0, 40) as u32)).saturating_add(rounding)
}

fn parse(text: &str) -> Option<Amount> {
    if text.is_empty() || text.len() > LONGEST_TEXT {
        return None;
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_ends = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_ends);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') {
        return None;
    }
    let mut digits: Vec<u8> = whole.bytes().chain(fraction.bytes()).rev().map(|digit| digit - b'0').collect();
    let to_nanos = 9 - fraction.len() as i64;
    let nanos = match scale(suffix)? {
        Scale::Decimal(exponent) => magnitude(&digits, to_nanos + i64::from(exponent)),
        Scale::Binary(exponent) => {
            double(&mut digits, exponent);
            magnitude(&digits, to_nanos).min(i128::from(i64::MAX) * NANOS)
        }
    };
    Some(Amount(if text.starts_with('-') { -nanos } else { nanos }))
}

impl FromStr for Amount {
    type Err = NotAQuantity;

    fn from_str(text: &str) -> Result<Self, NotAQuantity> {
        parse(text).ok_or_else(|| NotAQuantity(text.chars().take(LONGEST_TEXT).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_gives_the_same_amount() {
        for text in ["1536", "1.5Ki", "+1.536k", "1536000m", "15.36e2", "153600E-2", "1536."] {
            assert_eq!(text.parse::<Amount>().unwrap().nanos(), 1536 * NANOS, "{text}");
        }
    }

    #[test]
    fn fine_values_round_away_from_zero_and_huge_ones_saturate() {
        let nanos = |text: &str| text.parse::<Amount>().unwrap().nanos();
        assert_eq!(["1e-2147483648", "-0.1n", "0e2147483647"].map(nanos), [1, -1, 0]);
        assert_eq!(nanos("1e2147483647"), i128::MAX);
        assert_eq!("100.1m".parse::<Amount>().unwrap().millis(), 101);
    }

    #[test]
    fn anything_else_is_refused_by_name() {
        for text in ["", " 1", "1K", "1.2.3", "1e", "1Mib", "--1", "１"] {
            assert!(text.parse::<Amount>().unwrap_err().to_string().contains(text), "{text}");
        }
    }
}
