//! Times and runs, in words.

use cluster::inquiry::{Run, State};
use jiff::Timestamp;
use model::text::{duration, list};
use nix::sys::signal::Signal;

const MAX_NAMED: usize = 4;

pub fn time(time: Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn seconds_since(time: Timestamp) -> u64 {
    Timestamp::now().duration_since(time).as_secs().try_into().unwrap_or(0)
}

/// "a, b, c, d and 7 more".
pub fn some<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let named = list(items.by_ref().take(MAX_NAMED), ", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

pub fn state(state: State) -> &'static str {
    match state {
        State::Failed => "failed",
        State::OutOfMemory => "ran out of memory",
        State::TimedOut => "ran out of time",
        State::NodeFailed => "lost a node",
        State::Preempted => "preempted",
        State::Cancelled => "cancelled",
        State::Requeued => "requeued",
        State::Running => "running",
        State::Suspended => "suspended",
        State::Pending => "pending",
        State::Completed => "completed",
        State::Unknown => "in an unknown state",
    }
}

/// "failed with exit code 1 after 3 s on gpu030".
pub fn fate(run: &Run) -> String {
    let verb = match run.state {
        State::Unknown if run.is_completing => return format!("is ending on {}", some(&run.nodes)),
        State::Preempted | State::Cancelled | State::Requeued => "was ",
        state if state.has_ended() => "",
        _ => "is ",
    };
    let exit = match (run.state, run.signal, run.exit_code) {
        (State::Failed, Some(number), _) => match Signal::try_from(number) {
            Ok(name) => format!(" with signal {number} ({name})"),
            Err(_) => format!(" with signal {number}"),
        },
        (State::Failed, _, Some(code)) if run.exit_may_be_higher => {
            format!(
                " with exit code {code} or {} (accounting does not tell them apart)",
                code + 128
            )
        }
        (State::Failed, _, Some(code)) if code != 0 => format!(" with exit code {code}"),
        _ => String::new(),
    };
    let (nodes, lasted) = (some(&run.nodes), duration(run.seconds));
    let place = match (run.nodes.is_empty(), run.state.has_ended()) {
        (true, true) => " before it started".into(),
        (true, false) => String::new(),
        (false, true) => format!(" after {lasted} on {nodes}"),
        (false, false) => format!(" on {nodes}, for {lasted} so far"),
    };
    format!("{verb}{}{exit}{place}", state(run.state))
}
