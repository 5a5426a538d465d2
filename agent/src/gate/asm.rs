//! Just enough of a BPF assembler for the gate: a method for each instruction, and labels.

use rbpf::ebpf::{self, Insn};

#[derive(Clone, Copy)]
pub struct Register(pub u8);

/// Marks a 64-bit load whose value is a map's descriptor.
const MAP_DESCRIPTOR: u8 = 1;

#[derive(Default)]
pub struct Assembler {
    code: Vec<Insn>,
    /// Each jump that still waits for its label. All go forwards, so the program must end.
    jumps: Vec<(usize, &'static str)>,
}

impl Assembler {
    fn push(&mut self, opc: u8, to: Register, from: Register, off: i16, imm: i32) -> &mut Self {
        self.code.push(Insn { opc, dst: to.0, src: from.0, off, imm });
        self
    }

    fn with_number(&mut self, opc: u8, to: Register, number: i32) -> &mut Self {
        self.push(opc, to, Register(0), 0, number)
    }

    pub fn set(&mut self, to: Register, number: i32) -> &mut Self {
        self.with_number(ebpf::MOV64_IMM, to, number)
    }

    pub fn add(&mut self, to: Register, number: i32) -> &mut Self {
        self.with_number(ebpf::ADD64_IMM, to, number)
    }

    pub fn mask(&mut self, to: Register, bits: i32) -> &mut Self {
        self.with_number(ebpf::AND64_IMM, to, bits)
    }

    pub fn shift_left(&mut self, to: Register, bits: i32) -> &mut Self {
        self.with_number(ebpf::LSH64_IMM, to, bits)
    }

    pub fn or(&mut self, to: Register, from: Register) -> &mut Self {
        self.push(ebpf::OR64_REG, to, from, 0, 0)
    }

    pub fn copy(&mut self, to: Register, from: Register) -> &mut Self {
        self.push(ebpf::MOV64_REG, to, from, 0, 0)
    }

    pub fn copy_lower_half(&mut self, to: Register, from: Register) -> &mut Self {
        self.push(ebpf::MOV32_REG, to, from, 0, 0)
    }

    pub fn load_32(&mut self, to: Register, (base, offset): (Register, i16)) -> &mut Self {
        self.push(ebpf::LD_W_REG, to, base, offset, 0)
    }

    pub fn load(&mut self, to: Register, (base, offset): (Register, i16)) -> &mut Self {
        self.push(ebpf::LD_DW_REG, to, base, offset, 0)
    }

    pub fn store(&mut self, (base, offset): (Register, i16), from: Register) -> &mut Self {
        self.push(ebpf::ST_DW_REG, base, from, offset, 0)
    }

    pub fn address(&mut self, to: Register, (base, offset): (Register, i16)) -> &mut Self {
        self.copy(to, base).add(to, offset.into())
    }

    pub fn map(&mut self, to: Register, descriptor: i32) -> &mut Self {
        self.push(ebpf::LD_DW_IMM, to, Register(MAP_DESCRIPTOR), 0, descriptor);
        self.with_number(0, Register(0), 0)
    }

    pub fn call(&mut self, helper: u32) -> &mut Self {
        self.with_number(ebpf::CALL, Register(0), helper.cast_signed())
    }

    pub fn exit_with(&mut self, number: i32) -> &mut Self {
        self.set(Register(0), number).with_number(ebpf::EXIT, Register(0), 0)
    }

    fn jump(&mut self, opc: u8, on: Register, number: i32, label: &'static str) -> &mut Self {
        self.jumps.push((self.code.len(), label));
        self.with_number(opc, on, number)
    }

    pub fn if_equal(&mut self, on: Register, number: i32, label: &'static str) -> &mut Self {
        self.jump(ebpf::JEQ_IMM, on, number, label)
    }

    pub fn unless_equal(&mut self, on: Register, number: i32, label: &'static str) -> &mut Self {
        self.jump(ebpf::JNE_IMM, on, number, label)
    }

    pub fn go_to(&mut self, label: &'static str) -> &mut Self {
        self.jump(ebpf::JA, Register(0), 0, label)
    }

    /// The earlier jumps to this name land here.
    pub fn label(&mut self, name: &'static str) -> &mut Self {
        for (from, _) in self.jumps.extract_if(.., |(_, label)| *label == name) {
            self.code[from].off = (self.code.len() - from - 1) as i16;
        }
        self
    }

    pub fn finish(self) -> Vec<u8> {
        assert!(self.jumps.is_empty(), "a jump has no label");
        self.code.iter().flat_map(Insn::to_array).collect()
    }
}
