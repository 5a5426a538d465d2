//! What passes between checks, or from the service to them, and outlives a reload.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::kernel;
use crate::isolation::{Published, Warden};

#[derive(Default)]
pub struct Shared {
    pub log: Mutex<kernel::Log>,
    /// From NVML, for the kernel check to use where it cannot read the log.
    pub driver_xids: Mutex<Vec<(String, u32)>>,
    pub warden: OnceLock<Arc<Warden>>,
}

impl Shared {
    /// What the service's warden last knew. Waits for its first round.
    pub fn isolation(&self, deadline: Instant) -> Option<Arc<Published>> {
        loop {
            let published = self.warden.get().and_then(|warden| warden.published());
            if published.is_some() || Instant::now() >= deadline {
                return published;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
