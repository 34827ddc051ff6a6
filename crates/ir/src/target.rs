//! What a switch can do, as data. Lowering reads it and the verifier enforces it.

use serde::{Deserialize, Serialize};

use crate::diagnostic::{Diagnostic, Span};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum TargetName {
    /// The software switch, with v1model
    #[default]
    Bmv2,
    /// Tofino 1, with TNA
    Tofino,
    /// Tofino 2, with T2NA
    Tofino2,
    /// Tofino 2M, which has 12 stages
    Tofino2m,
}

impl TargetName {
    pub fn target(self) -> &'static Target {
        match self {
            Self::Bmv2 => &BMV2,
            Self::Tofino => &TOFINO,
            Self::Tofino2 => &TOFINO2,
            Self::Tofino2m => &TOFINO2M,
        }
    }
}

#[derive(Debug)]
pub struct Target {
    pub name: &'static str,
    /// The widest field, expression or register cell, before a program is fitted to a chip.
    pub max_width: u32,
    /// The widest cell that the control plane can read.
    pub readable_width: u32,
    /// Payload bytes that one pass scans, at most.
    pub scan_bytes: usize,
    /// Slots that a key may take.
    pub ways: u64,
    /// Records that one pass handles, at most.
    pub records_per_pass: usize,
    /// Statements that the records of one pass may add up to.
    pub unrolled_statements: usize,
    /// Register cells for the keys of one statement. Long windows get fewer slots to stay within it.
    pub cells_per_store: u64,
    /// Register cells for the keys of one statement that declares their range.
    pub cells_per_declared_store: u64,
    /// Whether several values may share a register's cell.
    pub packs_registers: bool,
    /// The sets of entries that a table holds side by side, so that they can change with one write.
    pub banks: u64,
    /// None for a switch in software, which has no stages.
    pub chip: Option<Chip>,
}

#[derive(Clone, Copy, Debug)]
pub struct Chip {
    pub title: &'static str,
    /// Its P4 architecture.
    pub architecture: &'static str,
    /// What BF-RT's own tables call it.
    pub family: &'static str,
    /// Ingress and egress run side by side in these, and share what each has.
    pub stages: usize,
    /// The compiler delays a step when two fields share a place, so stages are left spare if they can be.
    pub spare_stages: usize,
    /// Those that must be: for most programs, and for one that scans and writes nothing back, which is seldom delayed.
    pub least_spare_stages: [usize; 2],
    pub per_stage: Resources,
    /// Whether a register must lie in the upper or the lower half of its stage's memory.
    pub has_split_memory: bool,
    /// Whether a parser state that the frame is too short for still runs. What is left of the frame is lost otherwise.
    pub parses_past_end: bool,
    /// A mirrored copy is cut only at a multiple of so many bytes.
    pub mirror_step: usize,
    pub power: Power,
    /// Bytes of fields that p4cep counts on. The chip has more, of which packing wastes some.
    pub field_bytes: usize,
    /// An ALU takes its operands from one group of this many fields.
    pub alu_reach: usize,
    /// Fields of 32 bits that p4cep counts on for adding and shifting.
    pub computed_words: usize,
    /// Bytes that can cross from ingress to egress, which are the most that the egress parses.
    pub crossing_bytes: usize,
    /// The fields of the bridged header that the compiler finds containers for without help.
    pub bridged_fields: usize,
    /// Whether a program with more of them must also pin each bridged byte to a container of 8 bits.
    pub pins_bridged_bytes: bool,
    /// The number, within a pipe, of the port that leads back to the ingress.
    pub loop_port: u16,
    pub loop_bits_per_second: u64,
    pub packets_per_second: u64,
}

/// What a pass takes of the power budget, in ten thousandths, for each block that it uses so.
#[derive(Clone, Copy, Debug)]
pub struct Power {
    pub tcam_search: usize,
    pub sram_read: usize,
    pub sram_write: usize,
    /// For each block of a register or counter, whichever holds the cell.
    pub register_block: usize,
}

impl Power {
    pub const BUDGET: usize = 10_000;
}

impl Chip {
    pub fn refusal(&self, clause: Span, cause: &str, remedy: &str) -> Diagnostic {
        clause.error(format!("this does not fit {}: {cause}", self.title), remedy)
    }
}

macro_rules! resources {
    ($($name:ident $title:literal),* $(,)?) => {
        /// What one stage has, or what is used of it.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
        pub struct Resources {
            $(#[doc = $title] pub $name: usize),*
        }

        impl Resources {
            pub fn listed(&self) -> Vec<(&'static str, usize)> {
                vec![$(($title, self.$name)),*]
            }
        }

        impl std::ops::Add for Resources {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self { $($name: self.$name + other.$name),* }
            }
        }
    };
}

