//! Exact decimal arithmetic. Nothing here passes through a float.

use arrow::datatypes::i256;

/// The most digits that a decimal column holds.
pub(crate) const MAX_DIGITS: u8 = 38;

/// The number `digits` × 10^-`scale`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Decimal {
    pub(crate) digits: i128,
    pub(crate) scale: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Rounding {
    Floor,
    Ceiling,
    TowardZero,
    /// Halves go away from zero.
    Nearest,
}

impl Decimal {
    /// Reads `-12.50` or `1.0E-8`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let with = |fraction: &str| {
            let digits = format!("{whole}{fraction}").parse().ok()?;
            Some(Self { digits, scale: i32::try_from(fraction.len()).ok()? - i32::from(exponent) })
        };
        with(fraction).or_else(|| with(fraction.trim_end_matches('0')))
    }

    /// The shortest decimal that reads back as this finite float.
    pub(crate) fn from_float(value: f64) -> Option<Self> {
        Self::parse(&format!("{value:e}"))
    }

    /// The nearest float.
    pub(crate) fn to_float(self) -> f64 {
        if self.scale == 0 {
            return self.digits as f64;
        }
        format!("{}e{}", self.digits, -self.scale).parse().unwrap_or(f64::NAN)
    }

    /// The digits at another scale, or `None` if they overflow.
    pub(crate) fn at_scale(self, scale: i32, rounding: Rounding) -> Option<i128> {
        shift(i256::from_i128(self.digits), scale - self.scale, rounding)?.to_i128()
    }
}

/// Multiplies by 10^`places`.
pub(crate) fn shift(digits: i256, places: i32, rounding: Rounding) -> Option<i256> {
    let power = |places: u32| i256::from_i128(10).checked_pow(places);
    match places {
        _ if digits == i256::ZERO => Some(digits),
        0.. => digits.checked_mul(power(places.unsigned_abs())?),
        // No product of two 38-digit numbers reaches 10^76, so a larger divisor rounds alike.
        _ => divide(digits, power(places.unsigned_abs().min(76))?, rounding),
    }
}

pub(crate) fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> Option<i256> {
    let quotient = dividend.checked_div(divisor)?;
    let remainder = dividend.checked_rem(divisor)?.wrapping_abs();
    let negative = dividend.is_negative() != divisor.is_negative();
    let away_from_zero = remainder != i256::ZERO
        && match rounding {
            Rounding::Floor => negative,
            Rounding::Ceiling => !negative,
            Rounding::TowardZero => false,
            Rounding::Nearest => remainder >= divisor.wrapping_abs() - remainder,
        };
    quotient.checked_add(i256::from_i128(if away_from_zero { if negative { -1 } else { 1 } } else { 0 }))
}

/// Plain digits, never an exponent.
pub(crate) fn decimal_text(digits: i128, scale: u8) -> String {
    let scale = usize::from(scale);
    let padded = format!("{:0>width$}", digits.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = padded.split_at(padded.len() - scale);
    format!("{}{whole}{}{fraction}", if digits < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

/// The decimal digits of a number, without its sign: 1 for 0, and 3 for -100.
pub(crate) fn digit_count(number: i128) -> u8 {
    number.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1
}
