mod common;

use std::net::{Ipv4Addr, Ipv6Addr};

use p4cep_workloads::access_log::{Host, Reader};
use p4cep_workloads::source::Next;

const TIME: &str = "[10/Oct/2000:13:55:36 -0700]";
const PLAIN: &str = r#"10.0.0.1 - - [10/Oct/2000:13:55:36 -0700] "GET / HTTP/1.0" 200 2326"#;

#[derive(Clone, Debug, PartialEq)]
struct Seen {
    host: String,
    time: String,
    payload: Vec<u8>,
}

fn read_in_steps(log: &[u8], step: usize) -> (Vec<Seen>, Option<String>) {
    let (mut reader, mut requests) = (Reader::new(common::source(log, step)), Vec::new());
    loop {
        match reader.next() {
            Ok(Next::Item(request)) => {
                let host = match request.host {
                    Host::V4(address) => address.to_string(),
                    Host::V6(address) => address.to_string(),
                    Host::Name(name) => format!("name {}", name.escape_ascii()),
                };
                let time = jiff::Timestamp::from_nanosecond(request.time.into()).unwrap().to_string();
                let mut payload = Vec::new();
                request.append_payload(&mut payload);
                requests.push(Seen { host, time, payload });
            }
            Ok(Next::Waiting) => {}
            Ok(Next::End) => return (requests, None),
            Err(error) => return (requests, Some(error.message)),
        }
    }
}

/// The fast path needs bytes past the line, so tiny reads keep every line on the general path. The two must agree.
fn read(log: impl AsRef<[u8]>) -> (Vec<Seen>, Option<String>) {
    let whole = read_in_steps(log.as_ref(), usize::MAX);
    assert_eq!(whole, read_in_steps(log.as_ref(), 2), "{}", log.as_ref().escape_ascii());
    whole
}

/// Reads a line first, in the middle, before CRLF, and last with no line end.
fn one(line: impl AsRef<[u8]>) -> Seen {
    let line = line.as_ref();
    let (requests, error) = read([line, b"\n", line, b"\n", line, b"\r\n", line, b"\n", line].concat());
    assert_eq!((&requests, error), (&vec![one_of(&requests); 5], None));
    one_of(&requests)
}

fn one_of(requests: &[Seen]) -> Seen {
    requests.first().expect("the line was refused").clone()
}