resources! {
    tables "tables",
    ternary_tables "ternary tables",
    sram "SRAM blocks",
    map_ram "SRAM blocks for registers",
    tcam "TCAM blocks",
    alus "stateful ALUs",
    counters "counters",
    ternary_bytes "bytes of ternary key",
    exact_bytes "bytes of exact key",
    hash_groups "hash functions",
    hash_units "hash outputs",
    wide_hashes "wide hash outputs",
    actions "actions",
    sram_reads "SRAM blocks to read",
}

impl Resources {
    /// Those that reports and pictures show.
    pub fn scarcest(&self) -> [(&'static str, usize); 3] {
        [("SRAM blocks", self.sram), ("TCAM blocks", self.tcam), ("Stateful ALUs", self.alus)]
    }

    /// The first kind of which this is more than `limit`: its name, and both amounts.
    pub fn beyond(&self, limit: &Self) -> Option<(&'static str, usize, usize)> {
        let pairs = self.listed().into_iter().zip(limit.listed());
        pairs.map(|((name, used), (_, most))| (name, used, most)).find(|(_, used, most)| used > most)
    }
}

pub const BMV2: Target = Target {
    name: "bmv2",
    max_width: 2048,
    // Thrift carries a register's value as a signed 64-bit integer.
    readable_width: 63,
    scan_bytes: 32,
    ways: 4,
    records_per_pass: 16,
    unrolled_statements: 3200,
    cells_per_store: 1 << 21,
    cells_per_declared_store: 1 << 31,
    packs_registers: true,
    banks: 2,
    chip: None,
};

const TOFINO_CHIP: Chip = Chip {
    title: "Tofino 1",
    architecture: "tna",
    family: "tf1",
    stages: 12,
    spare_stages: 1,
    least_spare_stages: [0, 0],
    per_stage: Resources {
        tables: 16,
        ternary_tables: 8,
        sram: 80,
        map_ram: 48,
        tcam: 24,
        alus: 4,
        counters: 4,
        ternary_bytes: 66,
        exact_bytes: 128,
        hash_groups: 8,
        hash_units: 6,
        wide_hashes: 2,
        actions: 32,
        sram_reads: 80,
    },
    has_split_memory: false,
    parses_past_end: true,
    mirror_step: 1,
    power: Power { tcam_search: 26, sram_read: 24, sram_write: 50, register_block: 5 },
    field_bytes: 400,
    alu_reach: 16,
    computed_words: 52,
    crossing_bytes: 132,
    bridged_fields: 36,
    pins_bridged_bytes: true,
    loop_port: 68,
    loop_bits_per_second: 100_000_000_000,
    packets_per_second: 1_200_000_000,
};

pub const TOFINO: Target = Target {
    name: "tofino",
    scan_bytes: 96,
    ways: 1,
    records_per_pass: 1,
    // A register lies in one stage, which has room for 143,360 cells of 32 bits.
    cells_per_store: 1 << 17,
    cells_per_declared_store: 1 << 17,
    packs_registers: false,
    banks: 1,
    chip: Some(TOFINO_CHIP),
    ..BMV2
};

const TOFINO2_CHIP: Chip = Chip {
    title: "Tofino 2",
    architecture: "t2na",
    family: "tf2",
    stages: 20,
    spare_stages: 5,
    least_spare_stages: [4, 3],
    has_split_memory: true,
    parses_past_end: false,
    mirror_step: 4,
    power: Power { tcam_search: 15, sram_read: 13, sram_write: 16, register_block: 2 },
    alu_reach: 12,
    computed_words: 42,
    crossing_bytes: 200,
    pins_bridged_bytes: false,
    loop_port: 6,
    packets_per_second: 1_500_000_000,
    ..TOFINO_CHIP
};

pub const TOFINO2: Target = Target {
    name: "tofino2",
    scan_bytes: 128,
    cells_per_store: 1 << 16,
    cells_per_declared_store: 1 << 16,
    chip: Some(TOFINO2_CHIP),
    ..TOFINO
};

pub const TOFINO2M: Target = Target {
    name: "tofino2m",
    chip: Some(Chip { title: "Tofino 2M", stages: 12, spare_stages: 3, least_spare_stages: [2, 2], ..TOFINO2_CHIP }),
    ..TOFINO2
};
