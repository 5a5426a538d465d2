//! NVIDIA GPUs, through NVML in a child of its own.

use std::time::{Duration, Instant};

use host::nvml::{self, Failure, Sample};
use host::pci::Vendor;
use host::worker::{Error, lock};
use model::Action;
use model::text::one_line;

use super::gpus::{self, Expected};
use super::trend::Trends;
use super::{Examine, Fault, Figures, Gpu, Habits, Judgement, Visit};
use crate::config::{AbsolutePath, Size, check};
use crate::ids::*;
use crate::world::FABRIC_MANAGER;
use crate::world::nvml::{Question, Task};

findings! {
    NVIDIA_MISSING = "nvidia/gpu-missing",
    NVIDIA_NO_DRIVER = "nvidia/driver-not-running",
    NVIDIA_MEMORY_HELD = "nvidia/memory-held",
    THROTTLED = "nvidia/throttled",
    PCIE_DEGRADED = "nvidia/pcie-degraded",
    FABRIC_NOT_READY = "nvidia/fabric-not-ready",
    MIG_LAYOUT = "nvidia/mig-layout",
}

check!(Settings {
    count: Option<usize> = None,
    pcie_width: Option<u32> = None,
    nvlinks: Option<u32> = None,
    mig: Option<Vec<String>> = None,
    max_idle_memory: Size = Size(1 << 30),
    library: Option<AbsolutePath> = None,
});

const WINDOW: Duration = Duration::from_mins(10);
/// In a window. The first two are DCGM's rates, of 8 a minute and 100 a second.
const MAX_PCIE_REPLAYS: u64 = 80;
const MAX_NVLINK_CRC_ERRORS: u64 = 60_000;
const MAX_CORRECTED_ERRORS: u64 = 10_000;
/// Of the 64 that a GPU can retire.
const MAX_RETIRED_PAGES: u64 = 60;
const SLOWDOWNS: [(u64, &str); 3] =
    [(0x20, "heat, by its driver"), (0x40, "heat, by its hardware"), (0x80, "the power brake")];
/// A call that has hung this often may never return, even if the driver has recovered.
const TIMEOUTS_BEFORE_RETIRING: u32 = 3;
const MAX_WAITING_XIDS: usize = 1000;

pub struct Nvidia {
    config: Settings,
    trends: Trends,
    /// A GPU that is lost no longer says who it is.
    known: Vec<nvml::Gpu>,
    timeouts: u32,
}

impl Examine for Nvidia {
    fn habits(&self) -> Habits {
        Habits { deadline_seconds: 30, reads_description: true, ..Habits::USUAL }
    }

