//! Times, sizes, resources and task lists, as the schedulers write them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

/// Slurm's largest index is 4,000,000.
const MAX_TASKS: usize = 4_000_001;

/// From `[D-][[HH:]MM:]SS[.mmm]`.
pub fn duration(text: &str) -> Option<Duration> {
    let number = |part: &str| part.parse::<u32>().ok().map(u64::from);
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let (clock, fraction) = clock.split_once('.').unwrap_or((clock, "0"));
    let mut parts = clock.rsplit(':');
    let mut seconds = number(days)? * 86_400;
    for (unit, part) in [1, 60, 3600].into_iter().zip(&mut parts) {
        seconds += number(part)? * unit;
    }
    let (digits, scale) = (number(fraction)?, 10_u64.checked_pow(fraction.len() as u32)?);
    let fraction = Duration::from_nanos(digits * 1_000_000_000 / scale);
    parts.next().is_none().then(|| Duration::from_secs(seconds) + fraction)
}

pub fn whole_seconds(text: &str) -> Option<u64> {
    duration(text).map(|it| it.as_secs())
}

/// From seconds since 1970. Slurm has 0 for none.
pub fn timestamp(seconds: &str) -> Option<Timestamp> {
    Timestamp::from_second(seconds.parse().ok().filter(|seconds| *seconds > 0)?).ok()
}

/// From `1.5G` or `300kb`. A bare number counts in `unit`.
pub fn bytes(text: &str, unit: u64) -> Option<u64> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match suffix.chars().next().map(|letter| letter.to_ascii_lowercase()) {
        None => unit,
        Some(letter) => 1 << (10 * "bkmgtp".find(letter)?),
    };
    let bytes = number.parse::<f64>().ok()? * unit as f64;
    (0.0..u64::MAX as f64).contains(&bytes).then_some(bytes as u64)
}

/// From `cpu=2,mem=4G,gres/gpu=1`, with memory in MiB.
pub fn resources(text: &str) -> BTreeMap<String, u64> {
    let count = |item: &str| {
        let (name, value) = item.split_once('=')?;
        let count = if name == "mem" { bytes(value, 1 << 20)? >> 20 } else { bytes(value, 1)? };
        Some((name.to_owned(), count))
    };
    text.split(',').filter_map(count).collect()
}

/// The indexes and the throttle in `1-9:2,12%4`.
pub fn tasks(text: &str) -> Option<(Vec<u32>, Option<u32>)> {
    let (list, throttle) = text.split_once('%').unwrap_or((text, ""));
    let mut tasks = Vec::new();
    for item in list.split(',') {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let step = step.parse().ok().filter(|step| *step > 0)?;
        let range = first.parse::<u32>().ok()?..=last.parse().ok()?;
        tasks.extend(range.step_by(step).take(MAX_TASKS + 1 - tasks.len()));
        if tasks.len() > MAX_TASKS {
            return None;
        }
    }
    Some((tasks, throttle.parse().ok().filter(|throttle| *throttle > 0)))
}

/// Rising indexes as `1-5`, `7` and, if `with_steps`, `9-21:3`.
pub fn task_ranges(tasks: &[u32], with_steps: bool) -> Vec<String> {
    let (mut ranges, mut rest) = (Vec::new(), tasks);
    while let [first, others @ ..] = rest {
        let step = others.first().map_or(1, |next| next - first);
        let length = 1 + rest.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
        let length = if step == 1 || with_steps && length > 2 { length } else { 1 };
        ranges.push(match (length, step) {
            (1, _) => first.to_string(),
            (_, 1) => format!("{first}-{}", rest[length - 1]),
            _ => format!("{first}-{}:{step}", rest[length - 1]),
        });
        rest = &rest[length..];
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_are_read_in_each_spelling() {
        let seconds = |text| duration(text).map(|it| it.as_secs_f64());
        assert_eq!(
            ["7", "5:00", "01:02.500", "100:00:05", "2-01:00:00"].map(seconds),
            [7.0, 300.0, 62.5, 360_005.0, 176_400.0].map(Some)
        );
        assert_eq!(["UNLIMITED", "", "inf", "1:x", "-1", "1:2:3:4"].map(seconds), [None; 6]);
        assert_eq!(["<various>", "99999999999tb", "-1G"].map(|it| bytes(it, 1)), [None; 3]);
        assert_eq!(
            ["1.5G", "2048kb", "7", "9b"].map(|it| bytes(it, 10)),
            [3 << 29, 2 << 20, 70, 9].map(Some)
        );
        assert_eq!(resources("mem=4G,gres/gpu=1")["mem"], 4096);
    }

    #[test]
    fn every_set_of_tasks_survives_being_written_and_read() {
        for bits in 1..1u32 << 12 {
            let set: Vec<u32> = (0..12).filter(|index| bits >> index & 1 == 1).collect();
            for with_steps in [true, false] {
                let written = task_ranges(&set, with_steps).join(",");
                assert_eq!(tasks(&format!("{written}%4")), Some((set.clone(), Some(4))));
                assert!(with_steps || !written.contains(':'));
            }
        }
        assert_eq!(task_ranges(&[1, 3, 5, 6, 7, 20], true), ["1-5:2", "6-7", "20"]);
    }

    #[test]
    fn a_cut_or_absurd_list_is_refused() {
        assert_eq!(["1,3,...", "1-9:0", "0-4000000000"].map(tasks), [None, None, None]);
    }
}
