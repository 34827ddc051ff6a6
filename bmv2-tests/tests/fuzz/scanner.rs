//! Long payloads, most of which the built-in switch skips, with near misses and matches anywhere in them.

use fastrand::Rng;
use p4cep_bmv2_tests::Case;
use p4cep_bmv2_tests::traffic::{Segment, capture};

use crate::{Compiled, search};

#[test]
fn skipping_misses_no_match() {
    search(60, |_, rng| {
        let (shortest, letters) = (rng.usize(1..9), b'a'..=b'a' + rng.u8(3..26));
        let word = |rng: &mut Rng| {
            String::from_iter((0..shortest + rng.usize(..3)).map(|_| char::from(rng.u8(letters.clone()))))
        };
        let words = Vec::from_iter((0..[1, 2, 5, 30, 100][rng.usize(..5)]).map(|_| word(rng)));
        let mut query = String::from("DEFINE\n");
        for (number, word) in words.iter().enumerate() {
            let forms = ["@/", "@/i", r"\b@\b/", "@$/", r"\d+@/", "@/ AND dst_port = 1", "@.*=/", r"^@|@[^ ]?\n/"];
            let form = forms[if number < 4 { rng.usize(..forms.len()) } else { rng.usize(..2) }];
            query += &format!("P{number} AS (Payload = /{})\n", form.replace('@', word));
        }
        let segment = |sequence| {
            let mut payload = Vec::new();
            for _ in 0..rng.u32(1..6) {
                let (filler, word) = (rng.usize(..150), words[rng.usize(..words.len())].as_bytes());
                payload.extend((0..filler).map(|_| b"  __0=\n#%\xff"[rng.usize(..10)]));
                let cut = if rng.u32(..4) == 0 { word.len() } else { rng.usize(..word.len()) };
                payload.extend(word[..cut].iter().map(|&letter| letter ^ if rng.u32(..20) == 0 { 0x20 } else { 0 }));
            }
            Segment { sequence, payload, dst_port: rng.u16(..2), cut: rng.usize(..9) / 8, ..Segment::default() }
        };
        let inputs = vec![("packets".into(), capture(&Vec::from_iter((0..300).map(segment))))];
        // Some words take all the matches of others, which a query must then say.
        let query = p4cep_lang::plan::upgraded(&(query + "PATTERN any (.)"), &Default::default()).unwrap();
        Compiled::new(&Case { query, inputs }, 4).unwrap().agrees()
    });
}
