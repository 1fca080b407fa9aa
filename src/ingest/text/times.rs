//! Dates and times as files spell them.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone, Timelike};
use chrono_tz::Tz;

use crate::ingest::DateOrder;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A time as it was written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Written {
    local: NaiveDateTime,
    /// Seconds east of UTC.
    offset: Option<i64>,
    /// It has neither a leading year nor AM or PM.
    bare: bool,
    is_date: bool,
}

/// What turns a written time into an instant.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    pub zone: Option<Tz>,
    pub cic: bool,
    /// A date without a time is the last instant of that day.
    pub ends_day: bool,
}

impl Clock {
    /// Microseconds since 1970.
    pub fn resolve(&self, Written { mut local, offset, bare, is_date }: Written) -> i64 {
        if is_date && self.ends_day {
            local += TimeDelta::days(1) - TimeDelta::microseconds(1);
        }
        let micros = |time: NaiveDateTime| time.and_utc().timestamp_micros();
        if let Some(offset) = offset {
            return micros(local) - offset * 1_000_000;
        }
        // The CIC's published days were recorded in New Brunswick from 8 to 5, on a 12-hour clock.
        let is_published = || {
            matches!((local.year(), local.month(), local.day()), (2017, 7, 3..=7) | (2018, 2, 14..) | (2018, 3, 1..=2))
        };
        if self.cic && bare && is_published() {
            let afternoon = TimeDelta::hours(if (1..8).contains(&local.hour()) { 12 } else { 0 });
            return Self { zone: self.zone.or(Some(chrono_tz::America::Moncton)), ..*self }
                .instant(micros(local + afternoon));
        }
        self.instant(micros(local))
    }

    /// A local time as an instant. An hour that happens twice is the first.
    pub fn instant(&self, local: i64) -> i64 {
        let Some((zone, time)) =
            self.zone.and_then(|zone| Some((zone, DateTime::from_timestamp_micros(local)?.naive_utc())))
        else {
            return local;
        };
        let offset =
            zone.offset_from_local_datetime(&time).earliest().unwrap_or_else(|| zone.offset_from_utc_datetime(&time));
        local - i64::from(offset.fix().local_minus_utc()) * 1_000_000
    }
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, fits: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().position(|byte| !fits(byte)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    fn skip(&mut self, any: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| any.contains(first))?;
        self.0 = rest;
        Some(*first)
    }

