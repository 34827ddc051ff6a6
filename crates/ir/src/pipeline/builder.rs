//! Assembles a pipeline, with names that are unique and safe in P4.

use std::collections::{HashMap, HashSet};

use super::*;

/// P4's keywords, and the names that core.p4, v1model.p4 and the templates take.
const TAKEN: &str = "abstract action actions apply bit bool break const continue control default else entries enum error \
    exit extern false for header header_union if in inout int key list match_kind out package parser pragma priority return \
    select size state string struct switch table this transition true tuple type typedef value_set valueset varbit verify void \
    exact lpm ternary range optional selector counter direct_counter meter direct_meter register action_profile action_selector \
    random digest mark_to_drop hash resubmit recirculate clone clone3 truncate assert assume log_msg accept reject start main \
    packet hdr meta std report outbox written next_word word words unsent first_word word_count again draining phase resumed_pass \
    resubmitted untouched copy_session record query linux unix defined";

/// BMv2 works out every operand of `&&`, so a test of this many is split, with its first two apart.
const SHORT_CIRCUIT_FROM: usize = 5;

#[derive(Clone)]
pub struct Builder {
    pub pipeline: Pipeline,
    /// Fields whose bits from some position up are zero when a pass starts.
    pub zero_from: HashMap<FieldId, u32>,
    /// The statements of the block that is being written.
    block: Vec<Statement>,
    names: HashSet<String>,
    next_suffix: HashMap<String, usize>,
}

impl Default for Builder {
    fn default() -> Self {
        let names = TAKEN.split_whitespace().map(String::from).collect();
        let (pipeline, zero_from, block, next_suffix) = Default::default();
        Self { pipeline, zero_from, block, names, next_suffix }
    }
}

/// The letters and digits of a name, with underscores between its words.
fn plain(wish: &str) -> String {
    let words = wish.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("_").to_ascii_lowercase();
    stem.truncate(48);
    stem
}

impl Builder {
    /// Users' names reach the P4 text only through this.
    pub fn name(&mut self, wish: &str) -> String {
        let mut stem = plain(wish);
        // Type names end in `_t`.
        if !stem.starts_with(|c: char| c.is_ascii_alphabetic()) || stem.ends_with("_t") {
            stem = format!("the_{stem}_field");
        }
        let mut name = stem.clone();
        while !self.names.insert(name.clone()) {
            let suffix = self.next_suffix.entry(stem.clone()).and_modify(|suffix| *suffix += 1).or_insert(2);
            name = format!("{stem}_{suffix}");
        }
        name
    }

    /// Frees the names of fields that will not be printed.
    pub fn release_names(&mut self, chosen: impl Fn(Place) -> bool) {
        for field in self.pipeline.fields.iter().filter(|field| chosen(field.place)) {
            self.names.remove(&field.name);
        }
        self.next_suffix.clear();
    }

    pub fn field(&mut self, name: &str, width: u32, place: Place) -> Expr {
        let name = self.name(name);
        self.pipeline.fields.push(Field { name, width, place, parts: Vec::new(), values: Vec::new() });
        self.pipeline.field(self.pipeline.fields.last_idx())
    }

    pub fn local(&mut self, name: &str, width: u32) -> Expr {
        self.field(name, width, Place::Local)
    }

    /// Names a slice of a field.
    pub fn part(&mut self, whole: &Expr, name: &str, low: u32, width: u32) -> Expr {
        if width < whole.width {
            self.pipeline.fields[id(whole)].parts.push((plain(name), low, width));
        }
        whole.slice(low, width)
    }

    /// The fields have names of their own, which no other header's can clash with.
    pub fn header(&mut self, name: &str, layout: &[(&str, u32)], elements: usize) -> (HeaderId, Vec<Expr>) {
        let (header, mut offset, mut own_names) = (self.pipeline.headers.next_idx(), 0, Self::default());
        let mut fields = Vec::new();
        for &(name, width) in layout {
            let place = Place::Header { header, offset };
            let name = own_names.name(name);
            self.names.insert(name.clone());
            fields.push(self.pipeline.fields.push(Field { name, width, place, parts: Vec::new(), values: Vec::new() }));
            offset += width;
        }
        let values = fields.iter().map(|&field| self.pipeline.field(field)).collect();
        let name = self.name(name);
        self.pipeline.headers.push(Header { name, fields, bytes: offset / 8, elements, kept: Kept::Never });
        (header, values)
    }

    pub fn register(&mut self, name: &str, comment: &str, width: u32, size: u64) -> RegisterId {
        let name = self.name(name);
        self.pipeline.registers.push(Register { name, comment: comment.into(), width, size, has_long_rings: false })
    }

    pub fn counter(&mut self, name: &str, comment: &str, size: usize) -> CounterId {
        let name = self.name(name);
        self.pipeline.counters.push(Counter { name, comment: comment.into(), size })
    }

