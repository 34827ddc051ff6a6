//! The steps of ingress or egress as P4: an action or a table for each, applied in the order of the stages.

use p4cep_ir::pipeline::{Cube, Expr, Fate, FieldId, Node, Operation, Place, Stage, Test, Unit};
use serde_json::{Value, json};

use super::Spelling;
use super::tables::Listing;
use crate::emit::expressions::literal;

pub(super) struct Control<'a> {
    pub spelling: &'a Spelling<'a>,
    pub name: &'static str,
    pub declarations: Vec<String>,
    body: Vec<String>,
    /// The tables that the control plane fills, and the registers, by their full names.
    pub listings: Vec<(String, Listing)>,
    pub registers: Vec<String>,
    /// Of the register that is being declared.
    pub cell_type: String,
    /// The actions that several copies of a table share.
    pub shared_actions: Vec<(String, String)>,
}

/// The runs of set bits, as their lowest bits and widths, from the highest. With `by_bytes`, only whole bytes part them.
pub(super) fn runs(mask: u32, by_bytes: bool) -> Vec<(u32, u32)> {
    let bits = Vec::from_iter((0..32).filter(|bit| mask >> bit & 1 == 1));
    let near = |low: &u32, high: &u32| if by_bytes { high / 8 <= low / 8 + 1 } else { *high == low + 1 };
    bits.chunk_by(near).rev().map(|run| (run[0], run[run.len() - 1] - run[0] + 1)).collect()
}

fn bits(value: u32, (low, width): (u32, u32)) -> u32 {
    value >> low & (u32::MAX >> (32 - width))
}

/// The compiler cuts a hash in halves, and drops the ones of a constant that lies across the cut.
fn with_ones_apart(piece: Expr) -> Vec<Expr> {
    let Some(constant) = piece.value() else { return vec![piece] };
    let bits = Vec::from_iter((0..piece.width).rev().map(|bit| constant.bit(bit.into())));
    bits.chunk_by(|high, low| !high && !low).map(|run| Expr::constant(u8::from(run[0]), run.len() as u32)).collect()
}

/// Gives each alternative of a long condition a line.
fn wrapped(condition: &str) -> String {
    if condition.len() > 100 { condition.replace(" || ", "\n        || ") } else { condition.into() }
}

impl<'a> Control<'a> {
    pub(super) fn new(spelling: &'a Spelling, name: &'static str) -> Self {
        let (declarations, body, listings, registers, cell_type, shared_actions) = Default::default();
        Self { spelling, name, declarations, body, listings, registers, cell_type, shared_actions }
    }

    pub(super) fn context(&self) -> Value {
        json!({ "declarations": self.declarations, "body": self.body })
    }

    pub(super) fn declare(&mut self, line: impl Into<String>) {
        self.declarations.push(line.into());
    }

    pub(super) fn declare_block(&mut self, opening: String, lines: &[String], closing: &str) {
        match lines {
            [only] if opening.len() + only.len() < 108 => self.declare(format!("{opening} {{ {only} {closing}")),
            _ => {
                self.declare(format!("{opening} {{"));
                self.declarations.extend(lines.iter().map(|line| format!("    {line}")));
                self.declare(closing);
            }
        }
    }

    pub(super) fn stage(&mut self, stage: &Stage) {
        let title = format!("// ---- Stage {} ----", stage.number);
        for (position, unit) in stage.steps.iter().enumerate() {
            if position == 0 {
                self.declarations.extend([title.clone(), String::new()]);
                self.body.push(title.clone());
            }
            for line in unit.comment.lines().filter(|line| !line.is_empty()) {
                self.declare(format!("// {}", line.trim_end_matches(['\\', '/', ' '])));
            }
            match &unit.lookup {
                Some(lookup) => self.lookup(unit, lookup, stage.number),
                None => self.choice(unit, stage.number),
            }
            self.declare("");
            let name = &unit.name;
            let text = match unit.is_gated() && unit.rules.constant().is_none() {
                true => {
                    let condition = self.condition(&unit.rules.map(|&action| action == Some(0)));
                    let otherwise =
                        if unit.tables() > 1 { format!("\nelse {{ {name}_else.apply(); }}") } else { String::new() };
                    let gap = if condition.len() + name.len() > 80 { "\n    " } else { " " };
                    format!("if ({}){gap}{{ {name}.apply(); }}{otherwise}", wrapped(&condition))
                }
                false => format!("{name}.apply();"),
            };
            self.body.extend(text.lines().map(String::from));
        }
    }