    fn examine(&mut self, visit: &Visit) -> Judgement {
        let world = visit.world;
        let expected = Expected::of(Vendor::Nvidia, self.config.count, world);
        // A container or a sandbox may have the driver and no PCI bus.
        let is_there = !expected.on_bus.is_empty() || world.root.path("dev/nvidiactl").exists();
        if self.config.count == Some(0)
            || !is_there && !expected.is_needed() && self.config.library.is_none()
        {
            return Judgement::not_applicable("no NVIDIA GPU");
        }
        if !world.root.is_live() {
            let driven = expected.on_bus.iter().filter(|it| it.driver.is_some()).count();
            let summary = format!("{driven} bound to the driver; the rest needs a live node");
            return Judgement::new(summary).with(expected.shortfall(
                NVIDIA_MISSING,
                driven,
                driven,
            ));
        }
        let question =
            Question { library: self.config.library.clone().map(|it| it.0), task: Task::Sample };
        let ask = || world.nvml.ask::<Result<Sample, Failure>>(&question, visit.deadline);
        let mut answer = ask();
        // Jobs get the new library, so that is the one to judge.
        if matches!(answer, Ok(Ok(Sample { library_replaced: true, .. }))) {
            world.nvml.retire();
            answer = ask();
        }
        self.timeouts = if answer == Err(Error::TimedOut) { self.timeouts + 1 } else { 0 };
        let judgement = match &answer {
            Ok(Ok(sample)) => {
                let mut waiting = lock(&visit.shared.driver_xids);
                let room = MAX_WAITING_XIDS.saturating_sub(waiting.len());
                waiting.extend(sample.xids.iter().take(room).cloned());
                drop(waiting);
                let is_managed = || {
                    world
                        .census(visit.deadline)
                        .map_or(true, |it| !it.is_whole || it.find(FABRIC_MANAGER, None).is_some())
                };
                let lacks_manager = world.root.nvswitches() > 0 && !is_managed();
                self.judge(sample, &expected, lacks_manager, || world.is_idle() == Some(true))
            }
            Ok(Err(failure)) => without_nvml(failure, &expected),
            Err(Error::TimedOut) => Judgement::unknown("the driver gives no answer")
                .with([Fault::drain(NVIDIA_HUNG, "", "NVML gives no answer").if_lasting()]),
            Err(why) => Judgement::unknown(why),
        };
        let needs_hands =
            judgement.faults.iter().any(|it| it.action == Action::Drain || it.id == NVIDIA_WEAR);
        let lets_go = match answer {
            Err(_) => self.timeouts >= TIMEOUTS_BEFORE_RETIRING,
            Ok(_) => needs_hands || visit.waker.is_none() || world.scene().release_gpus,
        };
        if lets_go {
            world.nvml.retire();
        }
        judgement
    }
}

fn without_nvml(failure: &Failure, expected: &Expected) -> Judgement {
    let (id, seen) = match failure {
        // The agent may only be looking in the wrong place, so this says nothing of the GPUs.
        Failure::NoLibrary => {
            let seen = "libnvidia-ml.so.1 cannot be loaded; set library under [checks.nvidia]";
            return Judgement::unknown(seen).with([Fault::warn(NVIDIA_NO_LIBRARY, "", seen)]);
        }
        Failure::NoDriver => (NVIDIA_NO_DRIVER, "the driver is not loaded"),
        Failure::VersionMismatch => {
            (NVIDIA_MISMATCH, "the library and the loaded driver differ in version")
        }
        Failure::Lost => (FELL_OFF_BUS, "NVML cannot start, since a GPU is lost"),
        Failure::ResetRequired => (NEEDS_RESET, "NVML cannot start, since a GPU needs a reset"),
        Failure::Other(why) => {
            return Judgement::unknown(format!("NVML cannot start: {}", one_line(why, 200)));
        }
    };
    let action = if *failure == Failure::NoDriver { expected.action() } else { Action::Drain };
    Judgement::unknown(seen).with([Fault::new(id, action, "", seen)])
}

impl Nvidia {
    pub fn new(config: &Settings) -> Self {
        Self {
            config: config.clone(),
            trends: Trends::over(WINDOW),
            known: Vec::new(),
            timeouts: 0,
        }
    }

