//! `DEFINE` and `PATTERN`.

use p4cep_ir::diagnostic::Result;

use super::ast::{Count, Events, Expr, Name, Pattern};
use super::cursor::Cursor;
use super::select;

pub(super) fn predicates(cursor: &mut Cursor) -> Result<Vec<(Name, Expr)>> {
    let mut predicates = Vec::new();
    loop {
        let name = cursor.name("a predicate's name")?;
        cursor.require_keyword("as", "write `NAME AS (Payload = /regex/)`")?;
        predicates.push((name, cursor.expression()?));
        cursor.sign(",");
        let mark = cursor.mark();
        let another = cursor.name("").is_ok() && (cursor.at_keyword("as") || cursor.rest().starts_with('('));
        cursor.rewind(mark);
        if !another || ["pattern", "select", "union", "decouple"].iter().any(|keyword| cursor.at_keyword(keyword)) {
            return Ok(predicates);
        }
    }
}

pub(super) fn pattern(cursor: &mut Cursor, start: usize) -> Result<Pattern> {
    let name = cursor.hyphenated_name("the pattern's name")?;
    cursor.require_sign("(", "write `PATTERN name (A B+ C)`")?;
    let body = group(cursor)?;
    let (mut from, mut filter, mut partition, mut within, mut skip) = (None, None, None, None, None);
    let mut lateness = None;
    loop {
        let clause = cursor.next_token();
        if cursor.keyword("from") {
            let input = select::input(cursor)?;
            cursor.once(clause, &mut from, input)?;
        } else if cursor.keyword("where") {
            let test = cursor.expression()?;
            cursor.once(clause, &mut filter, test)?;
        } else if cursor.keyword("partition by") {
            let keys = cursor.list(Cursor::expression)?;
            cursor.once(clause, &mut partition, keys)?;
        } else if cursor.keyword("within") {
            let duration = cursor.duration()?;
            cursor.once(clause, &mut within, duration)?;
        } else if cursor.keyword("lateness") {
            let duration = cursor.duration()?;
            cursor.once(clause, &mut lateness, duration)?;
        } else if cursor.keyword("after") {
            let past = !cursor.keyword("match skip to next row");
            if past {
                cursor.require_keyword("match skip past last row", "write `AFTER MATCH SKIP PAST LAST ROW`")?;
            }
            cursor.once(clause, &mut skip, past)?;
        } else {
            let (partition, skip_past_last_row) = (partition.unwrap_or_default(), skip.unwrap_or_default());
            return Ok(Pattern {
                name,
                body,
                from,
                filter,
                partition,
                within,
                lateness,
                skip_past_last_row,
                span: cursor.since(start),
            });
        }
    }
}

/// The rest of a group after its opening parenthesis.
fn group(cursor: &mut Cursor) -> Result<Events> {
    cursor.nested(|cursor| {
        let mut choices = vec![sequence(cursor)?];
        while cursor.sign("|") {
            choices.push(sequence(cursor)?);
        }
        cursor.require_sign(")", "close the pattern's parenthesis")?;
        Ok(Events::Choice(choices))
    })
}

fn sequence(cursor: &mut Cursor) -> Result<Events> {
    let mut parts = vec![repetition(cursor)?];
    while !cursor.at_end() && !cursor.rest().starts_with(['|', ')', ';']) && !cursor.at_keyword("pattern") {
        parts.push(repetition(cursor)?);
    }
    Ok(Events::Sequence(parts))
}

fn repetition(cursor: &mut Cursor) -> Result<Events> {
    let body = event(cursor)?;
    let (min, max) = if cursor.sign("?") {
        (Count::Fixed(0), Some(Count::Fixed(1)))
    } else if cursor.sign("*") {
        (Count::Fixed(0), None)
    } else if cursor.sign("+") {
        (Count::Fixed(1), None)
    } else if cursor.sign("{") {
        let bounds = bounds(cursor)?;
        cursor.require_sign("}", "write `{3}`, `{3,}` or `{3,5}`")?;
        bounds
    } else {
        return Ok(body);
    };
    // A lazy repetition ends on the same events as a greedy one.
    cursor.sign("?");
    Ok(Events::Repeat { body: body.into(), min, max })
}

fn bounds(cursor: &mut Cursor) -> Result<(Count, Option<Count>)> {
    let min = if cursor.rest().starts_with(',') { Count::Fixed(0) } else { Count::Written(cursor.sum()?) };
    if !cursor.sign(",") {
        return Ok((min.clone(), Some(min)));
    }
    Ok((min, if cursor.rest().starts_with('}') { None } else { Some(Count::Written(cursor.sum()?)) }))
}

fn event(cursor: &mut Cursor) -> Result<Events> {
    if cursor.sign("(") {
        return group(cursor);
    }
    if cursor.sign(".") {
        return Ok(Events::Class { ranges: Vec::new(), negated: true });
    }
    if !cursor.sign("[") {
        let name = predicate_name(cursor)?;
        return Ok(Events::Class { ranges: vec![(name.clone(), name)], negated: false });
    }
    let negated = cursor.sign("^");
    let mut ranges = Vec::new();
    while ranges.is_empty() || !cursor.sign("]") {
        let first = predicate_name(cursor)?;
        let last = if cursor.sign("-") { predicate_name(cursor)? } else { first.clone() };
        ranges.push((first, last));
        cursor.sign(",");
    }
    Ok(Events::Class { ranges, negated })
}

fn predicate_name(cursor: &mut Cursor) -> Result<Name> {
    let remedy = "a pattern is made of names, `.`, `[A B]`, `( )`, `|`, `?`, `*`, `+` and `{n,m}`";
    cursor.name("").map_err(|_| cursor.expected("a predicate's name", remedy))
}