    /// A number and its count of digits.
    fn number(&mut self) -> Option<(u32, usize)> {
        let digits = self.take(u8::is_ascii_digit);
        (1..=9)
            .contains(&digits.len())
            .then(|| (digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')), digits.len()))
    }

    /// A number, or a month's name as its number with no digits.
    fn part(&mut self) -> Option<(u32, usize)> {
        match self.take(u8::is_ascii_alphabetic) {
            [] => self.number(),
            word => {
                let begins = |month: &&str| {
                    month.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
                };
                MONTHS.iter().position(begins).filter(|_| word.len() >= 3).map(|month| (month as u32 + 1, 0))
            }
        }
    }

    fn date(&mut self, order: DateOrder) -> Option<(NaiveDate, bool)> {
        let first = self.part()?;
        let between = self.take(|byte| b"-/. ".contains(byte));
        let second = self.part()?;
        let again = self.take(|byte| b"-/., ".contains(byte));
        let third = self.number()?;
        let year =
            |(year, digits): (u32, usize)| if digits == 2 { year + if year < 70 { 2000 } else { 1900 } } else { year };
        let (year, month, day) = match (first.1, second.1, third.1) {
            (4, 0..=2, 1 | 2) if between == again && between != b" " => (first.0, second.0, third.0),
            (0, 1 | 2, 4) => (third.0, first.0, second.0),
            (1 | 2, 0, 2 | 4) => (year(third), second.0, first.0),
            (1 | 2, 1 | 2, 4) if between == b"." && again == b"." => (third.0, second.0, first.0),
            (1 | 2, 1 | 2, digits @ (2 | 4))
                if between == again && (between == b"/" || (between == b"-" && digits == 4)) =>
            {
                match order {
                    DateOrder::DayFirst => (year(third), second.0, first.0),
                    DateOrder::MonthFirst => (year(third), first.0, second.0),
                }
            }
            _ => return None,
        };
        Some((NaiveDate::from_ymd_opt(year as i32, month, day)?, first.1 == 4))
    }

    fn offset(&mut self) -> Option<i64> {
        let sign = if self.skip(b"+-")? == b'-' { -1 } else { 1 };
        let (hours, minutes) = match self.number()? {
            (both, 4) => (both / 100, both % 100),
            (hours, _) => (hours, if self.skip(b":").is_some() { self.number()?.0 } else { 0 }),
        };
        (hours < 24 && minutes < 60).then(|| sign * i64::from(hours * 3600 + minutes * 60))
    }
}

/// Reads a date, and the time, AM or PM and offset that may follow. `order` matters only where the
/// spelling leaves it open.
pub fn parse(cell: &[u8], order: DateOrder) -> Option<Written> {
    let mut cursor = Cursor(cell);
    let (date, year_first) = cursor.date(order)?;
    let (mut hour, mut minute, mut second, mut micros) = (0, 0, 0, 0);
    let is_date = cursor.take(|byte| b"T ,".contains(byte)).is_empty();
    if !is_date {
        hour = cursor.number()?.0;
        minute = cursor.skip(b":").and_then(|_| cursor.number())?.0;
        if cursor.skip(b":").is_some() {
            second = cursor.number()?.0;
            if cursor.skip(b".,").is_some() {
                let (fraction, digits) = cursor.number()?;
                micros = fraction * 10_u32.pow(9 - digits as u32) / 1000;
            }
        }
    }
    let (mut offset, mut meridiem) = (None, false);
    while !cursor.0.is_empty() {
        cursor.take(|byte| *byte == b' ' || !byte.is_ascii());
        match cursor.take(u8::is_ascii_alphabetic).to_ascii_lowercase().as_slice() {
            half @ (b"am" | b"pm") if hour <= 12 && !meridiem => {
                (hour, meridiem) = (hour % 12 + if half == b"pm" { 12 } else { 0 }, true)
            }
            b"z" | b"utc" | b"gmt" => offset = offset.or(Some(0)),
            b"" => offset = Some(cursor.offset()?),
            _ => return None,
        }
    }
    Some(Written {
        local: date.and_hms_micro_opt(hour, minute, second, micros)?,
        offset,
        bare: !year_first && !meridiem,
        is_date,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utc(cell: &str, clock: Clock) -> Option<String> {
        let micros = clock.resolve(parse(cell.as_bytes(), DateOrder::DayFirst)?);
        Some(DateTime::from_timestamp_micros(micros)?.format("%F %T%.f").to_string())
    }

    #[test]
    fn spellings_of_one_instant_agree() {
        let spellings = [
            "2024-03-05T14:07:09Z",
            "2024/03/05 14:07:09.000",
            "2024-03-05 15:07:09+01:00",
            "2024-03-05 08:37:09 -0530",
            "5/3/24 2:07:09 PM",
            "05.03.2024, 14:07:09",
            "5-Mar-2024 14:07:09 UTC",
            "March 5, 2024 2:07:09 pm",
        ];
        for cell in spellings {
            assert_eq!(utc(cell, Clock::default()).as_deref(), Some("2024-03-05 14:07:09"), "{cell}");
        }
    }

    #[test]
    fn addresses_and_versions_are_no_dates() {
        for cell in ["10.1.2.3", "1.2.34", "2024-13-01", "1-2-3", "12/11/2024 25:00", "2024-01-02 x"] {
            assert_eq!(utc(cell, Clock::default()), None, "{cell}");
        }
    }

    #[test]
    fn the_cic_clock_applies_to_its_published_days_only() {
        let cic = Clock { cic: true, ..Clock::default() };
        assert_eq!(utc("7/7/2017 3:30", cic).unwrap(), "2017-07-07 18:30:00");
        assert_eq!(utc("7/7/2017 9:30", cic).unwrap(), "2017-07-07 12:30:00");
        assert_eq!(utc("7/7/2024 3:30", cic).unwrap(), "2024-07-07 03:30:00");
    }
}
