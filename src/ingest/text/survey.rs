//! Which readings a column's cells allow, and the choice among them.

use super::cells::Reading;
use super::numbers::{is_missing, real};
use super::times::Clock;
use crate::ingest::DateOrder::{DayFirst, MonthFirst};
use crate::ingest::DecimalMark::{Comma, Point};
use crate::ingest::targets::Want;
use crate::ingest::{DateOrder, DecimalMark, Options};

const READINGS: [Reading; 6] = [
    Reading::Whole(Point),
    Reading::Whole(Comma),
    Reading::Real(Point),
    Reading::Real(Comma),
    Reading::Time(DayFirst),
    Reading::Time(MonthFirst),
];
/// Sets of [`READINGS`], a bit each.
const WHOLE: u8 = 0b00_0011;
const NUMBERS: u8 = 0b00_1111;
const POINT: u8 = 0b00_0101;
const COMMA: u8 = 0b00_1010;
const TIMES: u8 = 0b11_0000;

/// A spreadsheet's count of days, and 20240131 with or without its time. Neither counts from 1970.
const DATE_LOOKALIKES: [std::ops::Range<f64>; 4] = [3e4..6e4, 1.99e7..2.1e7, 1.99e11..2.1e11, 1.99e13..2.1e13];

/// A cell and its line.
type Example = Option<(u64, String)>;

#[derive(Clone, Debug)]
pub struct Survey {
    want: Want,
    /// The readings that hold every value so far.
    possible: u8,
    values: u64,
    /// Values that are not what the column wants. Their rows will be rejected.
    strays: u64,
    /// Numbers in a column of times that may be dates in another form.
    lookalikes: u64,
    /// A number with a comma.
    comma: Example,
    /// A date that the two orders read differently.
    two_dates: Example,
    /// The value that left no reading but text.
    pub last_straw: Example,
}

/// A cell that reads two ways, in a file that does not say which.
#[derive(Debug)]
pub struct Doubt {
    pub column: usize,
    pub line: u64,
    cell: String,
    is_date: bool,
}

/// Whether a cell is a number or a time, as no header's is.
pub fn is_value(cell: &[u8]) -> bool {
    READINGS.iter().any(|reading| reading.bits(cell, Want::Number, &Clock::default()).is_some())
}

/// Why a row is rejected.
pub fn complaint(column: &str, want: Want, cell: &[u8]) -> String {
    let wanted = match want {
        Want::Port => "a port",
        Want::Time => "a time",
        _ => "a number",
    };
    format!("`{column}` is `{}`, which is not {wanted}", excerpt(cell))
}

fn excerpt(cell: &[u8]) -> String {
    String::from_utf8_lossy(&cell[..cell.len().min(60)]).escape_debug().to_string()
}

impl Survey {
    pub fn new(want: Want) -> Self {
        let possible = match want {
            Want::Anything | Want::Time => NUMBERS | TIMES,
            Want::Number => NUMBERS,
            Want::Port => WHOLE,
            Want::Text => 0,
        };
        Self { want, possible, values: 0, strays: 0, lookalikes: 0, comma: None, two_dates: None, last_straw: None }
    }

    /// Whether a further cell can change anything.
    pub fn is_open(&self) -> bool {
        self.possible != 0
    }

    pub fn add(&mut self, cell: &[u8], line: u64) {
        let cell = cell.trim_ascii();
        let example = || Some((line, excerpt(cell)));
        let fits = match cell {
            [b'0'] | [b'1'..=b'9', ..] if cell.len() < 16 && cell.iter().all(u8::is_ascii_digit) => NUMBERS,
            _ if !self.is_open() || is_missing(cell) => return,
            _ => {
                let bits: [Option<u64>; 6] = std::array::from_fn(|i| {
                    (self.possible >> i & 1 == 1)
                        .then(|| READINGS[i].bits(cell, self.want, &Clock::default()))
                        .flatten()
                });
                if self.comma.is_none() && cell.contains(&b',') && bits[..4].iter().any(Option::is_some) {
                    self.comma = example();
                }
                if self.two_dates.is_none() && bits[4].zip(bits[5]).is_some_and(|(a, b)| a != b) {
                    self.two_dates = example();
                }
                bits.iter().rev().fold(0, |fits, bits| fits << 1 | u8::from(bits.is_some()))
            }
        };
        self.values += 1;
        let is_lookalike = |number: f64| DATE_LOOKALIKES.iter().any(|range| range.contains(&number));
        if self.want == Want::Time
            && real(cell, Point, false).or_else(|| real(cell, Comma, false)).is_some_and(is_lookalike)
        {
            self.lookalikes += 1;
        }
        if self.possible & fits != 0 {
            self.possible &= fits;
        } else if self.want != Want::Anything {
            self.strays += 1;
        } else if self.is_open() {
            (self.possible, self.last_straw) = (0, example());
        }
    }

