//! Numbers as files spell them.

use std::borrow::Cow;

use crate::ingest::DecimalMark;

const POWERS: [f64; 16] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
const ZEROS: u64 = 0x3030_3030_3030_3030;

/// Eight ASCII digits as a number, with no branch on their values.
#[inline(always)]
fn eight_digits(word: u64) -> Option<u64> {
    let digits = word.wrapping_sub(ZEROS);
    if (word.wrapping_add(0x4646_4646_4646_4646) | digits) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let pairs = digits.wrapping_mul(10).wrapping_add(digits >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100).wrapping_add(pairs >> 16) & 0x0000_ffff_0000_ffff;
    Some(fours.wrapping_mul(10_000).wrapping_add(fours >> 32) & 0xffff_ffff)
}

/// The first `count` bytes of `word`, from 1 to 16, as digits.
#[inline(always)]
fn digits(word: u128, count: usize) -> Option<u64> {
    const ALL_ZEROS: u128 = (ZEROS as u128) << 64 | ZEROS as u128;
    let aligned = ((word ^ ALL_ZEROS) << (128 - 8 * count)) ^ ALL_ZEROS;
    Some(eight_digits(aligned as u64)? * 100_000_000 + eight_digits((aligned >> 64) as u64)?)
}

/// The digits of the cell that begins `rest`, less any minus sign, if it has 1 to 15 more bytes.
#[inline(always)]
fn unsigned(rest: &[u8], length: usize) -> Option<(bool, u128, usize)> {
    let word = u128::from_le_bytes(*rest.first_chunk()?);
    let negative = word as u8 == b'-';
    let count = length.wrapping_sub(usize::from(negative));
    (count.wrapping_sub(1) < 15).then_some((negative, if negative { word >> 8 } else { word }, count))
}

/// The commonest spelling of a whole number, in the first `length` bytes of `rest`. `None` only
/// means that [`whole`] must decide.
#[inline(always)]
pub fn quick_whole(rest: &[u8], length: usize) -> Option<i64> {
    // Most counts are short, and half the arithmetic serves them.
    let short = u64::from_le_bytes(*rest.first_chunk()?);
    if length.wrapping_sub(1) < 8
        && let Some(value) = eight_digits(((short ^ ZEROS) << (64 - 8 * length)) ^ ZEROS)
    {
        return ((short as u8 != b'0') | (length == 1)).then_some(value as i64);
    }
    let (negative, word, count) = unsigned(rest, length)?;
    let value = digits(word, count).filter(|_| (word as u8 != b'0') | (count == 1))? as i64;
    Some(if negative { -value } else { value })
}

/// As [`quick_whole`], for [`real`]. Up to 15 digits and their power of ten are exact doubles, so
/// their quotient is rounded correctly.
#[inline(always)]
pub fn quick_real(rest: &[u8], length: usize, mark: u8) -> Option<f64> {
    const ONES: u128 = u128::MAX / 255;
    let Some((negative, word, count)) = unsigned(rest, length) else { return long_real(&rest[..length], mark) };
    let marks = word ^ (ONES * u128::from(mark));
    let point = (((marks.wrapping_sub(ONES) & !marks & ONES << 7).trailing_zeros() / 8) as usize).min(count);
    let before = (1_u128 << (8 * point)) - 1;
    let all = count - usize::from(point < count);
    if (point == 0) | ((word as u8 == b'0') & (point > 1)) {
        return None;
    }
    let value = digits(word & before | (word >> 8) & !before, all)? as i64 as f64 / POWERS[(all - point) & 15];
    Some(if negative { -value } else { value })
}

/// Such as seconds since 1970 with their microseconds. A greater number may be an identifier.
fn long_real(cell: &[u8], mark: u8) -> Option<f64> {
    let is_plain = mark == b'.' && matches!(cell, [b'1'..=b'9', .., b'0'..=b'9'] | [b'0', b'.', .., b'0'..=b'9']);
    is_plain.then(|| fast_float2::parse(cell).ok()).flatten().filter(|real: &f64| *real < 9e15)
}

