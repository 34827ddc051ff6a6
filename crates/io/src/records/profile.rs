//! What the values of one undeclared column have in common.

use std::net::IpAddr;

use p4cep_ir::record::{Findings, Inferred, Kind, field_name, number, time};

use super::convention::{AMBIGUOUS_DATE, AMBIGUOUS_NUMBER, COMMA, POINT, Way};
use super::extent::Extent;
use super::field::{boolean, complaint, text_of};
use super::rows::Cell;
use super::spellings::Spellings;
use super::words::Clock;

/// So many values decide what a column mostly holds. The odd ones among them, and after them, do not.
const VOTES: usize = 15;

/// The kinds that are still possible, under each convention where there are two.
#[derive(Clone, Copy, PartialEq)]
struct Possible {
    numbers: [Option<Extent>; 2],
    times: [bool; 2],
    truth: bool,
    address: bool,
}

impl Possible {
    const NOTHING: Self = Self { numbers: [None; 2], times: [false; 2], truth: false, address: false };
}

#[derive(Clone, PartialEq)]
pub(super) struct Profile {
    pub name: String,
    pub findings: Findings,
    possible: Possible,
    /// Among the first values: how many are of no possible kind, and for each other its unit as a time.
    words: usize,
    epochs: Vec<Option<u8>>,
    spellings: Spellings,
    ambiguous_number: Option<(String, bool)>,
    ambiguous_date: Option<String>,
    clock: Clock,
}

