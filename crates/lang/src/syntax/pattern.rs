//! `DEFINE` and `PATTERN`.

use p4cep_ir::diagnostic::Result;

use super::ast::{Count, Events, Expr, Name, Pattern};
use super::cursor::Cursor;

impl Cursor<'_> {
    pub fn predicates(&mut self) -> Result<Vec<(Name, Expr)>> {
        let mut predicates = Vec::new();
        loop {
            let name = self.name("a predicate's name")?;
            self.require_keyword("as", "write `NAME AS (Payload = /regex/)`")?;
            predicates.push((name, self.expression()?));
            self.sign(",");
            let mark = self.mark();
            let another = self.name("").is_ok() && (self.at_keyword("as") || self.rest().starts_with('('));
            self.rewind(mark);
            if !another || ["pattern", "select", "union", "decouple"].iter().any(|keyword| self.at_keyword(keyword)) {
                return Ok(predicates);
            }
        }
    }

    pub fn pattern(&mut self, start: usize) -> Result<Pattern> {
        let name = self.hyphenated_name("the pattern's name")?;
        self.require_sign("(", "write `PATTERN name (A B+ C)`")?;
        let body = self.group()?;
        let (mut from, mut filter, mut partition, mut within, mut skip) = (None, None, None, None, None);
        let mut lateness = None;
        loop {
            let clause = self.next_token();
            if self.keyword("from") {
                let input = self.input()?;
                self.once(clause, &mut from, input)?;
            } else if self.keyword("where") {
                let test = self.expression()?;
                self.once(clause, &mut filter, test)?;
            } else if self.keyword("partition by") {
                let keys = self.list(Self::expression)?;
                self.once(clause, &mut partition, keys)?;
            } else if self.keyword("within") {
                let duration = self.duration()?;
                self.once(clause, &mut within, duration)?;
            } else if self.keyword("lateness") {
                let duration = self.duration()?;
                self.once(clause, &mut lateness, duration)?;
            } else if self.keyword("after") {
                let past = !self.keyword("match skip to next row");
                if past {
                    self.require_keyword("match skip past last row", "write `AFTER MATCH SKIP PAST LAST ROW`")?;
                }
                self.once(clause, &mut skip, past)?;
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
                    span: self.since(start),
                });
            }
        }
    }

    /// The rest of a group after its opening parenthesis.
    fn group(&mut self) -> Result<Events> {
        self.nested(|cursor| {
            let mut choices = vec![cursor.sequence()?];
            while cursor.sign("|") {
                choices.push(cursor.sequence()?);
            }
            cursor.require_sign(")", "close the pattern's parenthesis")?;
            Ok(Events::Choice(choices))
        })
    }

    fn sequence(&mut self) -> Result<Events> {
        let mut parts = vec![self.repetition()?];
        while !self.at_end() && !self.rest().starts_with(['|', ')', ';']) && !self.at_keyword("pattern") {
            parts.push(self.repetition()?);
        }
        Ok(Events::Sequence(parts))
    }

    fn repetition(&mut self) -> Result<Events> {
        let body = self.event()?;
        let (min, max) = if self.sign("?") {
            (Count::Fixed(0), Some(Count::Fixed(1)))
        } else if self.sign("*") {
            (Count::Fixed(0), None)
        } else if self.sign("+") {
            (Count::Fixed(1), None)
        } else if self.sign("{") {
            let bounds = self.bounds()?;
            self.require_sign("}", "write `{3}`, `{3,}` or `{3,5}`")?;
            bounds
        } else {
            return Ok(body);
        };
        // A lazy repetition ends on the same events as a greedy one.
        self.sign("?");
        Ok(Events::Repeat { body: body.into(), min, max })
    }

    fn bounds(&mut self) -> Result<(Count, Option<Count>)> {
        let min = if self.rest().starts_with(',') { Count::Fixed(0) } else { Count::Written(self.sum()?) };
        if !self.sign(",") {
            return Ok((min.clone(), Some(min)));
        }
        Ok((min, if self.rest().starts_with('}') { None } else { Some(Count::Written(self.sum()?)) }))
    }

    fn event(&mut self) -> Result<Events> {
        if self.sign("(") {
            return self.group();
        }
        if self.sign(".") {
            return Ok(Events::Class { ranges: Vec::new(), negated: true });
        }
        if !self.sign("[") {
            let name = self.predicate_name()?;
            return Ok(Events::Class { ranges: vec![(name.clone(), name)], negated: false });
        }
        let negated = self.sign("^");
        let mut ranges = Vec::new();
        while ranges.is_empty() || !self.sign("]") {
            let first = self.predicate_name()?;
            let last = if self.sign("-") { self.predicate_name()? } else { first.clone() };
            ranges.push((first, last));
            self.sign(",");
        }
        Ok(Events::Class { ranges, negated })
    }

    fn predicate_name(&mut self) -> Result<Name> {
        let remedy = "a pattern is made of names, `.`, `[A B]`, `( )`, `|`, `?`, `*`, `+` and `{n,m}`";
        self.name("").map_err(|_| self.expected("a predicate's name", remedy))
    }
}