    fn judge(
        &mut self,
        sample: &Sample,
        expected: &Expected,
        lacks_manager: bool,
        is_idle: impl FnOnce() -> bool,
    ) -> Judgement {
        let recall = |gpu: &nvml::Gpu| match self
            .known
            .iter()
            .find(|it| it.index == gpu.index && gpu.uuid.is_none())
        {
            Some(nvml::Gpu { uuid, model, slot, minor, .. }) => nvml::Gpu {
                uuid: uuid.clone(),
                model: model.clone(),
                slot: slot.clone(),
                minor: *minor,
                ..gpu.clone()
            },
            None => gpu.clone(),
        };
        let cards: Vec<_> = sample.gpus.iter().map(recall).collect();
        let gpus: Vec<Gpu> = cards.iter().map(figures).collect();
        let mut judgement = Judgement::new(format!(
            "{}, driver {}",
            gpus::summary(&gpus),
            one_line(&sample.driver, 40)
        ));
        let now = Instant::now();
        for (card, gpu) in cards.iter().zip(&gpus) {
            let fault = |(id, action, seen): Flaw| {
                Fault::new(id, action, &gpu.slot, format!("GPU {} ({}) {seen}", gpu.slot, gpu.uuid))
            };
            judgement.faults.extend(admitted(card).into_iter().map(fault).map(Fault::at_once));
            judgement.faults.extend(self.measured(card, &gpu.slot, now).into_iter().map(fault));
            if card.failure.is_some() {
                judgement.could_not_read(&gpu.slot);
            }
        }
        // One that is lost or needs a reset has a finding of its own.
        let present =
            || cards.iter().filter(|card| !matches!(card.failure, Some(Failure::Other(_))));
        let usable = present().map(|card| card.mig.as_ref().map_or(1, Vec::len)).sum();
        let is_blind = cards.iter().any(|card| card.failure.is_some());
        judgement.faults.extend(expected.shortfall(NVIDIA_MISSING, present().count(), usable));
        judgement.faults.extend(self.mig_layout(&cards).filter(|_| !is_blind));
        if lacks_manager {
            // From Hopper on, each GPU says for itself whether its fabric is ready.
            let action = if cards.iter().any(|card| card.fabric_ready.is_some()) {
                Action::Warn
            } else {
                Action::Drain
            };
            judgement.faults.push(Fault::new(
                FABRIC_NOT_READY,
                action,
                "",
                "the node has NVSwitches, and no Fabric Manager runs",
            ));
        }
        judgement.faults.extend(gpus::held_memory(
            &NVIDIA_MEMORY_HELD,
            &gpus,
            self.config.max_idle_memory.0,
            is_idle,
        ));
        self.known = cards;
        judgement.showing(Figures::Gpus(gpus))
    }

    /// What follows from the GPU's figures, and may be a passing state.
    fn measured(&mut self, card: &nvml::Gpu, slot: &str, now: Instant) -> Vec<Flaw> {
        use Action::{Drain, Warn};
        let mut flaws = Vec::new();
        let mut rise =
            |counter: &str, value| self.trends.rise(format!("{slot} {counter}"), value, now);
        for (id, what, risen, limit) in [
            (PCIE_DEGRADED, "PCIe replays", rise("pcie", card.pcie_replays), MAX_PCIE_REPLAYS),
            (
                NVLINK_ERROR,
                "NVLink CRC errors",
                rise("crc", card.nvlink_crc_errors),
                MAX_NVLINK_CRC_ERRORS,
            ),
            (NVLINK_ERROR, "NVLink recoveries", rise("recovery", card.nvlink_recoveries), 0),
            (
                NVIDIA_WEAR,
                "corrected memory errors",
                rise("ecc", card.ecc_corrected),
                MAX_CORRECTED_ERRORS,
            ),
        ] {
            flaws.extend(
                (risen > limit).then(|| (id, Warn, format!("had {risen} {what} in 10 minutes"))),
            );
        }
        for (_, why) in
            SLOWDOWNS.iter().filter(|(bit, _)| card.slowdown_reasons.unwrap_or(0) & bit != 0)
        {
            flaws.push((THROTTLED, Warn, format!("is slowed for {why}")));
        }
        if let Some((width, wanted)) =
            card.pcie_width.zip(self.config.pcie_width).filter(|(width, wanted)| width < wanted)
        {
            flaws.push((
                PCIE_DEGRADED,
                Warn,
                format!("has a PCIe link of x{width}, not x{wanted}"),
            ));
        }
        // MIG turns the links off.
        let links = card.nvlinks_up.unwrap_or(0);
        if let Some(wanted) = self
            .config
            .nvlinks
            .filter(|it| links < *it && card.mig.is_none() && card.failure.is_none())
        {
            flaws.push((NVLINK_ERROR, Drain, format!("has {links} of {wanted} NVLinks up")));
        }
        if card.fabric_ready == Some(false) {
            flaws.push((FABRIC_NOT_READY, Drain, "has not registered with the fabric".into()));
        }
        if card.mig_change_pending {
            flaws.push((MIG_LAYOUT, Warn, "waits for a reset to change its MIG mode".into()));
        }
        flaws
    }