    fn cube(&self, cube: &Cube, holds: bool) -> String {
        let test = |(field, value, run): (FieldId, u32, (u32, u32))| {
            let (slice, value) = (self.spelling.slice(field, run.0, run.1), bits(value, run));
            match self.spelling.is_validity(field) {
                true => format!("{}{slice}", if (value == 1) == holds { "" } else { "!" }),
                false => {
                    format!("{slice} {} {}", if holds { "==" } else { "!=" }, self.spelling.constant(field, run, value))
                }
            }
        };
        let parts = cube
            .0
            .iter()
            .flat_map(|&(field, mask, value)| runs(mask, false).into_iter().map(move |run| (field, value, run)));
        let tests = Vec::from_iter(parts.map(test));
        if holds || tests.len() == 1 { tests.join(" && ") } else { format!("({})", tests.join(" || ")) }
    }

    fn condition(&self, test: &Test) -> String {
        let (rules, &otherwise) = test.split();
        let mut later: Option<(String, bool)> = None;
        // What every packet has for which the later rules hold, and so need not be tested again to rule it out.
        let mut required = otherwise.then(Cube::default);
        for (cube, holds) in rules.iter().rev() {
            let own = self
                .cube(&required.as_ref().filter(|_| !holds).map_or(cube.clone(), |known| cube.without(known)), *holds);
            if *holds {
                required = Some(required.map_or(cube.clone(), |known| known.without(&known.without(cube))));
            }
            later = Some(match later {
                None => (own, false),
                Some((later, _)) if *holds => (format!("{own} || {later}"), true),
                Some((later, true)) => (format!("({later}) && {own}"), false),
                Some((later, false)) => (format!("{later} && {own}"), false),
            });
        }
        later.expect("there is a rule").0
    }

    /// The lines of an action. What they need is declared first, under names that start with `name`.
    pub(super) fn operations(&mut self, table: &str, name: &str, operations: &[Operation]) -> Vec<String> {
        let (spelling, names) = (self.spelling, self.spelling.names());
        let mut line = |operation: &Operation| match operation {
            Operation::Assign(field, value) if spelling.pipeline.fields[*field].place == Place::Fate(Fate::Mirror) => {
                format!("deparsing.mirror_type = REPORT_MIRROR; meta.session = {};", names.value(value))
            }
            Operation::Assign(field, value) if value.needs_hash_unit() => {
                let (algorithm, hashed) =
                    if let Node::Crc(hashed) = &*value.node { ("CRC32", hashed) } else { ("IDENTITY", value) };
                self.declare(format!("Hash<bit<{}>>(HashAlgorithm_t.{algorithm}) {name}_hash;", value.width));
                let pieces = hashed.pieces().into_iter().flat_map(|(_, piece)| with_ones_apart(piece));
                let pieces = Vec::from_iter(pieces.map(|piece| self.operand(&piece)));
                format!("{} = {name}_hash.get({{ {} }});", spelling.whole[*field], pieces.join(", "))
            }
            Operation::Assign(field, value) => format!("{} = {};", spelling.whole[*field], names.value(value)),
            Operation::Count(_, index) => format!("{table}_counter.count({});", self.operand(index)),
            Operation::Stateful(stateful) => self.stateful(name, stateful),
        };
        operations.iter().map(&mut line).collect()
    }

    /// A constant with its width, or some bits of a field.
    pub(super) fn operand(&self, value: &Expr) -> String {
        match (value.value(), value.as_slice()) {
            (Some(constant), _) => format!("{}w{}", value.width, literal(constant)),
            (_, Some((field, _))) if self.spelling.is_validity(field) => {
                format!("(bit<1>){}", self.spelling.whole[field])
            }
            (_, Some((field, low))) => self.spelling.slice(field, low, value.width),
            _ => self.spelling.names().value(value),
        }
    }

