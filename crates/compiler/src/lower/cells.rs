//! Values packed side by side in registers, so that one access moves many.

use p4cep_ir::pipeline::{Expr, RegisterId};

use super::Lowering;

/// Some bits of a register's cell.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub register: RegisterId,
    pub low: u32,
    pub width: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Cells {
    pub registers: Vec<RegisterId>,
    /// Each value's name and pieces, from its lowest bits.
    pub parts: Vec<(String, Vec<Piece>)>,
}

/// Cells that have been read into fields.
pub struct Loaded {
    buffers: Vec<Expr>,
    pub values: Vec<Expr>,
}

impl Lowering<'_> {
    pub fn cells(&mut self, name: &str, comment: &str, parts: &[(String, u32)], size: u64) -> Cells {
        self.cells_up_to(self.target.max_width, name, comment, parts, size)
    }

    pub fn cells_up_to(&mut self, widest: u32, name: &str, comment: &str, parts: &[(String, u32)], size: u64) -> Cells {
        let mut cells = Cells::default();
        for (part, width) in parts {
            let mut pieces = Vec::new();
            for low in (0..*width).step_by(widest as usize) {
                let width = widest.min(width - low);
                let roomy = cells.registers.last().copied().filter(|&last| {
                    self.pipeline.registers[last].width + width <= widest && self.target.chip.is_none()
                });
                let register = roomy.unwrap_or_else(|| {
                    cells.registers.push(self.register(
                        name,
                        if cells.registers.is_empty() { comment } else { "" },
                        0,
                        size,
                    ));
                    cells.registers[cells.registers.len() - 1]
                });
                pieces.push(Piece { register, low: self.pipeline.registers[register].width, width });
                self.pipeline.registers[register].width += width;
            }
            cells.parts.push((part.clone(), pieces));
        }
        cells
    }

    /// Fields to hold one cell of each register.
    pub fn buffers(&mut self, cells: &Cells, name: &str) -> Loaded {
        let widths = Vec::from_iter(cells.registers.iter().map(|&register| self.pipeline.registers[register].width));
        let buffers = Vec::from_iter(widths.into_iter().map(|width| self.local(name, width)));
        let mut value = |(name, pieces): &(String, Vec<Piece>)| {
            let buffer = |piece: &Piece| &buffers[piece.register - cells.registers[0]];
            Expr::concat(Vec::from_iter(
                pieces.iter().rev().map(|piece| self.part(buffer(piece), name, piece.low, piece.width)),
            ))
        };
        Loaded { values: cells.parts.iter().map(&mut value).collect(), buffers }
    }

    pub fn reload(&mut self, cells: &Cells, loaded: &Loaded, index: &Expr) {
        for (&register, buffer) in cells.registers.iter().zip(&loaded.buffers) {
            self.read_into(buffer, register, index);
        }
    }

    pub fn load(&mut self, cells: &Cells, name: &str, index: &Expr) -> Loaded {
        let loaded = self.buffers(cells, name);
        self.reload(cells, &loaded, index);
        loaded
    }

    pub fn store(&mut self, cells: &Cells, index: &Expr, values: &[Expr]) {
        for (&register, value) in cells.registers.iter().zip(pack(cells, values)) {
            self.write(register, index, value);
        }
    }

    /// Gives the loaded fields new values, which may be made of the old ones.
    pub fn refill(&mut self, cells: &Cells, loaded: &Loaded, values: &[Expr]) {
        let mut packed = pack(cells, values);
        if packed.len() > 1 {
            packed = packed.into_iter().map(|value| self.variable("new_cell", value)).collect();
        }
        for (buffer, value) in loaded.buffers.iter().zip(packed) {
            self.assign(buffer, value);
        }
    }

    pub fn clear(&mut self, cells: &Cells, index: &Expr) {
        for &register in &cells.registers {
            let zero = Expr::zero(self.pipeline.registers[register].width);
            self.write(register, index, zero);
        }
    }
}

fn pack(cells: &Cells, values: &[Expr]) -> Vec<Expr> {
    let mut packed = vec![Vec::new(); cells.registers.len()];
    for ((_, pieces), value) in cells.parts.iter().zip(values) {
        let mut low = 0;
        for piece in pieces {
            packed[piece.register - cells.registers[0]].push(value.slice(low, piece.width));
            low += piece.width;
        }
        debug_assert_eq!(low, value.width);
    }
    packed.into_iter().map(|pieces| Expr::concat(pieces.into_iter().rev())).collect()
}
