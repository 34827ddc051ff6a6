//! Rewrites a query of release 0.1 so that it means today what it meant then. CHANGELOG.md lists the same steps.
//!
//! The planner knows where a meaning has changed. Where it is asked to, it notes the step there and plans on as if
//! the step had been taken.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;

use p4cep_ir::diagnostic::{Result, Span};

use super::planner::Planner;
use super::{Bindings, shadows};

/// Where two edits stand at one place, what closes an inner expression goes first, and what opens one last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    Closing { start: Reverse<usize> },
    Other,
    Opening { end: Reverse<usize> },
    Replacing { end: usize },
}

/// The edits, each with its place and its text. None unless the query is being upgraded.
#[derive(Default)]
pub struct Upgrade(Option<RefCell<BTreeSet<(usize, Order, String)>>>);

/// Each method notes a step. It gives false if the query is today's, and so takes none.
impl Upgrade {
    fn edit(&self, at: usize, order: Order, text: &str) -> bool {
        self.0.as_ref().map(|edits| edits.borrow_mut().insert((at, order, text.into()))).is_some()
    }

    pub fn replace(&self, span: Span, text: &str) -> bool {
        self.edit(span.start, Order::Replacing { end: span.end }, text)
    }

    pub fn insert(&self, at: usize, text: &str) -> bool {
        self.edit(at, Order::Other, text)
    }

    pub fn wrap(&self, Span { start, end }: Span, before: &str, after: &str) -> bool {
        self.edit(start, Order::Opening { end: Reverse(end) }, before)
            && self.edit(end, Order::Closing { start: Reverse(start) }, after)
    }
}

fn apply(upgrade: Upgrade, source: &str) -> String {
    let (mut text, mut done) = (String::new(), 0);
    for (start, order, new) in upgrade.0.unwrap_or_default().into_inner() {
        text = text + &source[done.min(start)..start] + &new;
        done = done.max(if let Order::Replacing { end } = order { end } else { start });
    }
    text + &source[done..]
}

pub fn upgraded(source: &str, bindings: &Bindings) -> Result<String> {
    let statements = crate::syntax::parse(source)?;
    let mut planner = Planner::new(&statements, bindings, Upgrade(Some(RefCell::default())), Default::default())?;
    planner.plan_statements()?;
    let upgrade = std::mem::take(&mut planner.upgrade);
    shadows::allow_all(&mut planner.finish().predicates, &upgrade);
    Ok(apply(upgrade, source))
}
