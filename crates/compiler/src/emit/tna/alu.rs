//! Registers, and the small programs that their ALUs run.

use p4cep_ir::pipeline::{Binary, Expr, FieldId, Node, Operation, Stateful, Unit};

use super::units::Control;
use crate::emit::expressions::literal;

/// Prints the expressions of one register.
struct Alu<'c, 'a> {
    control: &'c Control<'a>,
    cell: FieldId,
    /// The type of the cell, or of each half of a pair.
    word: String,
}

fn is_signed(unit: &Unit) -> bool {
    let mut signed = false;
    for value in unit.operations().flat_map(Operation::expressions) {
        value.visit(&mut |part| signed |= matches!(*part.node, Node::Compare { signed: true, .. }));
    }
    signed
}

impl Alu<'_, '_> {
    fn value(&self, value: &Expr) -> String {
        match (&*value.node, value.as_slice()) {
            (Node::Constant(constant), _) => literal(constant),
            (Node::Field(_), Some((field, _))) if field == self.cell => "cell".into(),
            (_, Some((field, low))) if field == self.cell => if low == 0 { "cell.low" } else { "cell.high" }.into(),
            (Node::Binary(operation, a, b), _) => {
                format!("{} {} {}", self.value(a), if *operation == Binary::Add { '+' } else { '-' }, self.value(b))
            }
            _ if self.word.starts_with("int") => format!("({}){}", self.word, self.control.operand(value)),
            _ => self.control.operand(value),
        }
    }

    fn condition(&self, test: &Expr) -> String {
        match &*test.node {
            Node::Binary(Binary::And, a, b) => format!("{} && {}", self.condition(a), self.condition(b)),
            Node::Compare { comparison, left, right, .. } => {
                let sign = comparison.symbol();
                format!("{} {sign} {}", self.value(left), self.value(right))
            }
            _ => format!("{} != 0", self.value(test)),
        }
    }

    /// Empty if the place keeps its value.
    fn assignment(&self, place: &str, value: &Expr) -> String {
        match &*value.node {
            Node::Extend { value: test, .. } if test.width == 1 => {
                format!("if ({}) {{ {place} = 1; }} else {{ {place} = 0; }}", self.condition(test))
            }
            Node::Select(test, yes, no) => {
                let (yes, no) = (self.assignment(place, yes), self.assignment(place, no));
                let otherwise = if no.is_empty() {
                    no
                } else if no.starts_with("if") {
                    format!(" else {no}")
                } else {
                    format!(" else {{ {no} }}")
                };
                format!("if ({}) {{ {yes} }}{otherwise}", self.condition(test))
            }
            Node::Concat(halves) => [self.assignment("cell.high", &halves[0]), self.assignment("cell.low", &halves[1])]
                .join(" ")
                .trim()
                .into(),
            _ => Some(self.value(value))
                .filter(|value| value != place)
                .map_or(String::new(), |value| format!("{place} = {value};")),
        }
    }
}

impl Control<'_> {
    pub(super) fn register(&mut self, unit: &Unit, stateful: &Stateful) {
        let register = &self.spelling.pipeline.registers[stateful.register];
        self.cell_type = match register.width {
            64 => "pair_t".into(),
            width => format!("{}<{width}>", if is_signed(unit) { "int" } else { "bit" }),
        };
        if !register.comment.is_empty() {
            self.declare(format!("// {}", register.comment));
        }
        self.declare(format!(
            "Register<{}, bit<{}>>({}) {};",
            self.cell_type, stateful.index.width, register.size, register.name
        ));
        self.registers.push(format!("{}.{}", self.name, register.name));
    }

    /// Declares the program, and gives the line that runs it.
    pub(super) fn stateful(
        &mut self,
        name: &str,
        Stateful { register, index, cell, result, cases }: &Stateful,
    ) -> String {
        let (alu, case) = (Alu { control: self, cell: *cell, word: self.cell_type.clone() }, &cases[0]);
        let is_cell = |output: &&Expr| output.width == self.spelling.pipeline.fields[*cell].width;
        let result_type = case
            .output
            .as_ref()
            .filter(|output| !is_cell(output))
            .map_or(alu.word.replace("pair_t", "bit<32>"), |output| format!("bit<{}>", output.width));
        let (new, gives_new) =
            (Some(self.spelling.pipeline.field(*cell)), case.write.is_some() && case.write == case.output);
        let parts = if gives_new {
            [("cell", &case.write), ("result", &new)]
        } else {
            [("result", &case.output), ("cell", &case.write)]
        };
        let lines =
            Vec::from_iter(parts.into_iter().filter_map(|(place, value)| Some(alu.assignment(place, value.as_ref()?))));
        let output = if case.output.is_some() { format!(", out {result_type} result") } else { String::new() };
        let apply = format!("void apply(inout {} cell{output})", self.cell_type);
        let lines =
            [vec![format!("{apply} {{")], lines.iter().map(|line| format!("    {line}")).collect(), vec!["}".into()]]
                .concat();
        let register = &self.spelling.pipeline.registers[*register].name;
        self.declare_block(
            format!("RegisterAction<{}, bit<{}>, {result_type}>({register}) {name}_alu =", self.cell_type, index.width),
            &lines,
            "};",
        );
        let run = format!("{name}_alu.execute({})", self.operand(index));
        match result.map(|field| (&self.spelling.whole[field], self.spelling.pipeline.fields[field].width)) {
            Some((field, width)) if result_type.starts_with("int") => format!("{field} = (bit<{width}>){run};"),
            Some((field, _)) => format!("{field} = {run};"),
            None => format!("{run};"),
        }
    }
}