/// Whether a cell stands for no value, or for one that is not finite.
pub fn is_missing(cell: &[u8]) -> bool {
    const WORDS: [&str; 12] = ["", "?", "na", "n/a", "nan", "null", "inf", "infinity", "∞", "#n/a", "#div/0!", "\\n"];
    let word = cell.strip_prefix(b"-").or_else(|| cell.strip_prefix(b"+")).unwrap_or(cell);
    cell != b"+" && WORDS.iter().any(|missing| word.eq_ignore_ascii_case(missing.as_bytes()))
}

/// The cell with a decimal point and no thousands marks. `None` if those marks are out of place,
/// or if a leading zero shows a code and not a quantity.
fn respell(cell: &[u8], mark: DecimalMark) -> Option<Cow<'_, [u8]>> {
    if !cell.last().is_some_and(|last| last.is_ascii_digit() || *last == b'.') {
        return None;
    }
    if mark == DecimalMark::Point
        && cell.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E'))
    {
        let digits = cell.strip_prefix(b"-").unwrap_or(cell);
        return (!matches!(digits, [b'0', b'0'..=b'9', ..])).then_some(Cow::Borrowed(cell));
    }
    let (point, thousands) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let text = std::str::from_utf8(cell).ok()?;
    let (sign, text) = text.strip_prefix(['-', '−']).map_or(("", text), |text| ("-", text));
    let (whole, fraction) = text.split_once(point).map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups: Vec<&str> = whole.split([thousands, '\'', ' ', '\u{a0}', '\u{202f}']).collect();
    let in_threes = (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    let whole = groups.concat();
    let valid = (groups.len() == 1 || in_threes) && !matches!(whole.as_bytes(), [b'0', b'0'..=b'9', ..]);
    valid.then(|| {
        fraction
            .map_or_else(|| format!("{sign}{whole}"), |fraction| format!("{sign}{whole}.{fraction}"))
            .into_bytes()
            .into()
    })
}

pub fn whole(cell: &[u8], mark: DecimalMark) -> Option<i64> {
    std::str::from_utf8(&respell(cell, mark)?).ok()?.parse().ok()
}

/// With `exact`, a whole number that a double would round is refused: it may be an identifier.
pub fn real(cell: &[u8], mark: DecimalMark, exact: bool) -> Option<f64> {
    let text = respell(cell, mark)?;
    let value: f64 = fast_float2::parse(&text).ok()?;
    let is_rounded = || {
        std::str::from_utf8(&text)
            .ok()
            .and_then(|text| text.parse::<i128>().ok())
            .is_some_and(|whole| value as i128 != whole)
    };
    (!(exact && value.abs() >= 9e15 && is_rounded())).then_some(value)
}

/// A port, also as `0x0303` or `80.0`.
pub fn port(cell: &[u8], mark: DecimalMark) -> Option<i64> {
    let text = std::str::from_utf8(cell).ok()?;
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex) => i64::from_str_radix(hex, 16).ok(),
        None => text
            .parse()
            .ok()
            .or_else(|| real(cell, mark, true).filter(|port| port.fract() == 0.0).map(|port| port as i64)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn marks_are_read_by_their_place() {
        assert_eq!(real(b"1.234,5", DecimalMark::Comma, true), Some(1234.5));
        assert_eq!(whole(b"-1,234,567", DecimalMark::Point), Some(-1_234_567));
        assert_eq!(real(b"1,5", DecimalMark::Point, true), None);
        assert_eq!(real(b"9007199254740993", DecimalMark::Point, true), None);
        assert_eq!(whole(b"007", DecimalMark::Point), None);
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 4000, ..crate::seeded() })]
        #[test]
        fn the_quick_paths_agree_with_the_standard_library(cell in "-?[0-9]{0,17}(\\.[0-9]{0,12})?|[-0-9.,e/:]{0,6}", after in "[-0-9.,]{16}") {
            let rest = format!("{cell}{after}");
            if let Some(value) = quick_whole(rest.as_bytes(), cell.len()) {
                prop_assert_eq!((Ok(value), Some(value)), (cell.parse(), whole(cell.as_bytes(), DecimalMark::Point)));
            }
            if let Some(value) = quick_real(rest.as_bytes(), cell.len(), b'.') {
                prop_assert_eq!((Ok(value), Some(value)), (cell.parse(), real(cell.as_bytes(), DecimalMark::Point, true)));
            }
        }
    }
}
