//! Tables that the control plane fills. Their keys and parameters are cut to the fields that hold them.

use num_bigint::BigUint;
use p4cep_ir::pipeline::{
    ActionId, Entries, Entry, Expr, FieldId, Lookup, MatchKind, Node, Operation, TableId, Unit, costs, ones,
};
use serde_json::{Map, Value, json};

use super::units::{Control, runs};
use crate::emit::expressions::literal;

/// Where one bit of a key of the pipeline's table went.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Fixed(bool),
    /// The key of the printed table, and the bit of it.
    Key(usize, u32),
}

/// A printed parameter: its name, and the parameter, lowest bit and width that it takes.
type Parameter = (String, usize, u32, u32);

/// How the entries of a table become those of one of its printed copies.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Listing {
    pub table: TableId,
    is_exact: bool,
    keys: Vec<String>,
    sources: Vec<Vec<Source>>,
    actions: Vec<(String, Vec<Parameter>)>,
}

impl Listing {
    /// None for an entry that no packet can match.
    fn entry(&self, priority: usize, entry: Entry) -> Option<Value> {
        let mut keys = vec![(0u32, 0u32); self.keys.len()];
        for (key, sources) in entry.keys.iter().zip(&self.sources) {
            for (bit, source) in (0..).zip(sources).filter(|&(bit, _)| key.mask.bit(bit)) {
                let wanted = key.value.bit(bit);
                match *source {
                    Source::Fixed(fixed) => (fixed == wanted).then_some(())?,
                    Source::Key(key, at) => {
                        let (value, mask) = &mut keys[key];
                        (*mask >> at & 1 == 0 || (*value >> at & 1 == 1) == wanted).then_some(())?;
                        (*value, *mask) = (*value | u32::from(wanted) << at, *mask | 1 << at);
                    }
                }
            }
        }
        let key = |(name, (value, mask)): (&String, (u32, u32))| {
            (name.clone(), if self.is_exact { json!(value) } else { json!([value, mask]) })
        };
        let (action, parameters) = &self.actions[entry.action];
        let argument = |(name, parameter, low, width): &Parameter| {
            let bits: BigUint = &entry.arguments[*parameter] >> low & ones(*width);
            (name.clone(), json!(u32::try_from(bits).expect("a field has at most 32 bits")))
        };
        let mut listed = json!({ "key": Map::from_iter(self.keys.iter().zip(keys).map(key)), "action": action, "data": Map::from_iter(parameters.iter().map(argument)) });
        if !self.is_exact {
            listed["priority"] = priority.into();
        }
        Some(listed)
    }

    /// The lowest priority wins.
    pub(super) fn entries(&self, entries: &Entries) -> Vec<Value> {
        entries.each().enumerate().filter_map(|(priority, entry)| self.entry(priority, entry)).collect()
    }
}

fn parameter_of(value: &Expr) -> Option<(usize, u32, u32)> {
    match &*value.node {
        Node::Parameter(parameter) => Some((*parameter, 0, value.width)),
        Node::Slice(whole, low) => Some((parameter_of(whole)?.0, *low, value.width)),
        Node::Extend { value, .. } => parameter_of(value),
        _ => None,
    }
}

