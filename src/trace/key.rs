//! Finds the traced key in the rows that lead up to a pattern.

use std::collections::HashMap;

use p4cep_lang::plan::{Column, Int, Number, OperatorId, OperatorKind, Plan, StoreId, StreamId, Type, Value, packets};
use p4cep_reference::Row;

use crate::explain::{printable, some_of};

fn decimal(text: &str, scale: u8) -> Option<Int> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (fraction, scale) = (fraction.trim_end_matches('0'), usize::from(scale));
    let digits =
        (fraction.len() <= scale && text.contains(char::is_numeric)).then(|| format!("{whole}{fraction:0<scale$}"));
    digits?.parse::<i128>().ok().map(Int::new)
}

fn value(text: &str, ty: Type) -> Option<Value> {
    Some(match ty {
        Type::Text(_) => Value::Text(text.into()),
        Type::Address => Value::Int(packets::host(text.trim())),
        Type::Number(Number { timestamp: true, scale, .. }) => {
            let nanos = text.trim().parse::<jiff::Timestamp>().ok()?.as_nanosecond();
            Value::Int(Int::new(nanos) * Int::new(10).pow(scale.into()) / 1_000_000_000)
        }
        Type::Number(number) => Value::Int(decimal(text.trim(), number.scale)?),
        Type::Bool | Type::Event(_) => Value::of(text.trim().to_lowercase().parse::<bool>().ok()?),
    })
}

/// The values of a key of several fields are written with commas between them, and a key of none as no text.
pub(super) fn parse(text: &str, columns: &[Column]) -> Option<Row> {
    let parts = Vec::from_iter(text.splitn(columns.len(), ','));
    let fits = parts.len() == columns.len() && (text.is_empty() || !columns.is_empty());
    fits.then(|| parts.iter().zip(columns).map(|(part, column)| value(part, column.ty)).collect())?
}

/// How a key is written, for a message.
pub(super) fn form(columns: &[Column]) -> String {
    let parts = columns.iter().map(|column| format!("{} ({})", printable(&column.name), column.ty.describe()));
    if columns.is_empty() { "nothing, which is written --trace ''".into() } else { some_of(parts, 8, ", ") }
}

/// The way from a named stream to the operator that matches some patterns.
pub(super) struct Way {
    pub store: StoreId,
    pub key: Row,
    /// For the streams on the way that hold the key: its columns.
    columns: HashMap<StreamId, Vec<usize>>,
    pub operators: Vec<OperatorId>,
    /// Where it starts, if no other key's input there can bear on the patterns.
    pub own_input: Option<StreamId>,
}

impl Way {
    /// `writers` has the operators that write each stream.
    pub(super) fn to(plan: &Plan, writers: &[Vec<OperatorId>], last: OperatorId, store: StoreId, key: Row) -> Self {
        let (mut stream, mut operators, mut columns) = (plan.operators[last].input, Vec::new(), HashMap::new());
        let (mut after_entering, mut places, mut is_shared) = (Vec::new(), None::<Vec<usize>>, false);
        while let (&[id], "") = (&writers[stream][..], plan.streams[stream].name.as_str()) {
            let operator = &plan.operators[id];
            after_entering.push(stream);
            places = match (&operator.kind, places) {
                (OperatorKind::Enter { store: entered, keys }, None) if *entered == store => {
                    columns.extend(after_entering.iter().map(|&later| (later, keys.clone())));
                    Some(keys.clone())
                }
                (_, None) if columns.is_empty() => None,
                (OperatorKind::Project(values), Some(places)) => {
                    places.iter().map(|&at| values[at].as_column()).collect()
                }
                (OperatorKind::Filter(_) | OperatorKind::Classify(_) | OperatorKind::MarkRepeats { .. }, places) => {
                    places
                }
                (OperatorKind::Enter { keys, .. }, Some(places)) => {
                    is_shared |= !keys.iter().all(|key| places.contains(key));
                    Some(places)
                }
                _ => break,
            };
            stream = operator.input;
            operators.push(id);
            columns.extend(places.clone().map(|places| (stream, places)));
        }
        let is_own = writers[stream].is_empty() && columns.contains_key(&stream) && !is_shared;
        Self { store, key, columns, operators, own_input: is_own.then_some(stream) }
    }

    /// Whether this row of the stream is known to have the key.
    pub(super) fn has_key(&self, stream: StreamId, row: &Row) -> bool {
        self.columns
            .get(&stream)
            .is_some_and(|places| places.iter().map(|&at| row.get(at)).eq(self.key.iter().map(Some)))
    }
}
