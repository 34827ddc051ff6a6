//! What a switch can do, as data. Lowering reads it and the verifier enforces it.

#[derive(Debug)]
pub struct Target {
    pub name: &'static str,
    /// The widest field, expression or register cell.
    pub max_width: u32,
    /// The widest cell that the control plane can read.
    pub readable_width: u32,
    /// Payload bytes that one pass scans, a table each.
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
};