    fn mig_layout(&self, cards: &[nvml::Gpu]) -> Option<Fault> {
        let (mut wanted, actual) = (self.config.mig.clone()?, mig_profiles(cards));
        wanted.sort();
        let seen =
            format!("the MIG instances are [{}], not [{}]", actual.join(", "), wanted.join(", "));
        (actual != wanted).then(|| Fault::drain(MIG_LAYOUT, "", seen))
    }
}

/// Of all the cards together, sorted.
pub fn mig_profiles(cards: &[nvml::Gpu]) -> Vec<String> {
    let mut profiles: Vec<_> = cards.iter().filter_map(|card| card.mig.clone()).flatten().collect();
    profiles.sort();
    profiles
}

type Flaw = (model::RuleId, Action, String);

/// What the GPU or its driver says of itself.
fn admitted(card: &nvml::Gpu) -> Vec<Flaw> {
    use Action::{Drain, Warn};
    let is = |flag: Option<bool>| flag == Some(true);
    let (uncorrected, retired) =
        (card.ecc_uncorrected.unwrap_or(0), card.retired_pages.unwrap_or(0));
    let recovery = match card.recovery_action {
        None | Some(0) => None,
        Some(1 | 4) => Some((Drain, "a reset")),
        Some(2) => Some((Drain, "a reboot of the node")),
        Some(3) => Some((Drain, "its peer-to-peer traffic drained")),
        Some(_) => Some((Warn, "attention")),
    };
    [
        (card.failure == Some(Failure::Lost)).then(|| (FELL_OFF_BUS, Drain, "is lost".into())),
        (card.failure == Some(Failure::ResetRequired))
            .then(|| (NEEDS_RESET, Drain, "needs a reset".into())),
        recovery
            .map(|(action, what)| (NEEDS_RESET, action, format!("needs {what}, says its driver"))),
        is(card.remap_failed)
            .then(|| (NVIDIA_MEMORY_FAILED, Drain, "failed to remap a row".into())),
        is(card.sram_threshold_exceeded)
            .then(|| (NVIDIA_MEMORY_FAILED, Drain, "is past its limit of SRAM errors".into())),
        (retired >= MAX_RETIRED_PAGES)
            .then(|| (NVIDIA_MEMORY_FAILED, Drain, format!("has retired {retired} pages"))),
        (is(card.remap_pending) || is(card.retirement_pending))
            .then(|| (NVIDIA_WEAR, Warn, "will set bad memory aside at its next reset".into())),
        // A contained error is counted too. One that is not has an Xid and a recovery action.
        (uncorrected > 0).then(|| {
            (
                NVIDIA_ECC,
                Warn,
                format!("has had {uncorrected} uncorrected memory errors since its last reset"),
            )
        }),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn figures(card: &nvml::Gpu) -> Gpu {
    let slot = card.slot.clone().unwrap_or_else(|| format!("index-{}", card.index));
    Gpu {
        vendor: Vendor::Nvidia,
        uuid: one_line(card.uuid.as_ref().unwrap_or(&slot), 80),
        model: one_line(card.model.as_deref().unwrap_or("NVIDIA GPU"), 80),
        slot,
        index: card.minor.unwrap_or(card.index),
        healthy: card.failure.is_none(),
        busy_percent: card.busy_percent,
        memory_used_bytes: card.memory_used,
        memory_total_bytes: card.memory_total,
        celsius: card.celsius.map(f64::from),
        watts: card.milliwatts.map(|it| f64::from(it) / 1000.0),
        errors: gpus::counters([
            ("memory_corrected", card.ecc_corrected),
            ("memory_uncorrected", card.ecc_uncorrected),
            ("remapped_rows", card.remapped_rows),
            ("retired_pages", card.retired_pages),
            ("pcie_replays", card.pcie_replays),
            ("nvlink_crc", card.nvlink_crc_errors),
            ("nvlink_recoveries", card.nvlink_recoveries),
        ]),
    }
}