    fn choice(&mut self, unit: &Unit, stage: usize) {
        let (pipeline, name) = (self.spelling.pipeline, &unit.name);
        if let Some(stateful) = unit.stateful() {
            self.register(unit, stateful);
        } else if let Some(Operation::Count(counter, index)) = unit.operations().next() {
            let counter = &pipeline.counters[*counter];
            self.declare(format!("// {}", counter.comment));
            self.declare(format!(
                "Counter<bit<64>, bit<{}>>({}, CounterType_t.PACKETS) {name}_counter;",
                index.width, counter.size
            ));
        }
        let mut calls = Vec::new();
        for (number, action) in unit.actions.iter().enumerate() {
            if let ([Operation::Assign(field, value)], true) = (&action[..], unit.only_sets_constants()) {
                if number == 0 {
                    self.declare(format!(
                        "action {name}_to(bit<{}> value) {{ {} = value; }}",
                        value.width, self.spelling.whole[*field]
                    ));
                }
                calls.push((format!("{name}_to"), self.spelling.names().value(value)));
                continue;
            }
            let own = match (unit.actions.len(), unit.is_gated(), number) {
                (1, ..) | (_, true, 0) => format!("do_{name}"),
                (_, true, _) => format!("do_{name}_else"),
                _ => {
                    let earlier = unit.actions[..number].iter().filter(|other| effect(other) == effect(action)).count();
                    let count = if earlier > 0 { format!("_{}", earlier + 1) } else { String::new() };
                    format!("{name}_{}{count}", effect(action))
                }
            };
            let lines = self.operations(name, &own, action);
            self.declare_block(format!("action {own}()"), &lines, "}");
            calls.push((own, String::new()));
        }
        let call = |outcome: &Option<usize>| {
            outcome.map_or("NoAction()".into(), |action| format!("{}({})", calls[action].0, calls[action].1))
        };
        let mut actions =
            Vec::from_iter(indexmap::IndexSet::<_>::from_iter(calls.iter().map(|call| format!("{};", call.0))));
        if unit.is_gated() {
            for ((action, _), ending) in calls.iter().zip(["", "_else"]) {
                let line = format!("actions = {{ {action}; }} const default_action = {action}(); size = 1;");
                self.declare_block(format!("@stage({stage}) table {name}{ending}"), &[line], "}");
            }
        } else {
            let key = unit.rules.key();
            let keys = Vec::from_iter(
                key.iter().flat_map(|(&field, &mask)| runs(mask, true).into_iter().map(move |run| (field, run))),
            );
            let matched = |cube: &Cube, &(field, run): &(FieldId, (u32, u32))| match (
                bits(cube.part(field).0, run),
                bits(cube.part(field).1, run),
            ) {
                (0, _) => "_".into(),
                (_, value) if self.spelling.is_validity(field) => (value == 1).to_string(),
                (mask, value) if mask == bits(u32::MAX, run) => self.spelling.constant(field, run, value),
                (mask, value) => format!("{value:#x} &&& {mask:#x}"),
            };
            // A miss cannot reach a register or the hash unit, so the last rule is an entry too.
            let rules = unit.rules.all().iter().filter(|(cube, outcome)| outcome.is_some() || !cube.0.is_empty());
            let entries = Vec::from_iter(rules.map(|(cube, outcome)| {
                format!(
                    "    ({}): {};",
                    Vec::from_iter(keys.iter().map(|key| matched(cube, key))).join(", "),
                    call(outcome)
                )
            }));
            actions.push("NoAction;".into());
            let keys = keys
                .iter()
                .map(|&(field, (low, width))| format!("    {}: ternary;", self.spelling.slice(field, low, width)));
            let opening = ["key = {".into()]
                .into_iter()
                .chain(keys)
                .chain(["}".into(), format!("actions = {{ {} }}", actions.join(" "))]);
            let closing =
                ["}".into(), "const default_action = NoAction();".into(), format!("size = {};", entries.len())];
            let lines = Vec::from_iter(opening.chain(["const entries = {".into()]).chain(entries).chain(closing));
            self.declare_block(format!("@stage({stage}) table {name}"), &lines, "}");
        }
    }
}

/// What tells this action from the others of its table.
fn effect(action: &[Operation]) -> &'static str {
    let [Operation::Stateful(stateful)] = action else { return "choice" };
    let case = &stateful.cases[0];
    let has = |value: &Expr, wanted: &dyn Fn(&Node) -> bool| {
        let mut found = false;
        value.visit(&mut |part| found |= wanted(&part.node));
        found
    };
    let is_cell = |node: &Node| matches!(node, Node::Field(field) if *field == stateful.cell);
    let is_comparison = |node: &Node| matches!(node, Node::Compare { .. });
    match &case.write {
        Some(value) if value.is_always_zero() => "by_clearing",
        Some(value) if has(value, &is_comparison) => "by_condition",
        Some(value) if has(value, &is_cell) => "from_old_value",
        Some(_) => "by_storing",
        None if case.output.as_ref().is_some_and(|output| has(output, &is_comparison)) => "only_comparing",
        None => "only_reading",
    }
}