impl Control<'_> {
    pub(super) fn lookup(&mut self, unit: &Unit, lookup: &Lookup, stage: usize) {
        let Lookup { table: id, keys } = lookup;
        let (spelling, table) = (self.spelling, &self.spelling.pipeline.tables[*id]);
        let is_exact = table.keys.iter().all(|&(_, kind)| kind == MatchKind::Exact);
        let (mut printed, mut sources) = (Vec::<(String, FieldId, u32, u32)>::new(), Vec::new());
        for (key, &(declared, _)) in keys.iter().zip(&table.keys) {
            let mut bits = vec![Source::Fixed(false); key.width as usize];
            for (start, piece) in key.pieces() {
                let position = |printed: &[(String, FieldId, u32, u32)], field, bit: u32| {
                    printed
                        .iter()
                        .position(|&(_, other, low, width)| other == field && (low..low + width).contains(&bit))
                };
                if let Some((field, low)) = piece.as_slice() {
                    let new = (low..low + piece.width)
                        .filter(|&bit| position(&printed, field, bit).is_none())
                        .map(|bit| 1 << bit)
                        .sum();
                    for (low, width) in runs(new, false) {
                        printed.push((
                            format!("{}_{}", spelling.pipeline.fields[declared].name, printed.len()),
                            field,
                            low,
                            width,
                        ));
                    }
                }
                for bit in 0..piece.width {
                    bits[(start + bit) as usize] = match piece.as_slice() {
                        Some((field, low)) => position(&printed, field, low + bit)
                            .map(|key| Source::Key(key, low + bit - printed[key].2))
                            .expect("it was just listed"),
                        None => Source::Fixed(piece.value().is_some_and(|value| value.bit(bit.into()))),
                    };
                }
            }
            sources.push(bits);
        }
        self.declare(format!("// {}", table.comment.trim_end_matches(['\\', '/', ' '])));
        let actions = Vec::from_iter(
            table
                .actions
                .iter()
                .zip(&unit.actions)
                .map(|(&action, body)| self.action_of_table(&unit.name, action, body)),
        );
        let kind = if is_exact { "exact" } else { "ternary" };
        let key = |(name, field, low, width): &(String, FieldId, u32, u32)| {
            format!("    {}: {kind} @name(\"{name}\");", spelling.slice(*field, *low, *width))
        };
        let (on_miss, zeros) = (&actions[table.on_miss].0, vec!["0"; actions[table.on_miss].1.len()].join(", "));
        let mut listed = Vec::from_iter(actions.iter().map(|(name, _)| format!("{name};"))).join(" ");
        // The compiler leaves no room beside all possible keys, and a default entry with arguments would need some.
        let all_keys = 1u64.checked_shl(keys.iter().map(|key| key.width).sum());
        let by_default = if is_exact && actions.len() == 1 && all_keys == Some(table.size) {
            listed += " @defaultonly NoAction;";
            "NoAction()".into()
        } else {
            format!("{on_miss}({zeros})")
        };
        let closing = [
            "}".into(),
            format!("actions = {{ {listed} }}"),
            format!("const default_action = {by_default};"),
            format!("size = {};", costs::declared_size(table, lookup)),
        ];
        let lines = Vec::from_iter(["key = {".into()].into_iter().chain(printed.iter().map(key)).chain(closing));
        // A table too large for one stage is left to the compiler to spread.
        let pinned =
            if costs::of(spelling.pipeline, unit).0 == 1 { format!("@stage({stage}) ") } else { String::new() };
        // Otherwise a table that lists every key takes one of the few hash outputs.
        let plain = if is_exact { "@use_hash_action(0) " } else { "" };
        self.declare_block(format!("{pinned}{plain}table {}", unit.name), &lines, "}");
        let actions =
            actions.into_iter().map(|(name, parameters)| (format!("{}.{name}", self.name), parameters)).collect();
        let listing =
            Listing { table: *id, is_exact, keys: printed.into_iter().map(|key| key.0).collect(), sources, actions };
        self.listings.push((format!("{}.{}", self.name, unit.name), listing));
    }

    fn action_of_table(&mut self, table: &str, action: ActionId, body: &[Operation]) -> (String, Vec<Parameter>) {
        let (pipeline, mut parameters, mut declared, mut lines) =
            (self.spelling.pipeline, Vec::new(), Vec::new(), Vec::new());
        for operation in body {
            let Operation::Assign(field, value) = operation else {
                lines.extend(self.operations(table, table, std::slice::from_ref(operation)));
                continue;
            };
            let given = parameter_of(value).map(|(parameter, low, width)| {
                let name = format!("new_{}", pipeline.fields[*field].name);
                declared.push(format!("bit<{}> {name}", value.width));
                parameters.push((name.clone(), parameter, low, width));
                name
            });
            lines.push(format!(
                "{} = {};",
                self.spelling.whole[*field],
                given.unwrap_or_else(|| literal(value.value().expect("it is no parameter")))
            ));
        }
        let (own, text) = (&pipeline.actions[action].name, format!("{action} {}", lines.concat()));
        if let Some((name, _)) = self.shared_actions.iter().find(|(_, known)| *known == text) {
            return (name.clone(), parameters);
        }
        let name = if self.shared_actions.iter().any(|(name, _)| name == own) {
            format!("{table}_{own}")
        } else {
            own.clone()
        };
        self.declare_block(format!("action {name}({})", declared.join(", ")), &lines, "}");
        self.shared_actions.push((name.clone(), text));
        (name, parameters)
    }
}
