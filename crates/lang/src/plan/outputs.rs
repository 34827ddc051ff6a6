//! `decouple`, `OUTPUT`, and which streams leave the query.

use p4cep_ir::diagnostic::{Result, suggest};

use super::chain::Chain;
use super::planner::{Planner, read_names};
use super::resolve::Scope;
use super::*;
use crate::syntax::ast::{self, Comparison, Input, Name, Statement};

pub(super) fn decouple(planner: &mut Planner, input: &Input, by: &ast::Expr, span: Span) -> Result<StreamId> {
    let stream = planner.input(input)?;
    declarations::require_whole_rows(planner, stream, span)?;
    let value = planner.resolver(&planner.scope_of(stream, input, None)).value(by)?;
    let fields = planner.plan.streams[stream].columns.len();
    let mut chain = Chain { stream, span };
    let column = planner.extend(&mut chain, &[value])[0];
    let fields_and_value = planner.named_columns(chain.stream);
    planner.project(&mut chain, fields_and_value);
    planner.splits.insert(chain.stream, (column, column < fields, Vec::new()));
    Ok(chain.stream)
}

pub(super) fn decoupled_part(planner: &mut Planner, prefix: &Name, text: &str) -> Result<StreamId> {
    let stream = planner.stream(prefix)?;
    let Some(&(column, ..)) = planner.splits.get(&stream) else {
        return Err(prefix
            .span
            .error(format!("`{}` is not decoupled", prefix.text), "write `decouple S to PREFIX by FIELD;`"));
    };
    let split = planner.plan.streams[stream].column(column);
    let value = value_in_name(planner, text, split.ty, prefix.span)?;
    planner.splits.entry(stream).and_modify(|(.., read)| read.push(value.clone()));
    let mut chain = Chain { stream, span: prefix.span };
    planner.filter(&mut chain, Expr::test(ExprKind::In(split, vec![(value.clone(), value)])));
    let part = &mut planner.plan.streams[chain.stream];
    part.name = format!("{}:{text}", prefix.text);
    Ok(chain.stream)
}

/// The value that ends the name of a part of a decoupled stream.
fn value_in_name(planner: &Planner, text: &str, ty: Type, span: Span) -> Result<Value> {
    let written = match ty {
        Type::Number(Number { timestamp: false, .. }) | Type::Bool => crate::syntax::parse_value(text).ok(),
        _ => Some(ast::Expr { kind: ast::ExprKind::Text(text.into()), span }),
    };
    let value =
        written.and_then(|written| planner.resolver(&Scope::default()).constant_like(&written, ty).ok().flatten());
    let Some(value) = value else {
        return Err(span.error(format!("`{text}` is not {}", ty.describe()), "name a value of the field"));
    };
    Ok(value)
}

pub(super) fn assign_ports(planner: &mut Planner) -> Result<()> {
    for (part, &port) in &planner.bindings.ports {
        let (prefix, text) = part.split_once(':').unwrap_or_default();
        let is_read = planner.plan.streams.iter().any(|stream| stream.name == *part);
        let found = planner
            .plan
            .outputs
            .iter()
            .enumerate()
            .find(|(_, output)| output.name.eq_ignore_ascii_case(prefix) && !is_read);
        let Some((output, ty)) = found.and_then(|(index, output)| Some((index, output.columns[output.split?.0].ty)))
        else {
            let remedy = "name a value of a decoupled stream that no statement reads, as in --port company:AAPL=3";
            return Err(
                Span::default().error(format!("--port names `{part}`, which is no part of a decoupled output"), remedy)
            );
        };
        let value = value_in_name(planner, text, ty, Span::default())?;
        planner.plan.outputs[output].ports.push((value, port));
    }
    Ok(())
}

pub(super) fn choose_outputs(planner: &mut Planner, written: Vec<(StreamId, Span)>) -> Result<()> {
    let listed =
        planner.statements.iter().filter_map(|s| if let Statement::Output(names) = s { Some(names) } else { None });
    let listed: Vec<&Name> = listed.flatten().collect();
    for name in &listed {
        let stem = name.text.split(':').next().unwrap_or_default().to_lowercase();
        if !planner.named.contains_key(&stem) && !planner.writers.contains_key(&name.text.to_lowercase()) {
            let remedy = suggest(&name.text, planner.writers.keys().map(String::as_str), "streams");
            return Err(name.span.error(format!("no statement writes `{}`", name.text), remedy));
        }
        let stream = planner.stream(name)?;
        if !planner.plan.outputs.iter().any(|output| output.name == planner.plan.streams[stream].name) {
            output(planner, stream, Vec::new(), name.span);
        }
    }
    let read: Vec<&Name> = planner.statements.iter().flat_map(read_names).collect();
    for (stream, span) in written.into_iter().filter(|_| listed.is_empty()) {
        if !read.iter().any(|name| name.is(&planner.plan.streams[stream].name)) {
            let read_parts = planner.splits.get(&stream).map(|(.., read)| read.clone());
            output(planner, stream, read_parts.unwrap_or_default(), span);
        }
    }
    if planner.plan.outputs.is_empty() {
        return Err(Span::default().error("this query has no output", "add a `PATTERN` or a `select`"));
    }
    Ok(())
}

/// Writes a stream out, but for these values of the field that splits it.
pub(super) fn output(planner: &mut Planner, stream: StreamId, except: Vec<Value>, span: Span) {
    let Stream { name, columns, .. } = planner.plan.streams[stream].clone();
    let split = planner.splits.get(&stream).map(|&(column, is_field, _)| (column, is_field));
    let mut chain = Chain { stream, span };
    if let Some((column, _)) = split {
        let value = planner.plan.streams[stream].column(column);
        let differs = |other| {
            Expr::compare(Comparison::NotEqual, value.clone(), Expr::literal(other, value.ty)).or(Value::of(true))
        };
        if let Some(unread) = Expr::all(except.into_iter().map(differs).collect()) {
            planner.filter(&mut chain, unread);
        }
    }
    planner.add_operator(chain.stream, OperatorKind::Output(planner.plan.outputs.len()), None, span);
    planner.plan.outputs.push(Output { name, columns, split, ports: Vec::new() });
}
