//! Runs the gate's code in an interpreter, with a model of the kernel's helpers, against the policy.

use std::cell::RefCell;
use std::collections::BTreeMap;

use host::accelerators::Node;
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;

use super::program::{self, Maps};
use super::{Fence, Policy};

const MAPS: Maps = Maps { guarded: 0, fences: 1, grants: 2, refusals: 3 };
const KEY_WORDS: [usize; 4] = [1, 1, 3, 3];
const NOW: u64 = 77;
const GID: u64 = 100;

#[derive(Default)]
struct Kernel {
    maps: [BTreeMap<Vec<u64>, Box<[u64; 2]>>; 4],
    ancestors: Vec<u64>,
    uid: u32,
}

thread_local! {
    static KERNEL: RefCell<Kernel> = RefCell::default();
}

fn words(address: u64, count: usize) -> Vec<u64> {
    let start = std::ptr::with_exposed_provenance::<u64>(address as usize);
    // SAFETY: the program passes places on its own stack, which lives for the whole run.
    (0..count).map(|word| unsafe { start.add(word).read_unaligned() }).collect()
}

fn look_up(map: u64, key: u64, _: u64, _: u64, _: u64) -> u64 {
    KERNEL.with_borrow_mut(|kernel| {
        let value = kernel.maps[map as usize].get_mut(&words(key, KEY_WORDS[map as usize]));
        value.map_or(0, |value| value.as_mut_ptr().expose_provenance() as u64)
    })
}

fn update(map: u64, key: u64, value: u64, _: u64, _: u64) -> u64 {
    let (key, value) = (words(key, KEY_WORDS[map as usize]), words(value, 2));
    KERNEL.with_borrow_mut(|kernel| {
        **kernel.maps[map as usize].entry(key).or_default() = [value[0], value[1]];
    });
    0
}

fn ancestor(level: u64, _: u64, _: u64, _: u64, _: u64) -> u64 {
    KERNEL.with_borrow(|kernel| kernel.ancestors.get(level as usize - 1).copied().unwrap_or(0))
}

fn load(policy: &Policy, ancestors: &[u64], uid: u32) {
    let mut kernel = Kernel { ancestors: ancestors.into(), uid, ..Kernel::default() };
    kernel.maps[0].extend(policy.guarded.iter().map(|node| (vec![node.0], Box::new([0; 2]))));
    kernel.maps[1]
        .extend(policy.fences.iter().map(|(id, it)| (vec![*id], Box::new([*it as u64, 0]))));
    kernel.maps[2]
        .extend(policy.grants.iter().map(|it| (vec![it.0 as u64, it.1, it.2.0], Box::default())));
    KERNEL.set(kernel);
}

/// `kind` is 1 for a block device and 2 for a character one; `access` adds 1 for mknod, 2 for
/// reading and 4 for writing.
fn passes(kind: u32, access: u32, node: Node) -> bool {
    let code = program::code(&MAPS);
    let mut vm = rbpf::EbpfVmRaw::new(Some(&code)).unwrap();
    let helpers: [(u32, rbpf::Helper); 5] = [
        (program::LOOK_UP, look_up),
        (program::UPDATE, update),
        (program::ANCESTOR_AT_LEVEL, ancestor),
        (program::CLOCK, |_, _, _, _, _| NOW),
        (program::GID_AND_UID, |_, _, _, _, _| {
            GID << 32 | KERNEL.with_borrow(|it| u64::from(it.uid))
        }),
    ];
    helpers.into_iter().for_each(|(number, helper)| vm.register_helper(number, helper).unwrap());
    KERNEL.with_borrow(|kernel| {
        for value in kernel.maps.iter().flat_map(BTreeMap::values) {
            let start = value.as_ptr().addr() as u64;
            vm.register_allowed_memory(start..start + 16);
        }
    });
    let context = [access << 16 | kind, node.major(), node.minor()];
    let mut context: Vec<u8> = context.into_iter().flat_map(u32::to_ne_bytes).collect();
    match vm.execute_program(&mut context).unwrap() {
        verdict @ (0 | 1) => verdict == 1,
        other => panic!("the kernel takes only 0 and 1, not {other}"),
    }
}

fn node() -> impl Strategy<Value = Node> {
    (prop_oneof![Just(195), Just(226)], prop_oneof![Just(0), Just(195), Just(70_000)])
        .prop_map(|(major, minor)| Node::new(major, minor))
}

/// Uids and cgroups share their numbers, so that taking one for the other shows.
fn policy() -> impl Strategy<Value = Policy> {
    let fence = || prop_oneof![Just(Fence::ByUser), Just(Fence::Own)];
    let grants = btree_set((fence(), 0..6u64, node()), 0..40);
    (btree_set(node(), 2..6), btree_map(1..6u64, fence(), 0..4), grants)
        .prop_map(|(guarded, fences, grants)| Policy { guarded, fences, grants })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4000))]

    #[test]
    fn the_program_decides_as_the_policy_does_and_counts_each_refusal(
        policy in policy(),
        ancestors in vec(1..9u64, 0..11),
        uid in 0..6u32,
        node in node(),
        kind in prop_oneof![1 => Just(1), 5 => Just(2)],
        access in 0..8u32,
    ) {
        load(&policy, &ancestors, uid);
        let is_allowed = kind == 1 || access < 2 || policy.allows(&ancestors, uid, node);
        prop_assert_eq!([passes(kind, access, node), passes(kind, access, node)], [is_allowed; 2]);

        let Kernel { maps: [guarded, _, _, refusals], .. } = KERNEL.take();
        let refusals: Vec<_> = refusals.iter().map(|(key, value)| (key[1], key[2], **value)).collect();
        let expected = (!is_allowed).then_some((uid.into(), node.0, [2, NOW]));
        prop_assert_eq!(refusals, Vec::from_iter(expected));
        prop_assert_eq!(guarded.values().map(|value| value[0]).sum::<u64>(), if is_allowed { 0 } else { 2 });
    }
}

#[test]
fn a_login_has_its_users_gpus_and_a_lease_inside_it_only_its_own() {
    let (gpus, (logins, lease)) = ([0, 1, 2].map(|minor| Node::new(195, minor)), (10, 30));
    let policy = Policy {
        guarded: gpus.into(),
        fences: [(logins, Fence::ByUser), (lease, Fence::Own)].into(),
        grants: [(Fence::ByUser, 1000, gpus[0]), (Fence::Own, lease, gpus[1])].into(),
    };
    let open = |ancestors: &[u64], uid| {
        load(&policy, ancestors, uid);
        gpus.map(|gpu| u8::from(passes(2, 6, gpu)))
    };
    assert_eq!(open(&[logins, 20, 21], 1000), [1, 0, 0]);
    assert_eq!(open(&[logins, 20, 21], 1001), [0, 0, 0]);
    assert_eq!(open(&[logins, 20, lease, 31], 1000), [0, 1, 0]);
    assert_eq!(open(&[logins, 20, 21], 0), [1, 1, 1]);
    assert_eq!(open(&[11, 12], 1001), [1, 1, 1]);
}