    /// Adds the survey of later rows.
    pub fn merge(&mut self, later: Self) {
        if self.possible & later.possible != 0 || self.want == Want::Anything {
            self.possible &= later.possible;
        }
        self.values += later.values;
        self.strays += later.strays;
        self.lookalikes += later.lookalikes;
        self.comma = self.comma.take().or(later.comma);
        self.two_dates = self.two_dates.take().or(later.two_dates);
        self.last_straw = self.last_straw.take().or(later.last_straw);
    }

    /// Whether most values are what the column wants.
    pub fn suits(&self) -> bool {
        self.strays * 2 <= self.values && (self.lookalikes == 0 || self.lookalikes + self.strays < self.values)
    }

    fn allows(&self, readings: u8) -> bool {
        self.values > self.strays && self.possible & readings != 0
    }

    fn number(&self, mark: DecimalMark) -> Reading {
        match self.possible & if mark == Point { POINT } else { COMMA } {
            0 if self.want == Want::Anything => Reading::Text,
            0 => self.number(if mark == Point { Comma } else { Point }),
            fitting if fitting & WHOLE != 0 => Reading::Whole(mark),
            _ => Reading::Real(mark),
        }
    }
}

/// Each column's reading. A file spells its numbers one way and its dates one way, so a column that
/// leaves the way open follows the others.
pub fn settle(
    surveys: &[Survey],
    options: &Options,
    usual_order: Option<DateOrder>,
    comma_separated: bool,
) -> Result<Vec<Reading>, Doubt> {
    let only = |these: u8, not_those: u8| {
        surveys.iter().filter(|survey| survey.allows(these) && !survey.allows(not_those)).count()
    };
    let (points, commas) = (only(POINT, COMMA), only(COMMA, POINT));
    let shown = (points + commas > 0).then_some(if commas > points { Comma } else { Point });
    let mark = options.decimal.or(shown).or(comma_separated.then_some(Point));
    let orders = [(DayFirst, 0b01_0000), (MonthFirst, 0b10_0000)];
    let shown = orders.into_iter().find(|(_, bit)| only(*bit, TIMES ^ bit) > 0).map(|(order, _)| order);
    let order = options.dates.or(shown).or(usual_order);

    let settle = |(column, survey): (usize, &Survey)| {
        let doubt = |(line, cell): &(u64, String), is_date| Doubt { column, line: *line, cell: cell.clone(), is_date };
        Ok(match survey.want {
            Want::Text => Reading::Text,
            Want::Port | Want::Number if !survey.allows(NUMBERS) => Reading::Whole(mark.unwrap_or(Point)),
            Want::Time if !survey.allows(NUMBERS | TIMES) => Reading::Time(order.unwrap_or(DayFirst)),
            _ if survey.values == 0 => Reading::Empty,
            _ if survey.allows(NUMBERS) => match (mark, &survey.comma) {
                (None, Some(example)) => return Err(doubt(example, false)),
                _ => survey.number(mark.unwrap_or(Point)),
            },
            _ => match (
                orders.into_iter().filter(|(_, bit)| survey.allows(*bit)).collect::<Vec<_>>().as_slice(),
                order,
                &survey.two_dates,
            ) {
                ([], ..) => Reading::Text,
                ([(only, _)], ..) => Reading::Time(*only),
                (_, None, Some(example)) => return Err(doubt(example, true)),
                _ => Reading::Time(order.unwrap_or(DayFirst)),
            },
        })
    };
    surveys.iter().enumerate().map(settle).collect()
}

impl Doubt {
    pub fn explain(&self, column: &str) -> String {
        let Self { cell, .. } = self;
        match self.is_date {
            true => format!(
                "`{cell}` in `{column}` may be day first or month first, and no date in the file settles it; set `dates` to day-first or month-first"
            ),
            false => format!(
                "the comma of `{cell}` in `{column}` may mark decimals or thousands, and no number in the file settles it; set `decimal` to comma or point"
            ),
        }
    }
}