    pub fn action(
        &mut self,
        name: &str,
        parameters: &[(&str, u32)],
        body: impl FnOnce(&mut Self, &[Expr]),
    ) -> ActionId {
        let values = Vec::from_iter(
            parameters.iter().enumerate().map(|(index, &(_, width))| Expr::new(Node::Parameter(index), width)),
        );
        let outer = self.open();
        body(self, &values);
        let body = self.close(outer);
        let parameters = parameters.iter().map(|&(name, width)| (self.name(name), width)).collect();
        let name = self.name(name);
        self.pipeline.actions.push(Action { name, parameters, body })
    }

    pub fn table(&mut self, table: Table) -> TableId {
        let name = self.name(&table.name);
        self.pipeline.tables.push(Table { name, ..table })
    }

    pub fn routine(&mut self, name: &str, comment: &str, body: Vec<Statement>) -> RoutineId {
        let name = self.name(name);
        self.pipeline.routines.push(Routine { name, comment: comment.into(), body })
    }

    /// Starts an inner block, and gives back the outer one for [`Self::close`].
    pub fn open(&mut self) -> Vec<Statement> {
        std::mem::take(&mut self.block)
    }

    pub fn close(&mut self, outer: Vec<Statement>) -> Vec<Statement> {
        std::mem::replace(&mut self.block, outer)
    }

    pub fn push(&mut self, statement: Statement) {
        self.block.push(statement);
    }

    pub fn extend(&mut self, statements: Vec<Statement>) {
        self.block.extend(statements);
    }

    /// Leaves out a section that would do nothing.
    pub fn push_section(&mut self, name: &str, body: Vec<Statement>) {
        if body.iter().all(|statement| matches!(statement, Statement::Comment(_))) {
            return self.extend(body);
        }
        self.push(Statement::Section(plain(name), body));
    }

    pub fn comment(&mut self, text: impl Into<String>) {
        self.push(Statement::Comment(text.into()));
    }

    pub fn assign(&mut self, field: &Expr, value: impl Into<Expr>) {
        let value = value.into();
        if value != *field {
            self.push(Statement::Assign(id(field), value));
        }
    }

    pub fn set(&mut self, field: &Expr, value: u64) {
        self.assign(field, field.like(value));
    }

    /// A new field that starts with this value.
    pub fn variable(&mut self, name: &str, value: impl Into<Expr>) -> Expr {
        let value = value.into();
        let field = self.local(name, value.width);
        self.assign(&field, value);
        field
    }

    /// The value in a form that is cheap to use again.
    pub fn keep(&mut self, name: &str, value: Expr) -> Expr {
        if value.is_simple() {
            return value;
        }
        if value.width > 1 || value.conjuncts().len() < SHORT_CIRCUIT_FROM {
            return self.variable(name, value);
        }
        let holds = self.variable(name, Expr::truth(false));
        self.branch(value, vec![Statement::Assign(id(&holds), Expr::truth(true))], Vec::new());
        holds
    }

    pub fn branch(&mut self, test: Expr, yes: Vec<Statement>, no: Vec<Statement>) {
        let is_empty = |block: &[Statement]| block.iter().all(|statement| matches!(statement, Statement::Comment(_)));
        match test.value() {
            Some(_) => self.extend(if test.is_always_zero() { no } else { yes }),
            None if is_empty(&yes) && is_empty(&no) => {}
            None if is_empty(&yes) => self.push(Statement::If(!test, no, Vec::new())),
            None if no.is_empty() && test.conjuncts().len() >= SHORT_CIRCUIT_FROM => {
                let mut first = test.conjuncts();
                let rest = vec![Statement::If(Expr::all(first.split_off(2)), yes, Vec::new())];
                self.push(Statement::If(Expr::all(first), rest, Vec::new()));
            }
            None => self.push(Statement::If(test, yes, no)),
        }
    }

    pub fn read_into(&mut self, field: &Expr, register: RegisterId, index: &Expr) {
        self.push(Statement::Access { register, index: index.to(32), read: Some(id(field)), write: None });
    }

    pub fn read(&mut self, name: &str, register: RegisterId, index: &Expr) -> Expr {
        let field = self.local(name, self.pipeline.registers[register].width);
        self.read_into(&field, register, index);
        field
    }

    /// Right after a read of the same cell, this makes one read-modify-write of the two.
    pub fn write(&mut self, register: RegisterId, index: &Expr, value: impl Into<Expr>) {
        let (index, value) = (index.to(32), Some(value.into()));
        match self.block.last_mut() {
            Some(Statement::Access { register: last, index: at, write: write @ None, .. })
                if *last == register && *at == index =>
            {
                *write = value
            }
            _ => self.push(Statement::Access { register, index, read: None, write: value }),
        }
    }

    pub fn count(&mut self, counter: CounterId, index: usize) {
        self.push(Statement::Count(counter, Expr::constant(index, 32)));
    }

    pub fn finish(mut self) -> Pipeline {
        self.pipeline.body = self.block;
        self.pipeline
    }
}

/// The field that an expression is known to be.
pub fn id(field: &Expr) -> FieldId {
    field.as_field().expect("only fields are assigned")
}
