//! Statements as steps. Local fields become values, both branches of an `if` are worked out, and effects get guards.

use std::collections::BTreeSet;

use p4cep_ir::diagnostic::Span;
use p4cep_ir::pipeline::{self, *};

use super::circuit::{Bit, Bits, Circuit, ZERO, fits_table};
use super::numbers::LIMB;
use super::words::{container, is_small, padded};

/// Far more than any chip holds, with those that turn out not to be needed.
const MAX_STEPS: usize = 1500;

impl Circuit {
    pub fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            if self.steps.len() > MAX_STEPS || self.decisions.len() > 20 * MAX_STEPS {
                self.refuse(&format!("this takes more than {MAX_STEPS} operations"), "split or shorten the query");
            }
            if self.refusal.is_none() {
                self.statement(statement);
            }
        }
    }

    /// A field's name without the number that made it unique.
    pub fn stem(&self, field: FieldId) -> String {
        self.builder.pipeline.fields[field].name.trim_end_matches(|c: char| c == '_' || c.is_numeric()).into()
    }

    pub fn name_after(&mut self, field: FieldId) {
        self.hint = self.stem(field);
    }

    pub fn is_local(&self, field: FieldId) -> bool {
        self.builder.pipeline.fields[field].place == Place::Local
    }

    pub fn starts_as_zero(&self, field: FieldId) -> bool {
        let mut parsed = self.builder.pipeline.states.iter().flat_map(|state| &state.steps);
        self.builder.pipeline.fields[field].place == Place::Metadata
            && !parsed.any(|step| matches!(step, pipeline::Step::Assign(assigned, _) if *assigned == field))
    }

    fn statement(&mut self, statement: &Statement) {
        let guard = self.guard();
        match statement {
            Statement::Comment(text) if self.clause == Span::default() => self.purpose = text.clone(),
            Statement::Comment(_) => {}
            Statement::Section(_, body) => {
                let outer = self.purpose.clone();
                self.statements(body);
                self.purpose = outer;
            }
            Statement::Clause(span, body) => {
                let outer = std::mem::replace(&mut self.clause, *span);
                self.statements(body);
                self.clause = outer;
            }
            Statement::Assign(field, value) => {
                self.name_after(*field);
                self.assign(*field, value, &guard);
            }
            Statement::If(test, yes, no) => self.branch(test, yes, no),
            Statement::Apply(table, further) => self.apply(*table, *further),
            Statement::Access { register, index, read, write } => self.access(*register, index, *read, write.as_ref()),
            Statement::Stateful(stateful) => self.stateful(stateful),
            Statement::Count(counter, index) => self.count(*counter, index),
            Statement::Report(report, values) => {
                self.hint = self.builder.pipeline.reports[*report].name.clone();
                let present = self.bit_of(guard);
                let values = values.iter().map(|value| {
                    let bits = self.bits(value);
                    self.all_in_fields(&bits)
                });
                let site = (*report, present, values.collect());
                self.sites.push(site);
            }
            Statement::Resubmit => self.again = self.or(self.again.clone(), guard),
            Statement::Drop => self.dropped = self.or(self.dropped.clone(), guard),
            Statement::WriteBack => self.writing_back = guard,
            Statement::CopyNext(..)
            | Statement::Call(_)
            | Statement::Each(..)
            | Statement::Walk(..)
            | Statement::Claim { .. } => self.refuse("it needs a switch in software", "compile it with --target bmv2"),
        }
    }

    fn assign(&mut self, field: FieldId, value: &Expr, guard: &Test) {
        let bits = self.bits(value);
        if self.is_local(field) {
            self.values.insert(field, bits);
        } else {
            self.store(field, &bits, guard);
        }
    }

    /// The next value of a field that is assigned in place, once `add` has made the step that assigns it.
    pub fn renew(&mut self, field: FieldId, add: impl FnOnce(&mut Self, FieldId) -> usize) -> usize {
        let new = id(&self.placeholder(&self.builder.pipeline.fields[field].name.clone(), self.field(field).width));
        let before = self.newest.insert(field, new).unwrap_or(field);
        let step = add(self, new);
        let was_zero = before == field && self.starts_as_zero(field);
        let (implies, depth) = (if was_zero { self.guards.clone() } else { Vec::new() }, self.depth([before]) + 1);
        let wire = self.wire(new);
        (wire.replaces, wire.implies, wire.depth) = (Some((before, field)), implies, wire.depth.max(depth));
        step
    }

    /// Assigns a field of 8, 16 or 32 bits in place.
    pub fn store(&mut self, field: FieldId, bits: &[Bit], guard: &Test) {
        let (size, before) = (self.field(field).width, self.newest.get(&field).copied().unwrap_or(field));
        let changes = |choice: &Rules<Expr>| {
            let assigned = choice.map(|value| (value.as_field() != Some(before)).then(|| value.clone()));
            guard.choose(&assigned, &Rules::always(None))
        };
        let choice = Some(self.choice(bits, size)).filter(|choice| is_small(choice) || guard.constant().is_some());
        // Two steps that each read what the other replaces would have no order.
        let reads_replaced = |rules: &Rules<Option<Expr>>| {
            let mut read = Vec::from_iter(rules.key().into_keys());
            for value in rules.all().iter().filter_map(|(_, value)| value.as_ref()) {
                value.visit(&mut |part| read.extend(part.as_field()));
            }
            self.wires.values().any(|wire| wire.replaces.is_some_and(|(old, _)| read.contains(&old)))
        };
        let rules = choice.map(|choice| changes(&choice)).filter(|rules| fits_table(rules) && !reads_replaced(rules));
        let rules = rules.unwrap_or_else(|| changes(&Rules::always(self.word(bits, size))));
        if rules.constant() != Some(&None) {
            self.renew(field, |this, new| this.add_cases("set", &rules, |value| vec![Statement::Assign(new, value)]));
        }
    }

    /// A name for the condition of a block, after the first thing of note that it does.
    fn condition_name(&self, block: &[Statement]) -> String {
        let (pipeline, mut name, mut assigned) = (&self.builder.pipeline, None, None);
        visit(block, &mut |statement| {
            name = name.take().or_else(|| match statement {
                Statement::Report(report, _) => Some(format!("has_{}", pipeline.reports[*report].name)),
                Statement::Access { register, .. } | Statement::Stateful(Stateful { register, .. }) => {
                    Some(format!("reaches_{}", pipeline.registers[*register].name))
                }
                Statement::Drop => Some("needs_no_egress".into()),
                Statement::Resubmit => Some("recirculates".into()),
                Statement::Count(counter, _) => Some(format!("counts_in_{}", pipeline.counters[*counter].name)),
                Statement::Apply(table, _) => Some(format!("applies_{}", pipeline.tables[*table].name)),
                _ => None,
            });
            if let Statement::Assign(field, _) = statement {
                assigned.get_or_insert(*field);
            }
        });
        name.or(assigned.map(|field| format!("changes_{}", self.stem(field)))).unwrap_or("condition".into())
    }

    fn branch(&mut self, test: &Expr, yes: &[Statement], no: &[Statement]) {
        self.hint = format!("test_{}", self.condition_name(yes));
        let (test, before) = (self.test(test), self.values.clone());
        let mut run = |test: Test, block: &[Statement]| {
            self.hint = self.condition_name(block);
            let guard = if block.is_empty() { Test::always(false) } else { self.narrowed(test.clone()) };
            if !guard.never() {
                self.guards.push(guard);
                self.tests.push(test);
                self.statements(block);
                self.tests.pop();
                self.guards.pop();
            }
            std::mem::replace(&mut self.values, before.clone())
        };
        let (after_yes, mut after_no) = (run(test.clone(), yes), run(test.not(), no));
        for field in BTreeSet::from_iter(after_yes.keys().copied()) {
            let value = &after_yes[&field];
            let merged = match after_no.get(&field) {
                Some(other) if other == value => continue,
                Some(other) => {
                    self.name_after(field);
                    self.pick(&test, value, other)
                }
                None => value.clone(),
            };
            after_no.insert(field, merged);
        }
        self.values = after_no;
    }

    fn count(&mut self, counter: CounterId, index: &Expr) {
        self.hint = self.builder.pipeline.counters[counter].name.clone();
        let (guard, bits) = (self.guard(), self.bits(index));
        let constants = self.as_constants(&bits).map(|rules| rules.map(|&index| Expr::constant(index, 16)));
        let index = constants.unwrap_or_else(|| Rules::always(self.word(&padded(&bits, 16), 16)));
        let rules =
            self.combine([guard], |[guard]| guard.choose(&index.map(|at| Some(at.clone())), &Rules::always(None)));
        let step = self.add_cases("count", &rules, |index| vec![Statement::Count(counter, index)]);
        self.steps[step].is_effect = true;
    }

    /// A table that only gives values runs on every packet, so that it need not wait for the conditions.
    fn apply(&mut self, table: TableId, further: usize) {
        let pipeline = &self.builder.pipeline;
        let key_fields = Vec::from_iter(pipeline.keys_at(table, further).map(|(field, _)| pipeline.field(field)));
        let bodies = Vec::from_iter(pipeline.tables[table].actions.iter().map(|&at| pipeline.actions[at].body.clone()));
        self.hint = format!("{}_key", pipeline.tables[table].name);
        let mut keys: Vec<Bits> = Vec::new();
        for field in &key_fields {
            let bits = self.bits(field);
            keys.push(self.all_in_fields(&bits));
        }
        if keys.iter().flatten().all(|bit| matches!(bit, Bit::Fixed(_))) {
            let held = self.new_field(8);
            let value = Expr::constant(u8::from(keys[0][0] != ZERO), 8);
            self.add("set", Rules::always(Some(0)), vec![vec![Statement::Assign(held, value)]]);
            keys[0][0] = Bit::Of(held, 0);
        }
        let lookup = Lookup { table, keys: keys.iter().map(|bits| self.joined(bits)).collect() };
        let assignments = |body: &[Statement]| {
            Vec::from_iter(body.iter().map(|statement| match statement {
                Statement::Assign(field, value) => (*field, value.clone()),
                _ => unreachable!("a chip's tables only assign"),
            }))
        };
        let bodies = Vec::from_iter(bodies.iter().map(|body| assignments(body)));
        let assigned = BTreeSet::from_iter(bodies.iter().flatten().map(|(field, _)| *field));
        let add = |this: &mut Self, gate: Test, limbs: &dyn Fn(FieldId) -> Vec<FieldId>| {
            let split = |(field, value): &(FieldId, Expr)| {
                let limbs = (0..value.width).step_by(LIMB).zip(limbs(*field));
                Vec::from_iter(limbs.map(|(low, limb)| {
                    let part = value.slice(low, (value.width - low).min(LIMB as u32));
                    Statement::Assign(limb, part.to(this.field(limb).width))
                }))
            };
            let actions = bodies.iter().map(|body| body.iter().flat_map(split).collect()).collect();
            let step = this.add("", gate.map(|&holds| holds.then_some(0)), actions);
            this.steps[step].unit.name = this.builder.pipeline.tables[table].name.clone();
            this.steps[step].unit.lookup = Some(lookup.clone());
            this.note_wires(step)
        };
        if let Some(&field) = assigned.iter().find(|&&field| !self.is_local(field)) {
            let guard = self.guard();
            let gate = if guard.fits_gateway() { guard } else { self.stored_test(&guard) };
            self.renew(field, |this, new| add(this, gate, &|_| vec![new]));
            return;
        }
        let known = self.looked_up.iter().find(|(known, _)| *known == lookup).map(|(_, values)| values.clone());
        if let Some(values) = known {
            return self.values.extend(values);
        }
        let mut limbs = std::collections::BTreeMap::new();
        for &field in &assigned {
            self.name_after(field);
            let widths = Vec::from_iter(vec![(); self.field(field).width as usize].chunks(LIMB).map(<[()]>::len));
            limbs.insert(field, Vec::from_iter(widths.into_iter().map(|bits| (self.new_field(container(bits)), bits))));
        }
        add(self, Test::always(true), &|field| limbs[&field].iter().map(|limb| limb.0).collect());
        for (field, limbs) in limbs {
            limbs.iter().for_each(|&(limb, bits)| self.wire(limb).zero_from = bits as u32);
            let bits = limbs.iter().flat_map(|&(limb, bits)| padded(&self.bits_of(limb), bits)).collect();
            self.values.insert(field, bits);
        }
        self.looked_up.push((lookup, assigned.into_iter().map(|field| (field, self.values[&field].clone())).collect()));
    }
}
