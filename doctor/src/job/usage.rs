//! How much of what they were given jobs used.

use cluster::inquiry::Run;
use model::text::{count, duration, size};
use serde::Serialize;

/// What the site did not measure is `None`. Of several tasks, memory and time are the largest's.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Efficiency {
    pub cpu_percent: Option<u64>,
    pub memory_percent: Option<u64>,
    pub gpu_percent: Option<u64>,
    pub time_percent: Option<u64>,
}

fn percent(used: f64, given: f64) -> Option<u64> {
    (given > 0.0).then(|| (100.0 * used / given).round() as u64)
}

/// With a line for each resource.
pub fn of(runs: &[&Run]) -> (Efficiency, Vec<String>) {
    let Some(longest) = runs.iter().max_by_key(|run| run.seconds) else {
        return Default::default();
    };
    let cpu = runs.iter().filter_map(|run| {
        Some((run.usage.cpu_seconds?, run.resource("cpu")? as f64 * run.seconds as f64))
    });
    let (used, given) = cpu.fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let memory =
        runs.iter().filter_map(|run| run.usage.peak_memory_bytes.zip(run.memory_bytes())).max();
    let gpu =
        runs.iter().filter_map(|run| Some(run.usage.gpu_percent? / run.resource("gres/gpu")?));
    let (gpu_sum, measured) = gpu.fold((0u64, 0), |sum, it| (sum.0.saturating_add(it), sum.1 + 1));
    let efficiency = Efficiency {
        cpu_percent: percent(used, given),
        memory_percent: memory.and_then(|(peak, limit)| percent(peak as f64, limit as f64)),
        gpu_percent: gpu_sum.checked_div(measured),
        time_percent: longest
            .time_limit_seconds
            .and_then(|limit| percent(longest.seconds as f64, limit as f64)),
    };
    let line = |name: &str, percent: Option<u64>, of: Option<String>| match percent.zip(of) {
        Some((percent, of)) => format!("- {name}: {percent}% {of}"),
        None => format!("- {name}: not measured"),
    };
    let of = |name, noun| {
        longest.resource(name).map(|number| format!("of {}", count(number as usize, noun)))
    };
    let memory = memory.map(|(peak, limit)| format!("of {}, at most {}", size(limit), size(peak)));
    let mut lines = vec![
        line("CPU", efficiency.cpu_percent, of("cpu", "CPU")),
        line("Memory", efficiency.memory_percent, memory),
    ];
    if let Some(gpus) = of("gres/gpu", "GPU") {
        let held = runs.iter().filter_map(|run| run.usage.gpu_memory_bytes).max();
        let held = held
            .map(|bytes| format!(", with at most {} of GPU memory", size(bytes)))
            .unwrap_or_default();
        lines.push(line(
            "GPU",
            efficiency.gpu_percent,
            Some(format!("{gpus} at its busiest{held}")),
        ));
    }
    let time =
        longest.time_limit_seconds.map(|limit| format!("of the limit of {}", duration(limit)));
    lines.extend(time.is_some().then(|| line("Time", efficiency.time_percent, time)));
    (efficiency, lines)
}

#[cfg(test)]
#[test]
fn use_is_set_against_the_whole_allocation() {
    use cluster::inquiry::Usage;
    use cluster::units;
    let usage = Usage {
        cpu_seconds: Some(100.0),
        peak_memory_bytes: Some(1 << 30),
        gpu_percent: Some(150),
        gpu_memory_bytes: None,
    };
    let run = Run {
        seconds: 100,
        usage,
        resources: units::resources("cpu=4,mem=10G,gres/gpu=2"),
        ..Run::default()
    };
    let expected = Efficiency {
        cpu_percent: Some(25),
        memory_percent: Some(10),
        gpu_percent: Some(75),
        time_percent: None,
    };
    assert_eq!(of(&[&run]).0, expected);
}
