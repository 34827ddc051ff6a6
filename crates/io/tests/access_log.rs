mod common;

use std::net::{Ipv4Addr, Ipv6Addr};

use p4cep_io::access_log::{Host, LogFormat, Reader};
use p4cep_io::source::Next;

const TIME: &str = "[10/Oct/2000:13:55:36 -0700]";
const PLAIN: &str = r#"10.0.0.1 - - [10/Oct/2000:13:55:36 -0700] "GET / HTTP/1.0" 200 2326"#;

#[derive(Clone, Debug, PartialEq)]
struct Seen {
    host: String,
    time: String,
    payload: Vec<u8>,
}

fn read_in_steps(log: &[u8], step: usize) -> (Vec<Seen>, Option<String>) {
    read_all(Reader::new(common::source(log, step)))
}

/// As far as the first error.
fn read_all(mut reader: Reader) -> (Vec<Seen>, Option<String>) {
    let mut requests = Vec::new();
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
        (r#""GET /" 200 1 "-" "a" "10.0.0.9:80" 0.003"#, "GET /\r\nUser-Agent: a"),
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
        ("1.2.3.4, 10.0.0.1 10.0.0.2 - -", "1.2.3.4"),
        ("10.0.0.2 1.2.3.4, 10.0.0.1 - -", "1.2.3.4"),
        ("unknown, 1.2.3.4 - -", "1.2.3.4"),
        ("- 1.2.3.4 - -", "1.2.3.4"),
        ("1.2.3.4 - - -", "1.2.3.4"),
        ("1.2.3.4 1.2.3.4 - -", "1.2.3.4"),
        ("10.0.0.2:443 1.2.3.4 - -", "1.2.3.4"),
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
        (format!("{PLAIN} \"http://exam"), "no closing quote"),
        (format!("{PLAIN} \"-\" \"Mozi{PLAIN}"), "a line end is missing"),
        (PLAIN.replace("10.0.0.1", "-"), "does not name its client"),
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

/// The hosts of lines that each have these fields before their time and after their user agent.
fn visitors(lines: &[(&str, &str)]) -> Result<Vec<String>, String> {
    let line = |(before, after): &(&str, &str)| format!("{before} {TIME} \"GET /\" 200 1 \"-\" \"curl\"{after}\n");
    let (requests, error) = read_in_steps(String::from_iter(lines.iter().map(line)).as_bytes(), usize::MAX);
    assert!(requests.is_empty() || error.is_none(), "a refusal comes before any request");
    error.map_or(Ok(requests.into_iter().map(|seen| seen.host).collect()), Err)
}

#[test]
fn the_visitor_is_picked_where_that_is_certain() {
    let lines = [
        ("10.0.0.9 - -", r#" "-""#),
        ("10.0.0.9 - -", r#" "192.0.2.1""#),
        ("::1 - -", r#" "unknown, 2001:db8::2, 10.0.0.8" 0.1"#),
        ("192.0.2.3 - -", r#" "192.0.2.3""#),
        ("192.0.2.4 - -", r#" "-" upstream=10.0.0.5:8080"#),
    ];
    assert_eq!(visitors(&lines).unwrap(), ["10.0.0.9", "192.0.2.1", "2001:db8::2", "192.0.2.3", "192.0.2.4"]);
    let lines = [("198.51.100.1 192.0.2.1 - -", ""), ("example.com 192.0.2.2 - -", "")];
    assert_eq!(visitors(&lines).unwrap(), ["192.0.2.1", "192.0.2.2"]);
}

#[test]
fn two_hosts_that_could_be_the_visitor_ask_for_the_format() {
    for unclear in [
        ("192.0.2.1 10.0.0.9 - -", ""),
        ("10.0.0.9 192.0.2.1 - -", ""),
        ("192.0.2.1 proxy.example - -", ""),
        ("10.0.0.9 (192.0.2.1) - -", ""),
        ("10.0.0.9 - - 192.0.2.1", ""),
        ("10.0.0.9 192.0.2.1 -", ""),
        ("10.0.0.9 - -", r#" "10.1.2.3""#),
        ("198.51.100.1 - -", r#" "192.0.2.1""#),
        ("10.0.0.9 - -", r#" 0.003 xff="192.0.2.1""#),
    ] {
        let error = visitors(&[("- 192.0.2.7 - -", ""), unclear]).unwrap_err();
        assert!(error.starts_with("line 2: ") && error.contains("--log-format"), "{error}");
    }
}

#[test]
fn a_user_agent_that_was_cut_is_kept_as_far_as_it_goes() {
    let (requests, error) = read(format!("{PLAIN} \"-\" \"Mozilla/5.0 (X1\n{PLAIN}\n"));
    assert_eq!((requests.len(), error), (2, None));
    assert_eq!(requests[0].payload, b"GET / HTTP/1.0\r\nUser-Agent: Mozilla/5.0 (X1\r\n");
}

#[test]
fn a_bad_line_is_skipped_unless_the_input_is_no_log() {
    let outcomes = |log: String| {
        let mut reader = Reader::new(common::source(log.as_bytes(), usize::MAX));
        let mut seen = String::new();
        while !seen.ends_with(['.', '!']) {
            seen += match reader.next() {
                Ok(Next::Item(_)) => "r",
                Ok(Next::Waiting) => "",
                Ok(Next::End) => ".",
                Err(error) if error.skipped => "s",
                Err(_) => "!",
            };
        }
        seen
    };
    assert_eq!(outcomes(format!("{}\n{PLAIN}\noops\n{PLAIN}\n", &PLAIN[30..])), "srsr.");
    assert_eq!(outcomes("{\"json\": 1}\n".repeat(1000)), "!");
}

#[test]
fn a_given_format_reads_as_its_server_writes_it() {
    let nginx = "log_format  main escape=default '$remote_addr - $remote_user [$time_local] \"$request\" '\n  \
                 '$status $body_bytes_sent \"$http_referer\" '\n  '\"$http_user_agent\" \"$http_x_forwarded_for\"';";
    let apache = r#"LogFormat "%h %{X-Forwarded-For}i %u %t \"%r\" %>s %b \"%{User-agent}i\"" proxied"#;
    let when = "10/Oct/2000:13:55:36 -0700";
    let cases = [
        ("common", format!("1.2.3.4 - a b [{when}] \"GET /a?b x\" 200 -"), ""),
        ("combined", format!("1.2.3.4 - - [{when}] \"GET /a?b x\" 200 1 \"-\" \"a \\\" b\" \"5.6.7.8\""), "a \\\" b"),
        (nginx, format!("9.9.9.9 - - [{when}] \"GET /a?b x\" 200 1 \"-\" \"curl\" \"1.2.3.4, 10.0.0.1\""), "curl"),
        (nginx, format!("1.2.3.4 - - [{when}] \"GET /a?b x\" 200 1 \"-\" \"-\" \"-\""), ""),
        (apache, format!("9.9.9.9 1.2.3.4, 10.0.0.1 - [{when}] \"GET /a?b x\" 200 1 \"cut sho"), "cut sho"),
        ("%h %{%m/%d/%Y %r %Z}t \"%r\"", "1.2.3.4 10/10/2000 08:55:36 PM UTC \"GET /a?b x\"".into(), ""),
        ("$time_local $remote_addr $request $status", format!("{when} 1.2.3.4 GET /a?b x 200"), ""),
        ("\"%h\" \"%{sec}t\" \"%m %U%q %H\" 100%%", "\"1.2.3.4\" \"971211336\" \"GET /a?b x\" 100%".into(), ""),
        (
            "%a\\t%{%Y-%m-%d %T}t.%{msec_frac}t %{%z}t\\t%r",
            "1.2.3.4\t2000-10-10 22:55:36.000 +0200\tGET /a?b x".into(),
            "",
        ),
        (
            r#"'{"at":${msec},"ip":"$remote_addr","r":"$request_method $scheme://$host$uri $server_protocol","q":"$args"}'"#,
            r#"{"at":971211336.000,"ip":"1.2.3.4","r":"GET http://example.com/a x","q":"b"}"#.into(),
            "",
        ),
    ];
    for (format, line, agent) in cases {
        let source = common::source(format!("{line}\n{line}\r\noops\n").as_bytes(), usize::MAX);
        let (requests, error) = read_all(Reader::with_format(source, Some(format.parse().unwrap())));
        let agent = if agent.is_empty() { String::new() } else { format!("User-Agent: {agent}\r\n") };
        let payload = format!("GET /a?b x\r\n{agent}").into();
        assert_eq!(
            requests,
            vec![Seen { host: "1.2.3.4".into(), time: "2000-10-10T20:55:36Z".into(), payload }; 2],
            "{format}"
        );
        assert!(error.unwrap().starts_with("line 3: the line does not fit --log-format"));
    }
}

#[test]
fn a_format_that_lacks_something_says_what() {
    for (format, cause) in [
        (" - [] \"\"", "single quotes"),
        ("%t \"%r\"", "no visitor"),
        ("$remote_addr $request", "no time"),
        ("%h %t", "no request"),
        ("%h%u %t %r", "nothing between"),
        ("%h %t %r %{oops", "no field starts"),
    ] {
        let error = format.parse::<LogFormat>().unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
