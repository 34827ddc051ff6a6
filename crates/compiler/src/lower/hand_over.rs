//! Moves state to the host, once, when the host starts to write rows that it depends on.
//!
//! The host cannot send those rows back in time, because the switch has gone on to later input by then.

use p4cep_ir::pipeline::{Expr, Place, RegisterId};

use super::{Lowering, Meaning};

const CELLS_PER_PASS: u64 = 4;

impl Lowering<'_> {
    fn movable_registers(&self) -> Vec<RegisterId> {
        self.analysis
            .movable
            .iter()
            .flat_map(|&store| &self.stores[store].registers)
            .map(|&(register, _)| register)
            .collect()
    }

    pub fn declare_hand_over(&mut self) {
        if self.analysis.movable.is_empty() {
            return;
        }
        self.passes.handed_over =
            Some(self.global("handed_over", "Whether the state that follows an overflow has moved to the host.", 1));
        self.passes.moving =
            Some((self.field("moving_register", 16, Place::Carried), self.field("moving_index", 32, Place::Carried)));
        self.declare_report(Meaning::HandOver, "hand_over", vec![1]);
        for register in self.movable_registers() {
            let p4cep_ir::pipeline::Register { name, width, .. } = self.pipeline.registers[register].clone();
            self.declare_report(Meaning::Cell(register), &name, vec![32, width]);
        }
    }

    pub fn handed_over(&self) -> Expr {
        self.passes.handed_over.as_ref().filter(|_| !self.on_host).map_or(Expr::truth(false), |flag| flag.value.clone())
    }

    pub fn is_moving(&self) -> Expr {
        self.passes
            .moving
            .as_ref()
            .filter(|_| !self.on_host)
            .map_or(Expr::truth(false), |(register, _)| register.is_set())
    }

    pub fn start_hand_over(&mut self) {
        let (Some(flag), Some((moving, _))) = (self.passes.handed_over.clone(), self.passes.moving.clone()) else {
            return;
        };
        self.when(!&flag.value, |this| {
            this.open_empty_windows();
            this.update(&flag, Expr::truth(true));
            this.set(&moving, 1);
            this.report(Meaning::HandOver, vec![Expr::truth(false)]);
        });
    }

    pub fn move_cells(&mut self) {
        let Some((moving, index)) = self.passes.moving.clone().filter(|_| !self.on_host) else { return };
        self.section("hand_over", "Sends the host the state that its rows feed, a few cells a pass.", |this| {
            let mut cases = Vec::new();
            for (number, register) in (1u64..).zip(this.movable_registers()) {
                let p4cep_ir::pipeline::Register { width, size, .. } = this.pipeline.registers[register];
                let step = if size % CELLS_PER_PASS == 0 { CELLS_PER_PASS } else { 1 };
                let block = this.block(|this| {
                    let cell = this.shared("cell", width);
                    for at in (0..step).map(|offset| &index + offset) {
                        this.read_into(&cell, register, &at);
                        this.when(cell.is_set(), |this| this.report(Meaning::Cell(register), vec![at, cell.clone()]));
                    }
                    this.assign(&index, &index + step);
                    this.when(index.is(size), |this| {
                        this.set(&index, 0);
                        this.set(&moving, number + 1);
                    });
                });
                cases.push((moving.is(number), block));
            }
            let done = this.block(|this| {
                this.set(&moving, 0);
                this.report(Meaning::HandOver, vec![Expr::truth(true)]);
            });
            cases.push((Expr::truth(true), done));
            this.first_of(cases);
        });
    }
}
