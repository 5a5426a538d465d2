//! ROCm SMI as a second source of AMD GPUs' error counts.

use std::sync::{LazyLock, Mutex, PoisonError};

use rocm_smi_lib::{RocmSmi, rsmi_dev_pci_id_get};

use crate::amdgpu::{Errors, Gpu};

static LIBRARY: LazyLock<Mutex<Option<RocmSmi>>> = LazyLock::new(|| RocmSmi::init().ok().into());

/// Adds the blocks that sysfs did not give. The library's silence is never a fault: the crate
/// reports a failed start as a node with no GPUs.
pub fn supplement(mut gpu: Gpu) -> Gpu {
    let mut library = LIBRARY.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(library) = library.as_mut() else { return gpu };
    let is_this = |index: &u32| address(*index).is_some_and(|it| it == gpu.address);
    let Some(index) = (0..library.get_device_count()).find(is_this) else { return gpu };
    for block in library.get_device_ecc_data(index).blocks.into_iter().filter_map(|it| it.block) {
        let name = match format!("{:?}", block.entry).to_lowercase().as_str() {
            "pciebif" => "pcie_bif".into(),
            "xgmiwafl" => "xgmi_wafl".into(),
            name => name.to_owned(),
        };
        let counts = block.counters;
        let (correctable, uncorrectable) = (counts.correctable_err, counts.uncorrectable_err);
        gpu.errors.entry(name).or_insert(Errors { correctable, uncorrectable });
    }
    gpu
}

fn address(index: u32) -> Option<String> {
    let mut id = 0;
    // SAFETY: the library is initialised, and only writes one integer through the pointer.
    let status = unsafe { rsmi_dev_pci_id_get(index, &raw mut id) };
    let (domain, bus, device, function) = (id >> 32, id >> 8 & 0xff, id >> 3 & 0x1f, id & 7);
    (status == 0).then(|| format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
}

#[cfg(test)]
#[test]
fn a_gpu_that_the_library_does_not_know_is_left_as_it_is() {
    let gpu = Gpu { address: "ffff:ff:1f.7".into(), ..Gpu::default() };
    assert_eq!(supplement(gpu.clone()), gpu);
}
