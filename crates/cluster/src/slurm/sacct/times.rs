//! Dates and durations, as sacct prints them and as spreadsheets spell them again.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::units;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
/// Spreadsheets count days from here.
const SERIAL_EPOCH: DateTime = jiff::civil::datetime(1899, 12, 30, 0, 0, 0, 0);

/// How to read 01/02/2024.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// A time on the cluster's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelled {
    Absent,
    Unreadable,
    Plain(DateTime),
    /// The year comes last, so the day and the month may be in either order.
    Either {
        day_first: Option<DateTime>,
        month_first: Option<DateTime>,
    },
}

impl Spelled {
    /// The order, if this date can be read in only one.
    pub fn order(self) -> Option<DateOrder> {
        match self {
            Self::Either { month_first: None, .. } => Some(DateOrder::DayFirst),
            Self::Either { day_first: None, .. } => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }

    pub fn read(self, order: Option<DateOrder>) -> Option<DateTime> {
        match (self, order) {
            (Self::Plain(time), _) => Some(time),
            (Self::Either { day_first, .. }, Some(DateOrder::DayFirst)) => day_first,
            (Self::Either { month_first, .. }, Some(DateOrder::MonthFirst)) => month_first,
            (Self::Either { day_first, month_first }, None) if day_first == month_first => {
                day_first
            }
            _ => None,
        }
    }
}

/// Slurm writes 0, or one of the two largest 32-bit numbers, for a time that has not come.
pub fn from_epoch(seconds: i64, zone: &TimeZone) -> Spelled {
    let time = Timestamp::from_second(seconds).ok().filter(|_| (1..0xffff_fffe).contains(&seconds));
    time.map_or(Spelled::Absent, |time| Spelled::Plain(zone.to_datetime(time)))
}

pub fn date(cell: &str, zone: &TimeZone) -> Spelled {
    if cell.as_bytes().get(10) == Some(&b'T')
        && let Ok(time) = cell.parse()
    {
        return Spelled::Plain(time);
    }
    if ["", "unknown", "none", "n/a", "na"].iter().any(|it| it.eq_ignore_ascii_case(cell)) {
        return Spelled::Absent;
    }
    match cell.parse().or_else(|_| cell.replace(',', ".").parse::<f64>()) {
        Ok(days) if (30_000.0..80_000.0).contains(&days) => {
            let since = SignedDuration::from_secs((days * 86_400.0).round() as i64);
            Spelled::Plain(SERIAL_EPOCH.saturating_add(since))
        }
        Ok(seconds) if seconds == 0.0 || (1e9..5e9).contains(&seconds) => {
            from_epoch(seconds as i64, zone)
        }
        _ => spelled_out(&cell.to_ascii_lowercase()).unwrap_or(Spelled::Unreadable),
    }
}

fn spelled_out(cell: &str) -> Option<Spelled> {
    let is_digit = |c: char| c.is_ascii_digit();
    let clock_at = cell.find(':').map(|colon| cell[..colon].trim_end_matches(is_digit).len());
    let (calendar, clock) = cell.split_at(clock_at.unwrap_or(cell.len()));
    let mut parts = clock.split(|c| !is_digit(c) && c != ':').next()?.split(':');
    let mut next = || parts.next().filter(|it| !it.is_empty()).unwrap_or("0").parse::<i8>().ok();
    let (mut hour, minute, second) = (next()?, next()?, next()?);
    if clock.ends_with("am") || clock.ends_with("pm") {
        hour = hour % 12 + if clock.ends_with("pm") { 12 } else { 0 };
    }
    let at = |year: i16, month: i16, day: i16| {
        let year = if year < 100 { year + 2000 } else { year };
        DateTime::new(year, month.try_into().ok()?, day.try_into().ok()?, hour, minute, second, 0)
            .ok()
    };
    let numbers = calendar.split(|c| !is_digit(c)).filter(|it| !it.is_empty());
    let numbers: Vec<i16> = numbers.map(|it| it.parse().ok()).collect::<Option<_>>()?;
    let named = (1..).zip(MONTHS).find(|(_, name)| calendar.contains(name)).map(|it| it.0);
    match (named, &numbers[..]) {
        (Some(month), &[year @ 1000..=9999, day] | &[day, year]) => at(year, month, day),
        (None, &[year @ 1000..=9999, month, day]) => at(year, month, day),
        (None, &[day, month, year]) if calendar.contains('.') => at(year, month, day),
        (None, &[first, then, year]) => {
            let (day_first, month_first) = (at(year, then, first), at(year, first, then));
            return day_first.or(month_first).map(|_| Spelled::Either { day_first, month_first });
        }
        _ => None,
    }
    .map(Spelled::Plain)
}

/// Elapsed, which a spreadsheet may have taken for a time of day.
pub fn duration(cell: &str) -> Option<Duration> {
    let Some((clock, half)) = cell.split_once(' ') else {
        // A bare fraction may be of a day.
        return units::duration(cell).filter(|_| cell.contains(':') || !cell.contains('.'));
    };
    let hours = ["am", "pm"].iter().position(|it| it.eq_ignore_ascii_case(half))? as u64 * 12;
    Some(Duration::from_secs(units::whole_seconds(clock)? % (12 * 3600) + hours * 3600))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_time() {
        let expected = jiff::civil::datetime(2023, 12, 21, 18, 0, 0, 0);
        for cell in [
            "2023-12-21T18:00:00",
            "2023-12-21T18:00:00Z",
            "2023-12-21 18:00:00.000",
            "2023/12/21 18:00",
            "21.12.2023 18:00",
            "21/12/2023 18:00:00",
            "12/21/23 6:00 PM",
            "21-Dec-23 18:00",
            "Thursday, December 21, 2023 6:00:00 pm",
            "45281.75",
            "45281,75",
            "1703181600",
        ] {
            let spelled = date(cell, &TimeZone::UTC);
            assert_eq!(spelled.read(spelled.order()), Some(expected), "{cell}");
        }
    }

    #[test]
    fn a_date_with_two_readings_gets_neither() {
        let spelled = date("01/02/2024 10:00", &TimeZone::UTC);
        assert_eq!((spelled.order(), spelled.read(None)), (None, None));
        assert_eq!(spelled.read(Some(DateOrder::DayFirst)).unwrap().month(), 2);
        assert_eq!(date("Ystday 10:00", &TimeZone::UTC), Spelled::Unreadable);
        assert_eq!(date("Unknown", &TimeZone::UTC), Spelled::Absent);
    }

    #[test]
    fn durations_survive_a_spreadsheet() {
        for cell in ["00:01:05", "0:01:05", "01:05", "65", "12:01:05 AM", "00:01:05.000"] {
            assert_eq!(duration(cell), Some(Duration::from_secs(65)), "{cell}");
        }
        assert_eq!(duration("0.5"), None);
    }
}
