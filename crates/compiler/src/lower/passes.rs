//! Work that takes further passes, and the few registers that every pass shares.
//!
//! Before the next input is touched, state moves to the host if it must, repeats finish, and due windows close.

use std::collections::HashMap;

use p4cep_ir::pipeline::{Builder, Expr, Place, RegisterId, Statement};
use p4cep_lang::plan::OperatorKind;

use super::Lowering;

/// When no window is open.
pub const NEVER: u64 = u64::MAX;
/// A time that closes every window.
pub const END_OF_TIME: u64 = NEVER - 1;

/// A register of one cell, held in a field for the length of a pass.
#[derive(Clone)]
pub struct Global {
    pub value: Expr,
    pub register: RegisterId,
}

#[derive(Clone)]
pub struct Passes {
    pub clock: Option<Global>,
    /// On a host whose rows come out of order: a time that none is still behind.
    pub settled_clock: Option<Expr>,
    /// When the next window closes.
    pub next_due: Option<Global>,
    pub handed_over: Option<Global>,
    /// While windows close: the time that the clock is on its way to.
    pub closing: Expr,
    pub closing_until: Expr,
    /// Where the clock stood before. It goes back there when the end of input has closed every window.
    pub clock_before: Option<Expr>,
    /// Set once the packet's own work is done.
    pub finished: Expr,
    pub fault: Expr,
    /// Inside the body of a `repeat`: set when the row is lost.
    pub abandoned: Option<Expr>,
    /// Which register is moving to the host, from 1, and how far it has come.
    pub moving: Option<(Expr, Expr)>,
    /// An enclosing block has seen that no state has moved, and nothing since can have started that.
    pub known_not_moved: bool,
    shared: HashMap<(String, u32), Expr>,
}

impl Passes {
    pub fn new(builder: &mut Builder) -> Self {
        Self {
            clock: None,
            settled_clock: None,
            next_due: None,
            clock_before: None,
            handed_over: None,
            closing: builder.field("closing", 1, Place::Carried),
            closing_until: builder.field("closing_until", 64, Place::Carried),
            finished: builder.field("finished", 1, Place::Carried),
            fault: builder.field("fault", 8, Place::Metadata),
            abandoned: None,
            moving: None,
            known_not_moved: false,
            shared: HashMap::new(),
        }
    }
}

impl Lowering<'_> {
    pub fn declare_globals(&mut self) {
        let timed = self.plan.packets.is_some() || self.analysis.timeouts.iter().any(Option::is_some);
        self.passes.clock = timed.then(|| self.global("clock", "The latest time so far, in nanoseconds.", 64));
        let windowed = self.plan.windows().next().is_some();
        self.passes.next_due = windowed.then(|| self.global("next_due", "When the next window closes.", 64));
        self.passes.clock_before = (timed && windowed).then(|| self.field("clock_before", 64, Place::Carried));
        self.layout.clock = self.passes.clock.as_ref().map(|clock| clock.register);
        self.layout.next_due = self.passes.next_due.as_ref().map(|due| due.register);
    }

    pub fn global(&mut self, name: &str, comment: &str, width: u32) -> Global {
        Global {
            value: self.field(name, width, Place::Metadata),
            register: self.register(&format!("saved_{name}"), comment, width, 1),
        }
    }

    /// Changes a global that seldom changes. The clock is saved once, at the end of the pass.
    pub fn update(&mut self, global: &Global, value: Expr) {
        self.assign(&global.value, value);
        self.write(global.register, &Expr::zero(32), &global.value);
    }

    /// A field for a value that is used at once. BMv2 pays for each field on each pass.
    pub fn shared(&mut self, name: &str, width: u32) -> Expr {
        if let Some(field) = self.passes.shared.get(&(name.into(), width)) {
            return field.clone();
        }
        let field = self.local(name, width);
        self.passes.shared.insert((name.into(), width), field.clone());
        field
    }

    pub fn clock(&self) -> Expr {
        self.passes.clock.as_ref().map_or(Expr::zero(64), |clock| clock.value.clone())
    }

    fn closing(&self) -> Expr {
        if self.passes.next_due.is_some() { self.passes.closing.clone() } else { Expr::truth(false) }
    }

    fn repeats(&self) -> Vec<usize> {
        let repeats = self
            .plan
            .operators
            .iter()
            .enumerate()
            .filter(|(_, operator)| matches!(operator.kind, OperatorKind::Repeat(_)));
        repeats.map(|(id, _)| id).rev().collect()
    }

    /// Whether something must happen before the next input.
    pub fn busy(&self) -> Expr {
        let queued = self.repeats().into_iter().map(|repeat| self.has_queued(repeat));
        Expr::any([self.closing(), self.is_moving()].into_iter().chain(queued))
    }

    /// One pass: a step of the work that is waiting, or else `input`, which sets `finished` when it has no more.
    pub fn pass(&mut self, input: impl FnOnce(&mut Self)) {
        let Passes { clock, next_due, handed_over, finished, .. } = self.passes.clone();
        for global in [&clock, &next_due, &handed_over].into_iter().flatten() {
            self.read_into(&global.value, global.register, &Expr::zero(32));
        }
        let mut cases = vec![(self.is_moving(), self.block(Self::move_cells))];
        for repeat in self.repeats() {
            cases.push((self.has_queued(repeat), self.block(|this| this.step_repeat(repeat))));
        }
        cases.push((self.closing(), self.block(Self::close_windows)));
        cases.push((Expr::truth(true), self.block(input)));
        self.first_of(cases);
        if let Some(clock) = clock {
            self.write(clock.register, &Expr::zero(32), clock.value);
        }
        self.when(!finished | self.busy(), |this| this.push(Statement::Resubmit));
    }

    /// Moves the clock on to `time` and proceeds, unless windows must close first. Then a later pass comes back here.
    pub fn at_time(&mut self, time: &Expr, proceed: impl FnOnce(&mut Self)) {
        let Some(clock) = self.passes.clock.clone() else { return self.after_closing(time, proceed) };
        self.after_closing(time, |this| {
            let moves = time.above(&clock.value) & !time.is(END_OF_TIME);
            let moves = if time.value().is_some() || this.on_host { moves } else { time.above(&clock.value) };
            this.when(moves, |this| this.assign(&clock.value, time));
            proceed(this);
        });
    }

    fn after_closing(&mut self, time: &Expr, proceed: impl FnOnce(&mut Self)) {
        let Passes { next_due, closing, closing_until, clock_before, .. } = self.passes.clone();
        let due = next_due.map_or(Expr::truth(false), |due| !time.below(&due.value));
        self.either(!due, proceed, |this| {
            this.set(&closing, 1);
            this.assign(&closing_until, time);
            let clock = this.clock();
            clock_before.iter().for_each(|before| this.assign(before, &clock));
        });
    }
}
