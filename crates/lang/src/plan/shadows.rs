//! Finds a `Payload` predicate that another takes its plainest matches from, which is never what its author meant.

use p4cep_ir::diagnostic::Result;

use super::upgrade::Upgrade;
use super::{Expr, ExprKind, PacketPredicate};
use crate::automata::rivals::rival_of;
use crate::automata::scanner::{Rule, Scanner};

pub fn rules_of(predicates: &[PacketPredicate]) -> Vec<Rule<'_>> {
    predicates.iter().map(|predicate| Rule { regex: &predicate.regex, guarded: predicate.guard.is_some() }).collect()
}

fn tests(predicate: &PacketPredicate) -> &[Expr] {
    match &predicate.guard {
        Some(guard) => match &*guard.kind {
            ExprKind::All(tests) => tests,
            _ => std::slice::from_ref(guard),
        },
        None => &[],
    }
}

/// The loser and the winner. A winner must pass its field tests wherever the loser does, and `AND true` opts it out.
fn shadowed<'a>(
    predicates: &'a [PacketPredicate],
    scanner: &'a Scanner,
) -> impl Iterator<Item = [&'a PacketPredicate; 2]> {
    let rules = rules_of(predicates);
    (0..predicates.len()).filter(|_| predicates.len() > 1).filter_map(move |loser| {
        let is_implied = |test: &Expr| test.constant().is_none() && tests(&predicates[loser]).contains(test);
        let always_competes = |other: usize| tests(&predicates[other]).iter().all(is_implied);
        let has_regex = predicates[loser].regex != regex_syntax::hir::Hir::empty();
        let winner = has_regex.then(|| rival_of(scanner, loser, rules[loser], always_competes))??;
        Some([&predicates[loser], &predicates[winner]])
    })
}

/// `scanner` is that of all the predicates.
pub fn check(predicates: &[PacketPredicate], scanner: &Scanner) -> Result<()> {
    let Some([loser, winner]) = shadowed(predicates, scanner).next() else { return Ok(()) };
    let (lost, won) = (&loser.name, &winner.name);
    Err(loser.span.error(
        format!("the shortest matches of `{lost}` all go to `{won}`, whose match ends first or is declared first"),
        format!(
            "a segment is an event of one predicate only, so make `{won}` match further on, as in `/^GET [^ ]* HTTP/`, \
             and declare `{lost}` first; if this is meant, add `AND true` to `{won}`"
        ),
    ))
}

pub fn allow_all(predicates: &mut [PacketPredicate], upgrade: &Upgrade) {
    // A loser may have several winners, of which each round finds one.
    while let Ok(scanner) = Scanner::new(&rules_of(predicates)) {
        let winners = Vec::from_iter(shadowed(predicates, &scanner).map(|[_, winner]| winner.span));
        if winners.is_empty() {
            return;
        }
        for winner in predicates.iter_mut().filter(|predicate| winners.contains(&predicate.span)) {
            upgrade.wrap(winner.definition, "(", ") AND true");
            winner.guard = Expr::all([tests(winner), &[Expr::truth(true)]].concat());
        }
    }
}
