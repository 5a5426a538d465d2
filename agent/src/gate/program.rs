//! The gate's code. The kernel runs it for each open of a device, beside Slurm's and systemd's
//! programs, and all must agree. [`Policy::allows`](super::Policy::allows) says the same in Rust.

use super::asm::{Assembler, Register};
use super::policy::{Fence, MAX_LEVEL};

/// The kernel's numbers for its helpers.
pub const LOOK_UP: u32 = 1;
pub const UPDATE: u32 = 2;
pub const CLOCK: u32 = 5;
pub const GID_AND_UID: u32 = 15;
pub const ANCESTOR_AT_LEVEL: u32 = 123;

/// A helper's result, its arguments, and the registers that outlive a call.
const RESULT: Register = Register(0);
const A: Register = Register(1);
const B: Register = Register(2);
const C: Register = Register(3);
const D: Register = Register(4);
const UID: Register = Register(6);
const COUNTER: Register = Register(7);
const STACK: Register = Register(10);

/// `struct bpf_cgroup_dev_ctx`, which the program is given.
const ACCESS_AND_TYPE: (Register, i16) = (A, 0);
const MAJOR: (Register, i16) = (A, 4);
const MINOR: (Register, i16) = (A, 8);
pub const CHARACTER: i32 = 2;
pub const READ_OR_WRITE: i32 = 6 << 16;

/// Three words that together are a key of `grants` or `refusals`, and alone of the other maps.
const FENCE: (Register, i16) = (STACK, -24);
const SUBJECT: (Register, i16) = (STACK, -16);
const DEVICE: (Register, i16) = (STACK, -8);
/// A value of `refusals`.
const COUNT: (Register, i16) = (STACK, -40);
const TIME: (Register, i16) = (STACK, -32);

/// The descriptors of the maps that [`super::Gate`] describes.
pub struct Maps {
    pub guarded: i32,
    pub fences: i32,
    pub grants: i32,
    pub refusals: i32,
}

pub fn code(maps: &Maps) -> Vec<u8> {
    let mut asm = Assembler::default();

    // Anything but reading or writing a guarded character device passes.
    asm.load_32(B, ACCESS_AND_TYPE).mask(B, 0xffff).unless_equal(B, CHARACTER, "allow");
    asm.load_32(B, ACCESS_AND_TYPE).mask(B, READ_OR_WRITE).if_equal(B, 0, "allow");
    asm.load_32(B, MAJOR).shift_left(B, 32).load_32(C, MINOR).or(B, C).store(DEVICE, B);
    look_up(&mut asm, maps.guarded, DEVICE).if_equal(RESULT, 0, "allow").copy(COUNTER, RESULT);

    // So does root.
    asm.call(GID_AND_UID).copy_lower_half(UID, RESULT).if_equal(UID, 0, "allow");

    // The deepest cgroup with a fence decides. With none, the process passes.
    for level in (1..=MAX_LEVEL as i32).rev() {
        asm.set(A, level).call(ANCESTOR_AT_LEVEL).if_equal(RESULT, 0, "higher");
        asm.store(SUBJECT, RESULT);
        look_up(&mut asm, maps.fences, SUBJECT).unless_equal(RESULT, 0, "fenced");
        asm.label("higher");
    }
    asm.go_to("allow");

    // It needs a grant: the cgroup's own, or else its user's.
    asm.label("fenced").load(A, (RESULT, 0)).store(FENCE, A);
    asm.if_equal(A, Fence::Own as i32, "ask").store(SUBJECT, UID);
    asm.label("ask");
    look_up(&mut asm, maps.grants, FENCE).unless_equal(RESULT, 0, "allow");

    // A refusal is counted for the device and for the user. Two at one instant may count as one.
    asm.load(A, (COUNTER, 0)).add(A, 1).store((COUNTER, 0), A);
    asm.store(SUBJECT, UID);
    look_up(&mut asm, maps.refusals, FENCE).if_equal(RESULT, 0, "count").load(RESULT, (RESULT, 0));
    asm.label("count").add(RESULT, 1).store(COUNT, RESULT).call(CLOCK).store(TIME, RESULT);
    asm.map(A, maps.refusals).address(B, FENCE).address(C, COUNT).set(D, 0).call(UPDATE);
    asm.exit_with(0);

    asm.label("allow").exit_with(1);
    asm.finish()
}

/// Leaves the value's address in the result, or zero.
fn look_up(asm: &mut Assembler, map: i32, key: (Register, i16)) -> &mut Assembler {
    asm.map(A, map).address(B, key).call(LOOK_UP)
}
