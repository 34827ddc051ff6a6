//! Tables, and selects from them. Each has a plan of its own, which runs on its file when the table is loaded.

use p4cep_ir::diagnostic::{Result, suggest};

use super::aggregates::{Aggregates, find_all, is_aggregate_call};
use super::chain::Chain;
use super::planner::Planner;
use super::select::{aliases, results};
use super::*;
use crate::syntax::ast::{Declaration, Input, Name, Select, Statement};

impl<'a> Planner<'a> {
    pub fn is_table(&self, name: &str) -> bool {
        self.table_definition(name).is_some()
    }

    /// The declared table behind a name, and the `select` that derives this one from it.
    fn table_definition(&self, name: &str) -> Option<(&'a Declaration, Option<&'a Select>)> {
        let declared =
            |name: &str| self.declaration(name).and_then(|(declared, is_table)| is_table.then_some(declared));
        match self.writers.get(&name.to_lowercase()).map(Vec::as_slice) {
            None => Some((declared(name)?, None)),
            Some([Statement::Select(select)]) => match select.from.as_slice() {
                [from] if select.to.is_some() => match &from.input {
                    Input::Named(base) => Some((declared(&base.text)?, Some(select))),
                    Input::Nested(_) => None,
                },
                _ => None,
            },
            Some(_) => None,
        }
    }

    pub fn table(&mut self, name: &Name) -> Result<TableId> {
        if let Some(known) = self.plan.tables.iter().position(|table| name.is(&table.name)) {
            return Ok(known);
        }
        let (declared, select) = self.table_definition(&name.text).expect("the caller saw that it is a table");
        let no_bindings = Bindings::default();
        let mut loader = Planner::new(&[], &no_bindings, std::mem::take(&mut self.upgrade), self.plan.texts.clone())?;
        loader.parameters = self.parameters.clone();
        let mut layout = self.layout(declared)?;
        layout.iter_mut().for_each(|column| self.plan.texts.adopt(column, true));
        let stream = loader.add_source(&declared.name, layout, None)?;
        let mut chain = Chain { stream, span: select.map_or(declared.name.span, |select| select.span) };
        let keys = match select {
            Some(select) => loader.aggregate_file(&mut chain, select)?,
            None => loader.primary_key(&chain, declared, name)?,
        };
        let rows = loader.rows(&chain).clone();
        if let Some(&key) = keys.iter().find(|&&key| rows.columns[key].nullable) {
            let cause = format!("`{}` is a key of the table, and may be null", rows.columns[key].name);
            return Err(chain.span.error(cause, "declare it without NULL, or give it a value with `coalesce`"));
        }
        let order = keys.iter().copied().chain((0..rows.columns.len()).filter(|column| !keys.contains(column)));
        loader.project(
            &mut chain,
            order.map(|column| (rows.columns[column].name.clone(), rows.column(column))).collect(),
        );
        loader.output(chain.stream, Vec::new(), chain.span);
        self.upgrade = std::mem::take(&mut loader.upgrade);
        self.plan.tables.push(Table {
            name: select.and_then(|select| select.to.as_ref()).unwrap_or(&declared.name).text.clone(),
            file: declared.name.text.clone(),
            keys: keys.len(),
            columns: loader.rows(&chain).columns.clone(),
            size: declared.size.as_ref().map(|size| self.whole_number(size, 1..=1 << 30)).transpose()?,
            span: chain.span,
            loader: loader.finish(),
        });
        Ok(self.plan.tables.len() - 1)
    }

    fn primary_key(&self, chain: &Chain, declared: &Declaration, used: &Name) -> Result<Vec<usize>> {
        if declared.primary_key.is_empty() {
            let remedy = "declare `PRIMARY KEY (field)`, or join a `select ... group by` from the table";
            return Err(used.span.error(format!("`{}` has no key to find a row by", used.text), remedy));
        }
        let columns = &self.rows(chain).columns;
        let find = |key: &Name| {
            columns.iter().position(|column| key.is(&column.name)).ok_or_else(|| {
                let remedy = suggest(&key.text, columns.iter().map(|column| column.name.as_str()), "fields");
                key.span.error(format!("there is no field `{}`", key.text), remedy)
            })
        };
        Ok(declared.primary_key.iter().map(find).collect::<Result<indexmap::IndexSet<_>>>()?.into_iter().collect())
    }

    /// Plans a `select` over a whole file, and gives the columns of its keys.
    fn aggregate_file(&mut self, chain: &mut Chain, select: &Select) -> Result<Vec<usize>> {
        let misshapen = || {
            let remedy = "write `select KEYS, AGGREGATES from TABLE to NAME where ... group by KEYS;`";
            select.span.error("a select from a table makes a table, with one row for each key", remedy)
        };
        if select.group.is_empty() || select.window.is_some() || select.repeat.is_some() || !select.joins.is_empty() {
            return Err(misshapen());
        }
        let mut scope = self.scope_of(chain.stream, &select.from[0].input, select.from[0].alias.as_ref());
        scope.aliases = aliases(select);
        self.filter_by(chain, &scope, &Vec::from_iter(&select.filter))?;
        let keys = self.group_keys(&scope, select)?;
        let calls = find_all(&results(select), &is_aggregate_call);
        let aggregates = self.aggregates(chain, &scope, &calls, Aggregates::over(u32::MAX.into()))?;
        let columns = self.extend(chain, &keys);
        self.drop_nulls(chain, &columns);
        let columns = Vec::from_iter(columns.into_iter().map(|key| self.rows(chain).column(key)));
        let window = Window { time: self.extend(chain, &[Expr::integer(0)])[0], ..Window::at_end(chain.span) };
        self.close_windows(chain, "groups", &columns, window, &aggregates)?;
        let scope = self.scope_after_window(chain, &scope, &keys, &aggregates);
        self.finish_select(chain, &scope, select)?;
        let Some(Operator { kind: OperatorKind::Project(fields), .. }) = self.plan.operators.last() else {
            unreachable!("a select ends so")
        };
        let selected =
            |key: usize| fields.iter().position(|field| field.as_column() == Some(key)).ok_or_else(misshapen);
        (0..keys.len()).map(selected).collect()
    }
}