impl Profile {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: field_name(name),
            findings: Findings::default(),
            possible: Possible { numbers: [Some(Extent::default()); 2], times: [true; 2], truth: true, address: true },
            words: 0,
            epochs: Vec::new(),
            spellings: Spellings::default(),
            ambiguous_number: None,
            ambiguous_date: None,
            clock: Clock::NEW,
        }
    }

    #[inline]
    pub(super) fn add(&mut self, cell: Cell, line: u64) {
        match cell.bytes() {
            _ if cell.is_null() => self.findings.has_nulls = true,
            Some(value) if value.len() <= self.findings.longest && self.is_nothing_new(value, cell) => {}
            _ => self.examine(cell, line),
        }
    }

    fn is_text(&self) -> bool {
        self.words * 2 > VOTES
    }

    /// A quick test for the many values that are plain and no larger than earlier ones.
    fn is_nothing_new(&mut self, value: &[u8], cell: Cell) -> bool {
        let Possible { numbers, times, .. } = &self.possible;
        if self.is_text() || self.words + self.epochs.len() < VOTES {
            self.is_text()
        } else if numbers.iter().any(Option::is_some) {
            let whole = value.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let point_known = numbers[COMMA].is_none() || matches!(cell, Cell::Literal(_));
            let decimals = match &value[whole..] {
                [] => 0,
                [b'.', fraction @ ..] if point_known && fraction.iter().all(u8::is_ascii_digit) => {
                    fraction.len().max(1)
                }
                _ => return false,
            };
            let is_plain = !matches!(cell, Cell::Quoted(_))
                || self.findings.why_text.is_some()
                || self.spellings.expects(decimals, value.ends_with(b"0"));
            is_plain
                && (whole == 1 || !value.starts_with(b"0") || self.findings.sorts_as_text)
                && numbers.iter().flatten().all(|extent| extent.holds(whole, decimals))
        } else {
            *times != [false; 2] && self.clock.is_rfc3339(value)
        }
    }

    fn examine(&mut self, cell: Cell, line: u64) {
        self.findings.longest = self.findings.longest.max(cell.bytes().map_or(0, <[u8]>::len));
        if cell.is_no_value() {
            self.findings.has_null_words |= !self.is_text();
            self.findings.has_plain_words |=
                !self.is_text() && !matches!(cell, Cell::Text(b"NA" | b"N/A" | b"NaN" | b"NULL"));
            return;
        }
        self.findings.has_values = true;
        // What is no text is left to the reader, which skips its row if the field is read.
        let Some(text) = text_of(cell).ok().filter(|_| !self.is_text()).map(str::trim) else { return };
        let is_vote = self.words + self.epochs.len() < VOTES;
        let mut next = Possible {
            truth: self.possible.truth && boolean(text).is_some() && !number::all_digits(text),
            address: self.possible.address && text.parse::<IpAddr>().is_ok(),
            ..Possible::NOTHING
        };
        let is_number =
            self.possible.numbers.iter().any(Option::is_some) && self.add_number(text, cell, line, &mut next);
        if self.possible.times != [false; 2] && !is_number && !number::all_digits(text) {
            self.add_time(text, cell, line, &mut next);
        }
        if next == Possible::NOTHING {
            self.words += usize::from(is_vote);
            return self.make_text(cell, line, "is unlike the other values, so all are text");
        }
        self.possible = next;
        if next.truth && text.len() < "true".len() {
            self.findings.sorts_as_text = true;
            self.make_text(cell, line, "could be a truth value or a word, so all are text");
        }
        if is_vote {
            self.epochs.push(time::epoch_unit(text));
        }
    }

    fn make_text(&mut self, cell: Cell, line: u64, reason: &str) {
        self.findings.why_text.get_or_insert_with(|| complaint(line, &self.name, cell, reason));
    }

    fn add_number(&mut self, text: &str, cell: Cell, line: u64, next: &mut Possible) -> bool {
        let literal = matches!(cell, Cell::Literal(_));
        let readings = match self.possible.numbers {
            _ if literal => [number::parse(text, '.'); 2],
            [Some(_), None] => [number::parse(text, '.'), None],
            _ => number::readings(text),
        };
        let marks = ['.', if literal { '.' } else { ',' }];
        next.numbers = [POINT, COMMA].map(|way| {
            self.possible.numbers[way]?.with(readings[way]?, text.contains(marks[way]), text.contains(['e', 'E']))
        });
        let Some((value, mark)) =
            [POINT, COMMA].into_iter().find_map(|way| Some((next.numbers[way].and(readings[way])?, marks[way])))
        else {
            return readings != [None; 2];
        };
        if matches!(readings, [Some(point), Some(comma)] if point != comma) && self.ambiguous_number.is_none() {
            self.ambiguous_number = Some((complaint(line, &self.name, cell, AMBIGUOUS_NUMBER), text.contains('.')));
        }
        if matches!(text.trim_start_matches(['-', '+']).as_bytes(), [b'0', b'0'..=b'9', ..]) {
            self.findings.sorts_as_text = true;
            self.make_text(cell, line, "would lose its leading zero as a number, so all are text");
        } else if matches!(cell, Cell::Quoted(_))
            && self.findings.why_text.is_none()
            && let Some(loss) = self.spellings.add(text, value, mark)
        {
            self.make_text(cell, line, loss);
        }
        true
    }

    fn add_time(&mut self, text: &str, cell: Cell, line: u64, next: &mut Possible) {
        next.times = self.possible.times;
        if !self.clock.is_rfc3339(text.as_bytes()) {
            let readings = time::readings(text);
            if matches!(readings, [Some(first), Some(second)] if first != second) {
                self.ambiguous_date.get_or_insert_with(|| complaint(line, &self.name, cell, AMBIGUOUS_DATE));
            }
            let fits = |way: Way| readings[way].is_some_and(|time| (0..=i64::MAX.into()).contains(&time));
            self.findings.sorts_as_text |= readings[0].is_some() && !fits(0) && text.get(4..5) == Some("-");
            next.times = [0, 1].map(|way| next.times[way] && fits(way));
        }
    }

    /// Whether only this decimal mark makes numbers of the column.
    pub(super) fn shows_mark(&self, way: Way) -> bool {
        let numbers = &self.possible.numbers;
        self.findings.why_text.is_none() && numbers[way].is_some() && numbers[1 - way].is_none()
    }

    pub(super) fn shows_date_order(&self) -> bool {
        self.findings.why_text.is_none() && self.possible.times[0] != self.possible.times[1]
    }

    /// `mark` is what the file shows, and `usual_mark` what its format suggests.
    pub(super) fn conclude(
        mut self,
        mark: Option<Way>,
        usual_mark: Option<Way>,
        dates_settled: bool,
        headroom: bool,
    ) -> Inferred {
        let Possible { numbers, times, truth, address } = self.possible;
        let mark = mark.or([POINT, COMMA].into_iter().find(|&way| numbers[1 - way].is_none()));
        let value = match (numbers[mark.unwrap_or(POINT)], self.ambiguous_number, self.ambiguous_date) {
            _ if self.epochs.is_empty() || self.words > self.epochs.len() => None,
            (Some(_), Some((doubt, has_point)), _) if mark.or(usual_mark.filter(|_| has_point)).is_none() => {
                Some(Err(doubt))
            }
            (Some(extent), ..) => Some(Ok(extent.kind(headroom))),
            (.., Some(doubt)) if times == [true; 2] && !dates_settled => Some(Err(doubt)),
            _ if times != [false; 2] => Some(Ok(Kind::Timestamp)),
            _ if truth => Some(Ok(Kind::Bool)),
            _ => address.then_some(Ok(Kind::Address)),
        };
        // The median, since a stray stamp must not decide the unit.
        self.epochs.sort_unstable();
        let epoch = self.epochs.get(self.epochs.len() / 2).copied().flatten();
        let why_text = self.findings.why_text.filter(|_| value.is_some());
        let findings = Findings {
            value,
            why_text,
            is_quoted: self.spellings.is_used(),
            is_padded: self.spellings.padded,
            headroom,
            ..self.findings
        };
        Inferred { epoch, ..Inferred::new(&self.name, findings) }
    }
}
