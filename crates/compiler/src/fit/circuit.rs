//! The graph of a chip's steps, before they have stages. Each field in it is assigned by one step.

use std::collections::{BTreeSet, HashMap};

use indexmap::{IndexMap, IndexSet};
use p4cep_ir::diagnostic::Span;
use p4cep_ir::pipeline::*;

use super::registers::Plain;

/// The most that one table's rules may come to.
const MAX_RULES: usize = 200;
const MAX_KEY_BYTES: usize = 21;

/// Moving, cutting and joining bits costs nothing until some step needs them side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Bit {
    Fixed(bool),
    Of(FieldId, u32),
    /// A decision that no field holds yet, by its number.
    Decided(usize),
}

/// From the lowest.
pub(super) type Bits = Vec<Bit>;
pub(super) const ZERO: Bit = Bit::Fixed(false);

/// For each outcome of some rules, one operation of an ALU.
pub(super) type Choice = Rules<Expr>;

pub(super) struct Step {
    pub unit: Unit,
    pub clause: Span,
    /// Whether it has an effect other than on fields.
    pub is_effect: bool,
    /// For a register that a further pass writes: whether that pass can find the cell again.
    pub writes_back: Option<bool>,
}

#[derive(Clone)]
pub(super) struct Wire {
    pub step: usize,
    /// The steps on the longest path to it.
    pub depth: usize,
    /// Bits from this one up are zero.
    pub zero_from: u32,
    /// What made it, if a later step may do that again in place of reading it.
    pub choice: Option<Choice>,
    /// The value before it, and the field that both are, if it is assigned in place.
    pub replaces: Option<(FieldId, FieldId)>,
    /// Conditions that hold unless it is zero.
    pub implies: Vec<Test>,
}

pub(super) struct Circuit {
    pub builder: Builder,
    pub steps: Vec<Step>,
    pub wires: HashMap<FieldId, Wire>,
    pub decisions: IndexSet<Test>,
    /// The values of local fields. One that is missing has not been assigned.
    pub values: HashMap<FieldId, Bits>,
    /// The newest value of each field that is assigned in place.
    pub newest: IndexMap<FieldId, FieldId>,
    /// The conditions under which the current operation runs. Each implies those before it.
    pub guards: Vec<Test>,
    /// The tests of those same blocks, each by itself.
    pub tests: Vec<Test>,
    /// Whether conditions are put in fields as soon as an `if` cannot take them, which saves TCAM and costs stages.
    pub short_guards: bool,
    /// What each look-up so far has given.
    pub looked_up: Vec<(Lookup, Vec<(FieldId, Bits)>)>,
    pub plain: IndexMap<RegisterId, Plain>,
    /// The registers that no operation writes after one has read them. Their ALUs can give the new value.
    pub read_last: BTreeSet<RegisterId>,
    pub sites: Vec<(ReportId, Bit, Vec<Bits>)>,
    pub again: Test,
    pub dropped: Test,
    pub writing_back: Test,
    pub clause: Span,
    /// What the steps that serve no clause are for.
    pub purpose: String,
    /// What new fields are named after.
    pub hint: String,
    /// The first thing that the chip cannot do, with a remedy.
    pub refusal: Option<(Span, String, String)>,
}

impl Circuit {
    pub(super) fn new(builder: Builder, short_guards: bool) -> Self {
        let never = Test::always(false);
        Self {
            builder,
            steps: Vec::new(),
            wires: HashMap::new(),
            decisions: IndexSet::new(),
            values: HashMap::new(),
            newest: IndexMap::new(),
            guards: vec![Test::always(true)],
            tests: Vec::new(),
            short_guards,
            looked_up: Vec::new(),
            plain: IndexMap::new(),
            read_last: BTreeSet::new(),
            sites: Vec::new(),
            again: never.clone(),
            dropped: never.clone(),
            writing_back: never,
            clause: Span::default(),
            purpose: String::new(),
            hint: String::new(),
            refusal: None,
        }
    }

    pub(super) fn refuse(&mut self, cause: &str, remedy: &str) {
        self.refusal.get_or_insert((self.clause, cause.into(), remedy.into()));
    }

    pub(super) fn guard(&self) -> Test {
        self.guards.last().expect("the first holds always").clone()
    }

    pub(super) fn field(&self, field: FieldId) -> Expr {
        self.builder.pipeline.field(field)
    }

    pub(super) fn bits_of(&self, field: FieldId) -> Bits {
        let (width, zero_from) = (self.field(field).width, self.zero_from(&self.field(field)));
        (0..width).map(|bit| if bit < zero_from { Bit::Of(field, bit) } else { ZERO }).collect()
    }

