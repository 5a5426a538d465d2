//! Small helpers for text that people read.

use std::fmt::Display;

/// Makes outside text safe to show on one line: no control or direction characters, single
/// spaces, and at most `limit` characters.
pub fn one_line(text: &str, limit: usize) -> String {
    let hidden =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let words = text.split(|c: char| c.is_whitespace() || hidden(c));
    let mut line = list(words.filter(|word| !word.is_empty()), " ");
    if line.chars().nth(limit).is_some() {
        line = line.chars().take(limit.saturating_sub(3)).chain("...".chars()).collect();
    }
    line
}

/// Without a mail's quote marks.
pub fn unquoted(mut line: &str) -> &str {
    while let Some(rest) = line.strip_prefix('>') {
        line = rest.strip_prefix(' ').unwrap_or(rest);
    }
    line
}

/// "1 job", "2 jobs".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "512 MiB", "7.5 GiB".
pub fn size(bytes: u64) -> String {
    if bytes < 1 << 30 {
        return format!("{} MiB", bytes >> 20);
    }
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)).replace(".0 ", " ")
}

/// "40 s", "3 min", "2 h 5 min", "3 d 4 h".
pub fn duration(seconds: u64) -> String {
    let pair = |large: u64, name: &str, small: u64, small_name: &str| match seconds % large / small
    {
        0 => format!("{} {name}", seconds / large),
        rest => format!("{} {name} {rest} {small_name}", seconds / large),
    };
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3600 => pair(60, "min", 1, "s"),
        3600..86400 => pair(3600, "h", 60, "min"),
        _ => pair(86400, "d", 3600, "h"),
    }
}

/// One word of a shell's command, quoted only if it must be.
pub fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-./:,=+@%".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// HH:MM:SS, with as many hours as it takes, as schedulers read a time limit.
pub fn clock(seconds: u64) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

pub fn list<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_do_not_survive() {
        assert_eq!(one_line(" a\x1b[2J\r\n\tb\u{9b}c\u{202e}d\u{a0} ", 80), "a [2J b c d");
    }

    #[test]
    fn a_duration_has_its_two_largest_units() {
        let said = [0, 60, 95, 7530, 90_000].map(duration);
        assert_eq!(said, ["0 s", "1 min", "1 min 35 s", "2 h 5 min", "1 d 1 h"]);
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(one_line("éééééé", 6), "éééééé");
        assert_eq!(one_line("ééééééé", 6), "ééé...");
    }
}