#[test]
fn the_payload_holds_what_was_logged() {
    let cases = [
        (r#""GET / HTTP/1.0" 200 2326"#, "GET / HTTP/1.0"),
        (r#""-" 408 -"#, "-"),
        (r#""" 400 0 "-" "-""#, ""),
        (r#""GET /" 200 123456789012 "r" "a b""#, "GET /\r\nReferer: r\r\nUser-Agent: a b"),
        (r#""GET /" 200 1 "-" "a" "10.0.0.9" 0.003"#, "GET /\r\nUser-Agent: a"),
        (r#""GET /" 200 1 "" "-""#, "GET /\r\nReferer: "),
        (r#""GET /" 200 1 1234"#, "GET /"),
        ("\"GET /\"\t200  1\t\"r\" ", "GET /\r\nReferer: r"),
        (r#""GET /\" 200 1 \x22" 404 1"#, r#"GET /\" 200 1 \x22"#),
        (r#""GET /a.gif" ALT="x" HTTP/1.0" 404 -"#, r#"GET /a.gif" ALT="x" HTTP/1.0"#),
        (r#""GET /\" 404 -"#, r"GET /\"),
        (r#""GET /" 200 1 "r\\" "a \"b\" c""#, "GET /\r\nReferer: r\\\\\r\nUser-Agent: a \\\"b\\\" c"),
        (r#""GET /" 200 1 "-" "a "b" c" "x""#, "GET /\r\nUser-Agent: a \"b\" c"),
    ];
    for (logged, payload) in cases {
        assert_eq!(String::from_utf8(one(format!("h - - {TIME} {logged}")).payload).unwrap(), format!("{payload}\r\n"));
    }
    let raw = [format!("h - - {TIME} \"").as_bytes(), b"\x05\xff\0\r.\" 400 -"].concat();
    assert_eq!(one(raw).payload, b"\x05\xff\0\r.\r\n");
}

#[test]
fn the_client_is_found_among_the_leading_fields() {
    let cases = [
        ("255.0.10.199 - -", "255.0.10.199"),
        ("010.001.000.009 - -", "10.1.0.9"),
        ("256.1.1.1 - -", "name 256.1.1.1"),
        ("1.2.3.4.example.net - -", "name 1.2.3.4.example.net"),
        ("1.2.3 - -", "name 1.2.3"),
        ("::ffff:1.2.3.4 - -", "::ffff:1.2.3.4"),
        ("[2001:DB8::1]:5000 - -", "2001:db8::1"),
        ("1.2.3.4:5000 - -", "1.2.3.4"),
        ("  1.2.3.4\t-\t-", "1.2.3.4"),
        ("1.2.3.4 - the [night] shift", "1.2.3.4"),
        ("\0\0\x001.2.3.4 - -", "1.2.3.4"),
        ("1.2.3.4 ident two words", "1.2.3.4"),
        ("pc.example.net - \"\"", "name pc.example.net"),
        ("example.com:443 1.2.3.4 - -", "1.2.3.4"),
        ("example.com pc.example.net - user", "name pc.example.net"),
        ("1.2.3.4, 10.0.0.1 - -", "1.2.3.4"),
        ("1.2.3.4,10.0.0.1 - -", "1.2.3.4"),
    ];
    for (fields, host) in cases {
        assert_eq!(one(format!("{fields} {TIME} \"GET /\" 200 1")).host, host);
    }
}

#[test]
fn random_addresses_read_as_the_standard_library_writes_them() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut hosts = Vec::new();
    for _ in 0..2000 {
        let mut number = || (random.u32(..65536) >> random.u32(..17) << random.u32(..2)) as u16 * random.u16(..2);
        hosts.push(Ipv4Addr::from([(); 4].map(|()| number() as u8)).to_string());
        hosts.push(Ipv6Addr::from([(); 8].map(|()| number())).to_string());
    }
    let log: String = hosts.iter().map(|host| format!("{host} - - {TIME} \"GET /\" 200 1\n")).collect();
    assert_eq!(read(log).0.into_iter().map(|seen| seen.host).collect::<Vec<_>>(), hosts);
    for host in &hosts[..600] {
        let host = String::from_utf8(common::damage(host.as_bytes(), b":::.1fg", &mut random)).unwrap();
        let seen = one(format!("{host} - - {TIME} \"GET /\" 200 1")).host;
        assert_eq!(seen.parse::<Ipv6Addr>().ok(), host.parse().ok(), "{host}");
    }
}

#[test]
fn times_read_in_their_usual_spellings() {
    let cases = [
        ("10/Oct/2000:13:55:36 -0700", "2000-10-10T20:55:36Z"),
        ("10/Oct/2000:13:55:36 +0530", "2000-10-10T08:25:36Z"),
        ("10/OCT/2000:23:59:59.25 +0530", "2000-10-10T18:29:59.25Z"),
        ("1/oct/2000:00:00:00", "2000-10-01T00:00:00Z"),
        ("29/Feb/2024 13:55:36", "2024-02-29T13:55:36Z"),
        ("10/October/2000:13:55:36 GMT", "2000-10-10T13:55:36Z"),
        ("2000-10-10T13:55:36+02:00", "2000-10-10T11:55:36Z"),
        ("2000-10-10T13:55:36.123456789Z", "2000-10-10T13:55:36.123456789Z"),
        ("2000-10-10 13:55:36,5 -03", "2000-10-10T16:55:36.5Z"),
        ("31/Dec/1969:19:00:00 -0500", "1970-01-01T00:00:00Z"),
    ];
    let log: String = cases.iter().map(|(time, _)| format!("h - - [{time}] \"GET /\" 200 1\n").repeat(2)).collect();
    let times: Vec<_> = read(log).0.into_iter().map(|seen| seen.time).collect();
    assert_eq!(times, cases.map(|(_, time)| [time; 2]).as_flattened());
}

#[test]
fn blank_lines_comments_and_a_byte_order_mark_are_passed_over() {
    let log = format!("\u{feff}#Version: 1\n\n{PLAIN}\r\n \t\r\n#{PLAIN}\n{PLAIN}\n\n");
    assert_eq!(read(log), (vec![one(PLAIN); 2], None));
}

#[test]
fn a_bad_line_is_named_after_the_requests_before_it() {
    let cases = [
        ("hello".into(), "Common or Combined"),
        (PLAIN.replace("10/Oct", "31/Feb"), "the time is not"),
        (PLAIN.replace("10/Oct", "01/02"), "the time is not"),
        (PLAIN.replace("13:55", "24:55"), "the time is not"),
        (PLAIN.replace("-0700", "EST"), "the time is not"),
        (PLAIN.replace("2000", "1969"), "outside the years"),
        (PLAIN.replace("2000", "9999"), "outside the years"),
        (PLAIN.replace(" 2326", ""), "a status and a size"),
        (format!("{PLAIN} \"-\" \"Mozi"), "no closing quote"),
        (format!("Oct 10 13:55:36 web nginx: {PLAIN}"), "cannot tell the client"),
        (format!("{}{PLAIN}", &PLAIN[..20]), "cannot tell the client"),
        (format!("\x1b[32m{PLAIN}"), "colour codes"),
        (format!("{PLAIN}{PLAIN}"), "a line end is missing"),
        (format!("{PLAIN} \"-\" \"a\"{PLAIN} \"-\" \"a\""), "a line end is missing"),
        (format!("{}{PLAIN}", &PLAIN[..48]), "a line end is missing"),
        (format!("{PLAIN}\r{PLAIN}"), "not CR"),
        (format!("# title\r{PLAIN}"), "not CR"),
    ];
    for (line, cause) in cases {
        let (requests, error) = read(format!("{PLAIN}\n\n{line}\n{PLAIN}\n{PLAIN}\n"));
        let error = error.expect(&line);
        assert!(requests.len() == 1 && error.starts_with("line 3: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_last_line_cut_anywhere_is_an_error() {
    let line = format!("{PLAIN} \"http://example.com/\" \"curl\"");
    for length in 1..line.len() {
        let (requests, error) = read(format!("{line}\n{}", &line[..length]));
        assert!(requests.len() == 1 && error.unwrap().starts_with("line 2: the last line seems cut short"), "{length}");
    }
}

#[test]
fn an_endless_line_is_refused() {
    let (requests, error) = read_in_steps(&[PLAIN.as_bytes(), b"\n", &vec![b'x'; 40 << 20]].concat(), usize::MAX);
    assert!(requests.len() == 1 && error.unwrap().starts_with("line 2, byte 68: a line or record is longer than"));
}

#[test]
fn both_paths_agree_on_damaged_lines() {
    let mut random = fastrand::Rng::with_seed(1);
    let lines = format!("{PLAIN}\n{PLAIN} \"-\" \"curl\"\n{}\n", PLAIN.replace("10.0.0.1", "a::1"));
    let mut refused = 0;
    for _ in 0..3000 {
        let damaged = common::damage(lines.as_bytes(), b"\"\\ \t\r\n[]-.,:#09a\0\xff", &mut random);
        refused += u32::from(read([PLAIN.as_bytes(), b"\n", &damaged, PLAIN.as_bytes()].concat()).1.is_some());
    }
    assert!((500..2900).contains(&refused), "{refused}");
}
