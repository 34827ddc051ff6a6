//! `select` and its clauses, which may stand in any order.

use p4cep_ir::diagnostic::Result;

use super::ast::{Aliased, Carried, Emit, Input, Item, Join, Name, Repeat, Select, Window};
use super::cursor::Cursor;

/// SQL that a switch cannot run, with the nearest thing that it can.
const IMPOSSIBLE: [(&str, &str, &str); 7] = [
    ("order", "a switch cannot sort", "use `min` or `max` over a window, or sort the output"),
    ("limit", "a stream has no end to count back from", "use `having count(*) <= N` to keep the first N rows"),
    ("distinct", "a switch cannot keep every row it has seen", "use `group by x emit final`"),
    (
        "cross",
        "a switch cannot pair every row with every other",
        "use `asof join ... on` a key, which reads the latest row",
    ),
    ("full", "a switch cannot keep every unmatched row", "use `left join`"),
    ("right", "a switch cannot keep every unmatched row", "exchange the two sides and use `left join`"),
    ("over", "there are no window functions", "write `group by key window size N` after `from`"),
];

impl Cursor<'_> {
    /// The rest of a `select` after its keyword.
    pub fn select(&mut self, start: usize) -> Result<Select> {
        self.refuse_impossible()?;
        let mut select = Select { items: self.list(Self::item)?, ..Select::default() };
        self.refuse_impossible()?;
        self.require_keyword("from", "write `select a, b from stream`")?;
        select.from = self.list(Self::aliased)?;
        let mut group = None;
        loop {
            self.refuse_impossible()?;
            let clause = self.next_token();
            if let Some(join) = self.join()? {
                if select.repeat.is_some() {
                    return Err(
                        clause.error("a join cannot follow `carry`", "join before `repeat`, or in a later statement")
                    );
                }
                select.joins.push(join);
            } else if self.keyword("to") {
                let name = self.hyphenated_name("a stream's name")?;
                self.once(clause, &mut select.to, name)?;
            } else if self.keyword("where") {
                let test = self.expression()?;
                self.once(clause, &mut select.filter, test)?;
            } else if self.keyword("group by") || self.keyword("partition by") {
                let keys = self.list(Self::expression)?;
                self.once(clause, &mut group, keys)?;
            } else if self.keyword("window") {
                let window = self.window()?;
                self.once(clause, &mut select.window, (window, self.since(clause.start)))?;
            } else if self.keyword("lateness") {
                let Some((Window::Time { lateness, .. }, _)) = &mut select.window else {
                    return Err(
                        clause.error("only a time window has a lateness", "put it after `window tumbling 5 minutes`")
                    );
                };
                let duration = self.duration()?;
                self.once(clause, lateness, duration)?;
            } else if self.keyword("having") {
                let test = self.expression()?;
                self.once(clause, &mut select.having, test)?;
            } else if self.keyword("emit") {
                let emit =
                    [("final", Emit::Final), ("all", Emit::All)].into_iter().find(|(word, _)| self.keyword(word));
                let remedy =
                    "without `emit`, a row is written for each change; `emit final` writes each key once, at the end";
                let (_, emit) = emit.ok_or_else(|| self.expected("`final` or `all`", remedy))?;
                self.once(clause, &mut select.emit, (emit, self.since(clause.start)))?;
            } else if self.keyword("repeat") {
                let repeat = self.repeat()?;
                self.once(clause, &mut select.repeat, repeat)?;
            } else {
                return Ok(Select { group: group.unwrap_or_default(), span: self.since(start), ..select });
            }
        }
    }

    fn refuse_impossible(&self) -> Result<()> {
        match IMPOSSIBLE.iter().find(|(keyword, ..)| self.at_keyword(keyword)) {
            Some((_, cause, remedy)) => Err(self.next_token().error(*cause, *remedy)),
            None => Ok(()),
        }
    }

    fn item(&mut self) -> Result<Item> {
        let start = self.position();
        let of = self.all_fields_of();
        if of.is_some() || self.sign("*") {
            return Ok(Item::All { of, span: self.since(start) });
        }
        let value = self.expression()?;
        let alias = if self.keyword("as") { Some(self.hyphenated_name("a field's name")?) } else { None };
        Ok(Item::Value { value, alias })
    }

    pub fn input(&mut self) -> Result<Input> {
        if !self.sign("(") {
            return Ok(Input::Named(self.stream_name()?));
        }
        let start = self.position();
        self.require_keyword("select", "only a `select` may stand in parentheses here")?;
        let select = self.nested(|cursor| cursor.select(start))?;
        self.require_sign(")", "close the nested query")?;
        Ok(Input::Nested(select.into()))
    }

    fn aliased(&mut self) -> Result<Aliased> {
        let start = self.position();
        let input = self.input()?;
        let alias = self.alias()?;
        Ok(Aliased { input, alias, span: self.since(start) })
    }

    fn alias(&mut self) -> Result<Option<Name>> {
        const CLAUSES: [&str; 19] = [
            "asof",
            "emit",
            "to",
            "where",
            "group",
            "partition",
            "window",
            "having",
            "repeat",
            "join",
            "left",
            "inner",
            "on",
            "select",
            "union",
            "decouple",
            "pattern",
            "define",
            "output",
        ];
        if self.keyword("as") {
            return self.hyphenated_name("a name for the stream").map(Some);
        }
        self.refuse_impossible()?;
        let at_clause = |cursor: &Self| CLAUSES.iter().any(|keyword| cursor.at_keyword(keyword));
        let mark = self.mark();
        let alias = if at_clause(self) { None } else { self.name("").ok() };
        // Without `as`, a word is an alias only where a clause follows. Otherwise it is a misspelt keyword.
        self.refuse_impossible()?;
        if at_clause(self) || self.at_end() || self.rest().starts_with([',', ';', ')']) {
            return Ok(alias);
        }
        self.rewind(mark);
        Ok(None)
    }

    fn join(&mut self) -> Result<Option<Join>> {
        let (mark, start) = (self.mark(), self.position());
        let mut asof = self.keyword("asof");
        let outer = self.keyword("left outer") || self.keyword("left");
        if !outer {
            self.keyword("inner");
        }
        asof = asof || self.keyword("asof");
        if !self.keyword("join") {
            self.rewind(mark);
            return Ok(None);
        }
        let span = self.since(start);
        let right = self.aliased()?;
        self.require_keyword("on", "a switch joins by key only: write `join B on A.key = B.key`")?;
        Ok(Some(Join { right, on: self.expression()?, outer, asof, span }))
    }

    fn window(&mut self) -> Result<Window> {
        if self.keyword("size") || self.keyword("sliding size") {
            Ok(Window::LastRows(self.sum()?))
        } else if self.keyword("tumbling size") {
            Ok(Window::EveryRows(self.sum()?))
        } else if self.keyword("tumbling until") {
            Ok(Window::Until(self.expression()?))
        } else if self.keyword("tumbling") {
            Ok(Window::Time { size: self.duration()?, every: None, lateness: None })
        } else if self.keyword("sliding") {
            let size = self.duration()?;
            self.require_keyword("every", "write `sliding 5 minutes every 1 minute`")?;
            Ok(Window::Time { size, every: Some(self.duration()?), lateness: None })
        } else {
            Err(self
                .expected("`size`, `tumbling` or `sliding`", "write `window size 5` or `window tumbling 5 minutes`"))
        }
    }

    fn repeat(&mut self) -> Result<Repeat> {
        const SHAPE: &str = "write `repeat N times as step carry total = 0 then total + step`";
        let times = self.sum()?;
        self.require_keyword("times as", SHAPE)?;
        let step = self.name("a name for the step's number")?;
        let mut joins = Vec::new();
        while let Some(join) = self.join()? {
            joins.push(join);
        }
        self.require_keyword("carry", SHAPE)?;
        let carried = self.list(|cursor| {
            let name = cursor.name("a name")?;
            cursor.require_sign("=", SHAPE)?;
            let first = cursor.expression()?;
            cursor.require_keyword("then", SHAPE)?;
            Ok(Carried { name, first, next: cursor.expression()? })
        })?;
        Ok(Repeat { times, step, joins, carried })
    }
}
