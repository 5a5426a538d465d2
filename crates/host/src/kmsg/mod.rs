//! The kernel's log: as `/dev/kmsg` gives it, and as `dmesg`, `journalctl` and syslog save it.

mod follower;

use std::borrow::Cow;
use std::time::Duration;

pub use follower::Follower;

const FACILITIES: [&str; 12] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv",
    "ftp",
];

/// A message of the kernel's own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub sequence: Option<u64>,
    pub since_boot: Option<Duration>,
    /// Only in a journal or a syslog file.
    pub host: Option<Cow<'a, str>>,
    pub text: Cow<'a, str>,
}

impl<'a> Record<'a> {
    /// `None` for what a program wrote, and for the later lines of a message.
    pub fn parse(line: &'a str) -> Option<Self> {
        if line.is_empty() || line.starts_with([' ', '\t']) {
            return None;
        }
        if line.starts_with('{') {
            return Self::from_journal_json(line);
        }
        if let Some((priority, record)) = Self::from_device(line) {
            // The kernel lets no program write with its own facility, which is 0.
            return (priority < 8).then_some(record);
        }
        match syslog_parts(line) {
            Some((host, "kernel:", message)) => {
                Some(Self { host: Some(host.into()), ..Self::from_dmesg(message)? })
            }
            Some(_) => None,
            None => Self::from_dmesg(line),
        }
    }

    /// `4,355,29118444,-;text`
    fn from_device(line: &'a str) -> Option<(u32, Self)> {
        let (head, text) = line.split_once(';')?;
        let mut fields = head.split(',');
        let priority = fields.next()?.parse().ok()?;
        let sequence = Some(fields.next()?.parse().ok()?);
        let since_boot = Some(Duration::from_micros(fields.next()?.parse().ok()?));
        Some((priority, Self { sequence, since_boot, host: None, text: text.into() }))
    }

    /// Any of `<4>`, `kern  :warn  : `, a time and a caller, and then the text.
    fn from_dmesg(mut line: &'a str) -> Option<Self> {
        if let Some((priority, rest)) = line.strip_prefix('<').and_then(|it| it.split_once('>')) {
            line = priority.parse::<u32>().is_ok_and(|it| it < 8).then_some(rest)?;
        }
        if let [facility, level, rest] = line.splitn(3, ':').collect::<Vec<_>>()[..]
            && FACILITIES.contains(&facility.trim_end())
            && level.len() <= 6
        {
            line = facility.starts_with("kern").then_some(rest.trim_start())?;
        }
        let mut since_boot = None;
        if let Some((time, rest)) = line.strip_prefix('[').and_then(|it| it.split_once(']'))
            && time.ends_with(|c: char| c.is_ascii_digit() || c == '>')
        {
            since_boot =
                time.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
            let caller = rest.strip_prefix('[').and_then(|it| it.split_once(']'));
            line = caller.map_or(rest, |(_, rest)| rest);
            line = line.strip_prefix(' ').unwrap_or(line);
        } else if let Some((_, rest)) = line.split_once(' ').filter(|(time, _)| is_iso_time(time)) {
            line = rest;
        }
        Some(Self { since_boot, text: line.into(), ..Self::default() })
    }

    fn from_journal_json(line: &str) -> Option<Self> {
        let entry: serde_json::Value = serde_json::from_str(line).ok()?;
        let field = |name| entry[name].as_str();
        let is_kernels =
            field("_TRANSPORT")? == "kernel" && field("SYSLOG_FACILITY").is_none_or(|it| it == "0");
        let micros = field("_SOURCE_MONOTONIC_TIMESTAMP").and_then(|it| it.parse().ok());
        is_kernels.then_some(Self {
            sequence: None,
            since_boot: micros.map(Duration::from_micros),
            host: field("_HOSTNAME").map(|it| it.to_owned().into()),
            text: field("MESSAGE")?.to_owned().into(),
        })
    }
}

fn is_iso_time(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit()) && word.as_bytes().get(10) == Some(&b'T')
}

/// The host, the tag and the message of `Dec 25 10:00:00 gpu030 kernel: text`. The time may also
/// be ISO 8601, `Fri 2026-12-25 10:00:00 UTC`, or seconds.
fn syslog_parts(line: &str) -> Option<(&str, &str, &str)> {
    fn word(text: &str) -> Option<(&str, &str)> {
        text.trim_start().split_once(' ')
    }
    let is_clock = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_digit()) && word.as_bytes().get(2) == Some(&b':')
    };
    // `dmesg` has these two forms of time as well, but no host after them.
    let (first, rest) = match line.strip_prefix('[') {
        Some(line) => line.split_once("] ")?,
        None => word(line)?,
    };
    let may_be_dmesg = line.starts_with('[') || is_iso_time(first) && first.contains(',');
    let rest = if may_be_dmesg || is_iso_time(first) || first.parse::<f64>().is_ok() {
        rest
    } else {
        let (day, rest) = word(rest)?;
        let rest = word(rest).filter(|(clock, _)| is_clock(clock))?.1;
        if day.contains('-') { word(rest)?.1 } else { rest }
    };
    let (host, rest) = word(rest)?;
    let (tag, message) = rest.split_once(' ').unwrap_or((rest, ""));
    let is_program = tag.ends_with("]:") && !host.ends_with(':');
    (!may_be_dmesg || tag == "kernel:" || is_program).then_some((host, tag, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1; gone";

    #[test]
    fn every_saved_form_gives_the_same_message() {
        for prefix in [
            "4,355,29118444,-;",
            "4,355,29118444,c,caller=T1;",
            "",
            "[   29.118444] ",
            "[   29.118444][ T123] ",
            "[Fri Dec 25 10:00:00 2026] ",
            "[Dec25 10:00] ",
            "<4>[   29.118444] ",
            "kern  :warn  : [   29.118444] ",
            "2026-12-25T10:00:00,118444+00:00 ",
            "Dec  5 10:00:00 gpu030 kernel: ",
            "Dec 25 10:00:00.118444 gpu030 kernel: [   29.118444] ",
            "2026-12-25T10:00:00+0000 gpu030 kernel: ",
            "Fri 2026-12-25 10:00:00 UTC gpu030 kernel: ",
            "[   29.118444] gpu030 kernel: ",
            "1798192800.118444 gpu030 kernel: ",
        ] {
            let line = format!("{prefix}{TEXT}");
            let record = Record::parse(&line).unwrap_or_default();
            assert_eq!(record.text, TEXT, "{prefix}");
            assert_eq!(record.host.is_some(), prefix.contains("gpu030"), "{prefix}");
        }
        let json = serde_json::json!({"_TRANSPORT": "kernel", "MESSAGE": TEXT}).to_string();
        assert_eq!(Record::parse(&json).unwrap().text, TEXT);
    }

    #[test]
    fn what_a_program_wrote_is_no_record() {
        for prefix in [
            "12,355,29118444,-;",
            " SUBSYSTEM=",
            "<12>[   29.118444] ",
            "user  :warn  : [   29.118444] ",
            "Dec 25 10:00:00 gpu030 alice: ",
            "Dec 25 10:00:00 gpu030 kernel[412]: ",
            "Dec 25 10:00:00 gpu030 sh[9]: gpu030 kernel: ",
            "[   29.118444] gpu030 sh[9]: ",
        ] {
            assert_eq!(Record::parse(&format!("{prefix}{TEXT}")), None, "{prefix}");
        }
        let json = serde_json::json!({"_TRANSPORT": "syslog", "MESSAGE": TEXT}).to_string();
        assert_eq!(Record::parse(&json), None);
    }
}
