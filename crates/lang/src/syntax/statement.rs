//! The statements of a file, and declarations.

use p4cep_ir::diagnostic::{Result, suggest};

use super::ast::{Declaration, Field, Name, Statement};
use super::cursor::Cursor;

const OPENINGS: [&str; 10] =
    ["DEFINE", "PATTERN", "select", "union", "decouple", "STREAM", "TABLE", "PARAM", "OUTPUT", "IDLE TIMEOUT"];

impl Cursor<'_> {
    pub fn statements(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        while !self.at_end() {
            if self.sign(";") {
                continue;
            }
            let statement = self.statement()?;
            if !matches!(statement, Statement::Define(_) | Statement::Pattern(_)) && !self.at_end() {
                self.require_sign(";", "end the statement with `;`, or check the spelling of this clause")?;
            }
            statements.push(statement);
        }
        Ok(statements)
    }

    fn statement(&mut self) -> Result<Statement> {
        let start = self.position();
        Ok(if self.keyword("define") {
            Statement::Define(self.predicates()?)
        } else if self.keyword("pattern") {
            Statement::Pattern(self.pattern(start)?.into())
        } else if self.keyword("select") {
            Statement::Select(self.select(start)?.into())
        } else if self.keyword("union") {
            self.union(start)?
        } else if self.keyword("decouple") {
            self.decouple(start)?
        } else if self.keyword("stream") {
            Statement::Stream(self.declaration()?)
        } else if self.keyword("table") {
            Statement::Table(self.declaration()?)
        } else if self.keyword("param") {
            let name = self.name("the parameter's name")?;
            self.require_sign("=", "write `PARAM name = value;`")?;
            Statement::Param(name, self.expression()?)
        } else if self.keyword("output") {
            Statement::Output(self.list(Self::stream_name)?)
        } else if self.keyword("idle timeout") {
            Statement::IdleTimeout(self.duration()?)
        } else {
            let found = self.rest().split_whitespace().next().unwrap_or_default();
            let found: String = found.chars().take(40).collect();
            return Err(self.expected("a statement", &suggest(&found, OPENINGS, "statements")));
        })
    }

    fn union(&mut self, start: usize) -> Result<Statement> {
        let mut inputs = vec![self.input()?];
        while self.keyword("and") || self.sign(",") {
            inputs.push(self.input()?);
        }
        if inputs.len() == 1 {
            return Err(self.expected("`and`", "write `union A and B to C;`"));
        }
        let to = if self.keyword("to") { Some(self.hyphenated_name("a stream's name")?) } else { None };
        Ok(Statement::Union { inputs, to, span: self.since(start) })
    }

    fn decouple(&mut self, start: usize) -> Result<Statement> {
        const SHAPE: &str = "write `decouple STREAM to PREFIX by FIELD;`";
        let input = self.input()?;
        self.require_keyword("to", SHAPE)?;
        let prefix = self.hyphenated_name("a prefix for the new streams")?;
        self.require_keyword("by", SHAPE)?;
        Ok(Statement::Decouple { input, prefix, by: self.expression()?, span: self.since(start) })
    }

    fn declaration(&mut self) -> Result<Declaration> {
        const SHAPE: &str = "list the fields as `(name TYPE, name TYPE)`";
        let name = self.hyphenated_name("a name")?;
        let (mut fields, mut primary_key) = (Vec::new(), Vec::new());
        self.require_sign("(", SHAPE)?;
        self.list(|cursor| {
            if cursor.keyword("primary key") {
                cursor.require_sign("(", "write `PRIMARY KEY (field)`")?;
                primary_key.extend(cursor.list(Self::field_name)?);
                return cursor.require_sign(")", "close the list of key fields");
            }
            let name = cursor.field_name()?;
            let type_name = cursor.name("a type")?;
            if type_name.is("double") {
                cursor.keyword("precision");
            }
            let type_arguments = if cursor.sign("(") { cursor.arguments()? } else { Vec::new() };
            let nullable = !cursor.keyword("not null") && cursor.keyword("null");
            if cursor.keyword("primary key") {
                primary_key.push(name.clone());
            }
            fields.push(Field { name, type_name, type_arguments, nullable });
            Ok(())
        })?;
        self.require_sign(")", SHAPE)?;
        let time = if self.keyword("time") { Some(self.field_name()?) } else { None };
        let size = if self.keyword("size") { Some(self.sum()?) } else { None };
        Ok(Declaration { name, fields, primary_key, time, size })
    }

    fn field_name(&mut self) -> Result<Name> {
        let mut name = self.hyphenated_name("a field's name")?;
        for part in self.path_after_dots()? {
            name = Name { text: format!("{}.{}", name.text, part.text), span: name.span.to(part.span) };
        }
        Ok(name)
    }
}