    pub(super) fn depth(&self, fields: impl IntoIterator<Item = FieldId>) -> usize {
        fields.into_iter().filter_map(|field| self.wires.get(&field)).map(|wire| wire.depth).max().unwrap_or(0)
    }

    /// A field that no P4 text will declare, so that its name stays free.
    pub(super) fn placeholder(&mut self, name: &str, width: u32) -> Expr {
        let fields = &mut self.builder.pipeline.fields;
        fields.push(Field { name: name.into(), width, place: Place::Local, parts: Vec::new(), values: Vec::new() });
        self.field(self.builder.pipeline.fields.last_idx())
    }

    pub(super) fn new_field(&mut self, width: u32) -> FieldId {
        id(&self.builder.local(&self.hint, width))
    }

    /// Adds a step, whose actions are the outcomes of `rules`.
    /// For what only a switch in software can do.
    pub(super) fn refuse_for_software(&mut self) {
        self.refuse("it needs a switch in software", "compile it with --target bmv2");
    }

    pub(super) fn add(&mut self, verb: &str, rules: Rules<Option<usize>>, actions: Vec<Vec<Operation>>) -> usize {
        let unit =
            Unit { name: format!("{verb}_{}", self.hint), comment: self.purpose.clone(), rules, actions, lookup: None };
        self.steps.push(Step { unit, clause: self.clause, is_effect: false, writes_back: None });
        self.note_wires(self.steps.len() - 1)
    }

    pub(super) fn note_wires(&mut self, step: usize) -> usize {
        let unit = &self.steps[step].unit;
        let depth = self.depth(unit.reads()) + 1;
        for field in unit.writes() {
            let zero_from = self.field(field).width;
            let new = Wire { step, depth, zero_from, choice: None, replaces: None, implies: Vec::new() };
            self.wires.entry(field).or_insert(new).depth = depth;
        }
        step
    }

    pub(super) fn wire(&mut self, field: FieldId) -> &mut Wire {
        self.wires.get_mut(&field).expect("a step assigns it")
    }

    /// Adds a step with an action for each different outcome.
    pub(super) fn add_cases<T: Clone + PartialEq>(
        &mut self,
        verb: &str,
        rules: &Rules<Option<T>>,
        action: impl FnMut(T) -> Vec<Operation>,
    ) -> usize {
        let (rules, outcomes) = numbered(rules);
        self.add(verb, rules, outcomes.into_iter().map(action).collect())
    }

    /// A constant or a field that holds the choice's result.
    pub(super) fn materialize(&mut self, choice: &Choice) -> Expr {
        if let Some(ready) = choice.constant().filter(|only| only.value().is_some() || only.as_field().is_some()) {
            return ready.clone();
        }
        let field = self.held(choice);
        self.field(field)
    }

    /// A field that some step gives the choice's result.
    pub(super) fn held(&mut self, choice: &Choice) -> FieldId {
        let known = self.wires.iter().filter(|(_, wire)| wire.choice.as_ref() == Some(choice)).map(|(&field, _)| field);
        known.min().unwrap_or_else(|| {
            let field = self.new_field(choice.split().1.width);
            self.add_cases("set", &choice.map(|value| Some(value.clone())), |value| {
                vec![Operation::Assign(field, value)]
            });
            let zero_from = choice.all().iter().map(|(_, value)| self.zero_from(value)).max().unwrap_or(0);
            let wire = self.wire(field);
            (wire.choice, wire.zero_from) = (Some(choice.clone()), zero_from);
            field
        })
    }

    /// The bit from which up the result of one operation is sure to be zero.
    fn zero_from(&self, value: &Expr) -> u32 {
        let bound = match &*value.node {
            Node::Constant(constant) => constant.bits() as u32,
            Node::Field(field) => match self.wires.get(field) {
                Some(wire) => wire.zero_from,
                None => self.builder.zero_from.get(field).copied().unwrap_or(value.width),
            },
            Node::Binary(Binary::Add, a, b) => self.zero_from(a).max(self.zero_from(b)) + 1,
            Node::Binary(Binary::And, a, b) => self.zero_from(a).min(self.zero_from(b)),
            Node::Binary(Binary::Or | Binary::Xor, a, b) => self.zero_from(a).max(self.zero_from(b)),
            Node::ShiftLeft(a, bits) => self.zero_from(a) + bits,
            Node::ShiftRight(a, bits) => self.zero_from(a).saturating_sub(*bits),
            Node::Concat(parts) => value.width - parts[0].width + self.zero_from(&parts[0]),
            _ => value.width,
        };
        bound.min(value.width)
    }

    pub(super) fn test_of(&self, bit: Bit) -> Test {
        match bit {
            Bit::Fixed(value) => Test::always(value),
            Bit::Of(field, position) => Test::of(Cube::bit(field, position, true)),
            Bit::Decided(number) => self.decisions[number].clone(),
        }
    }

