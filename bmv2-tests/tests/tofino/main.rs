//! The programs for Tofino: their rows on the built-in switch, their refusals, and the real compiler's verdict.

mod compiler;
mod drops;
mod linear_road;
mod refusals;
mod rows;

use p4cep::target::TargetName;

const CHIPS: [TargetName; 2] = [TargetName::Tofino, TargetName::Tofino2];
/// The cases of the corpus that no chip can run.
const REFUSED: [&str; 4] = ["joins", "repeat-and-exact-means", "running-sketch", "windows"];
