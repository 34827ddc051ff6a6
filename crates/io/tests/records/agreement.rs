//! Fed a byte at a time, a reader never has a whole row in view and takes only its general path. Fed a whole file, it
//! takes the tight path wherever it can. Both must give the same rows, lines and error.

use fastrand::Rng;
use p4cep_io::records::infer;

use super::*;

fn random_kind(random: &mut Rng, only_integers: bool) -> Kind {
    match random.u8(..8) {
        _ if only_integers => Kind::Number { scale: 0, min: -99, max: i128::MAX >> random.u32(60..124) },
        0 | 1 => Kind::Timestamp,
        2 | 3 => Kind::Text { bytes: random.u16(1..20) },
        4 => Kind::Bool,
        _ => {
            let max = i128::MAX >> random.u32(..124);
            Kind::Number { scale: [0, 0, 2, 4, 19][random.usize(..5)], min: if random.bool() { 0 } else { -max }, max }
        }
    }
}

fn random_value(random: &mut Rng, kind: Kind) -> String {
    match kind {
        Kind::Timestamp => {
            let time = jiff::Timestamp::from_second(random.i64(200_000..9_000_000_000) >> random.u32(..2)).unwrap();
            let formats = ["%F %T", "%FT%TZ", "%FT%T.250-03:30", "%F %T.123456789+01:00", "%Y/%m/%d/%H:%M", "%F"];
            time.strftime(formats[random.usize(..formats.len())]).to_string()
        }
        Kind::Number { scale, min, max } => {
            let (value, unit) = (random.i128(min..=max) >> random.u32(..max.ilog2() + 2), 10u128.pow(scale.into()));
            let (sign, size) = (if value < 0 { "-" } else { "" }, value.unsigned_abs());
            let text = format!("{sign}{}.{:0width$}", size / unit, size % unit, width = scale.into());
            // Exactly three decimals are ambiguous, and how that is settled depends on what is in view.
            let short = text.trim_end_matches('0').trim_end_matches('.');
            if random.u8(..8) == 0 || short.rfind('.').is_some_and(|at| short.len() - at == 4) {
                text
            } else {
                short.into()
            }
        }
        Kind::Text { bytes } => {
            let text: String = (0..bytes / 2).map(|_| random.choice(['a', 'Z', '7', ' ', 'é', '-']).unwrap()).collect();
            text.chars().take(random.usize(..12)).collect()
        }
        _ => random.bool().to_string(),
    }
}

/// A header, if the format has one, and the rows.
fn random_file(random: &mut Rng, columns: &[Column]) -> (String, String) {
    let (json, separator) = (random.bool(), random.choice([",", "\t", "|"]).unwrap());
    let (line_end, quoting) = (random.choice(["\n", "\r\n"]).unwrap(), random.choice([0.0, 0.1, 1.0]).unwrap());
    let (array, spacing) = (json && random.bool(), random.choice(["", " ", "\n    "]).unwrap());
    let mut row = || {
        let cells = columns.iter().map(|column| {
            if column.nullable && random.u8(..4) == 0 {
                return if json { format!("{spacing}\"{}\":null", column.name) } else { "\\N".into() };
            }
            let value = random_value(random, column.kind);
            let needs_quotes = json && matches!(column.kind, Kind::Timestamp | Kind::Text { .. });
            let value = if needs_quotes || random.f32() < quoting { format!("\"{value}\"") } else { value };
            if json { format!("{spacing}\"{}\":{value}", column.name) } else { value }
        });
        let cells: Vec<_> = cells.collect();
        if json { format!("{{{}}}", cells.join(",")) } else { cells.join(separator) }
    };
    let rows = (0..20).map(|_| row()).collect::<Vec<_>>().join(&format!("{}{line_end}", if array { "," } else { "" }));
    let names: Vec<_> = columns.iter().map(|column| &*column.name).collect();
    match (json, array) {
        (true, true) => ("[{".into(), format!("{}]", &rows[1..])),
        (true, false) => (String::new(), rows),
        _ => (names.join(separator) + line_end, rows + line_end),
    }
}

fn damage(random: &mut Rng, bytes: &mut Vec<u8>) {
    let at = random.usize(bytes.len() / 4..bytes.len());
    let byte = *random.choice(b"0123456789\"\\,\t| \r\n-+:e{}[]\0\xff").unwrap();
    match random.u8(..3) {
        0 => bytes[at] = byte,
        1 => bytes.insert(at, byte),
        _ => drop(bytes.remove(at)),
    }
}

#[test]
fn both_paths_agree_and_inferred_kinds_fit() {
    for seed in 0..900 {
        let random = &mut Rng::with_seed(seed);
        let name = |index| format!("field{}", "x".repeat(index * 4));
        let all: Vec<_> = (0..random.usize(2..6))
            .map(|index| Column {
                nullable: random.u8(..4) == 0,
                ..Column::new(name(index), random_kind(random, seed % 4 == 0))
            })
            .collect();
        let (header, rows) = random_file(random, &all);
        let (mut rows, damaged) = (rows.into_bytes(), seed % 3 > 0);
        if damaged {
            damage(random, &mut rows);
        }
        let input = [header.as_bytes(), &rows].concat();
        let mut wanted = all.clone();
        random.shuffle(&mut wanted);
        wanted.truncate(random.usize(1..6));

        let context = format!("seed {seed}: {wanted:?}\n{}", String::from_utf8_lossy(&input));
        let whole = read(file(&input), &wanted);
        for step in [1, 97] {
            let piecemeal = read(pipe(&input, step, false), &wanted);
            assert_eq!((&whole.rows, &whole.lines), (&piecemeal.rows, &piecemeal.lines), "{context}");
            // A message may quote as much of a damaged line as is in view.
            assert_eq!(whole.error.split("found").next(), piecemeal.error.split("found").next(), "{context}");
        }
        let found = infer(&mut file(&input));
        if !damaged {
            assert_eq!(whole.error, "", "{context}");
            assert_eq!(read(file(&input), &inference::usable(found.unwrap())).error, "", "{context}");
        }
    }
}