    pub(super) fn bit_of(&mut self, test: Test) -> Bit {
        match test.all() {
            [(_, value)] => Bit::Fixed(*value),
            [(Cube(parts), true), _] if matches!(parts[..], [(_, mask, value)] if mask == value && mask.is_power_of_two()) => {
                Bit::Of(parts[0].0, parts[0].1.ilog2())
            }
            _ => Bit::Decided(self.decisions.insert_full(test).0),
        }
    }

    /// The same bit, held by a field.
    pub(super) fn in_field(&mut self, bit: Bit) -> Bit {
        let Bit::Decided(number) = bit else { return bit };
        let choice = self.decisions[number].map(|&holds| Expr::constant(u8::from(holds), 8));
        Bit::Of(id(&self.materialize(&choice)), 0)
    }

    pub(super) fn stored_test(&mut self, test: &Test) -> Test {
        if test.all().len() <= 2 && test.key_bytes() <= 1 {
            return test.clone();
        }
        let bit = self.bit_of(test.clone());
        let bit = self.in_field(bit);
        self.test_of(bit)
    }

    /// Combines tests. While that gives too much for one table, it puts the largest of them in a field first.
    pub(super) fn combine<const N: usize, T: Clone + PartialEq>(
        &mut self,
        mut tests: [Test; N],
        join: impl Fn(&[Test; N]) -> Rules<T>,
    ) -> Rules<T> {
        let size = |test: &Test| test.all().len() + 4 * test.key_bytes();
        for _ in 0..N {
            if tests.iter().map(|test| test.all().len()).product::<usize>() <= 10 * MAX_RULES {
                let joined = join(&tests);
                if fits_table(&joined) {
                    return joined;
                }
            }
            let largest = tests.iter_mut().max_by_key(|test| size(test)).expect("there are tests");
            *largest = self.stored_test(largest);
        }
        join(&tests)
    }

    pub(super) fn and(&mut self, a: Test, b: Test) -> Test {
        self.combine([a, b], |[a, b]| a.and(b))
    }

    pub(super) fn or(&mut self, a: Test, b: Test) -> Test {
        self.combine([a, b], |[a, b]| a.or(b))
    }

    /// The condition of a block that runs when `test` holds.
    pub(super) fn narrowed(&mut self, test: Test) -> Test {
        let guard = self.guard();
        let implies_guard = |cube: &Cube| {
            let set = cube.0.iter().filter(|part| part.2 != 0);
            set.filter_map(|part| self.wires.get(&part.0)).any(|wire| wire.implies.contains(&guard))
        };
        let is_implied = test.all().iter().all(|(cube, holds)| !holds || implies_guard(cube));
        let guard = if is_implied { Test::always(true) } else { guard };
        let both = self.and(guard.clone(), test.clone());
        if both.fits_gateway() {
            return both;
        }
        // A condition that is known sooner can go in a field at no cost in stages.
        let [outer, inner] = [&guard, &test].map(|test| self.depth(test.key().into_keys()));
        let guard = if outer < inner { self.stored_test(&guard) } else { guard };
        let test = if inner < outer { self.stored_test(&test) } else { test };
        let both = self.and(guard, test);
        let is_long = both.key_bytes() > 10 || both.all().len() > 16;
        if is_long || (self.short_guards && !both.fits_gateway()) { self.stored_test(&both) } else { both }
    }

    /// The steps whose results reach these fields.
    pub(super) fn ancestors(&self, fields: impl IntoIterator<Item = FieldId>) -> BTreeSet<usize> {
        let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(fields));
        while let Some(field) = pending.pop() {
            let Some(wire) = self.wires.get(&field) else { continue };
            pending.extend(wire.replaces.map(|(before, _)| before));
            if found.insert(wire.step) {
                pending.extend(self.steps[wire.step].unit.reads());
            }
        }
        found
    }
}

pub(super) fn fits_table<T: Clone + PartialEq>(rules: &Rules<T>) -> bool {
    rules.all().len() <= MAX_RULES && rules.key_bytes() <= MAX_KEY_BYTES
}

/// The different outcomes, and the rules with their positions among those.
pub(super) fn numbered<T: Clone + PartialEq>(rules: &Rules<Option<T>>) -> (Rules<Option<usize>>, Vec<T>) {
    let mut outcomes = Vec::new();
    (rules.map(|outcome| Some(number_in(&mut outcomes, outcome.clone()?))), outcomes)
}

/// The position of the item, which is added if it is new.
pub(super) fn number_in<T: PartialEq>(known: &mut Vec<T>, item: T) -> usize {
    known.iter().position(|other| *other == item).unwrap_or_else(|| {
        known.push(item);
        known.len() - 1
    })
}
