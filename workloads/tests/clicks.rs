use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use p4cep_workloads::clicks::{Generator, Sessions, Settings, SettingsError, client_address};
use pnet::packet::Packet;
use pnet::packet::ipv4::Ipv4Packet;
use pnet::packet::ipv6::Ipv6Packet;
use pnet::packet::tcp::TcpPacket;

fn settings(complete_share: f64) -> Settings {
    let steps = |text: &str| text.bytes().map(|byte| vec![byte]).collect();
    let (paths, noise) = (vec![steps("ABC"), steps("XY")], vec![b"n".to_vec(), b"oo".to_vec()]);
    Settings { seed: 1, clients: 40, requests: 20_000, rate: 4.0, complete_share, start_time: 5, paths, noise }
}

/// The Internet checksum's sum, which is all ones over intact data.
fn sum(parts: &[&[u8]]) -> u32 {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    (parts.concat().chunks(2).map(word).sum::<u32>() - 1) % 0xffff + 1
}

#[test]
fn frames_are_valid_and_sequence_numbers_advance() {
    let mut generator = Generator::new(settings(0.3)).unwrap();
    let (mut next_sequence, mut count) = (HashMap::new(), 0);
    while let Some(packet) = generator.next() {
        assert_eq!(packet.time, 5 + count * 250_000_000);
        count += 1;
        let (client, addresses, segment): (IpAddr, _, _) = if packet.ether_type == 0x0800 {
            let ip = Ipv4Packet::new(packet.body).unwrap();
            assert_eq!((sum(&[&packet.body[..20]]), usize::from(ip.get_total_length())), (0xffff, packet.body.len()));
            (ip.get_source().into(), &packet.body[12..20], &packet.body[20..])
        } else {
            let ip = Ipv6Packet::new(packet.body).unwrap();
            assert_eq!((packet.ether_type, usize::from(ip.get_payload_length())), (0x86dd, packet.body.len() - 40));
            (ip.get_source().into(), &packet.body[8..40], &packet.body[40..])
        };
        assert_eq!(sum(&[addresses, &[0, 6, 0, segment.len() as u8], segment]), 0xffff);
        let tcp = TcpPacket::new(segment).unwrap();
        let expected = next_sequence.insert(client, tcp.get_sequence().wrapping_add(tcp.payload().len() as u32));
        assert!(expected.is_none_or(|sequence| sequence == tcp.get_sequence()));
    }
    assert_eq!((count, next_sequence.len()), (20_000, 40));
    assert_eq!(next_sequence.keys().filter(|client| client.is_ipv6()).count(), 2);
}

/// What each client asked for, and how many paths the generator counted.
fn histories(settings: Settings) -> (String, usize) {
    let (mut sessions, mut histories) = (Sessions::new(settings).unwrap(), vec![String::new(); 40]);
    while let Some(click) = sessions.next() {
        histories[click.client as usize].push(click.payload[0].into());
    }
    (histories.join(" "), sessions.completed() as usize)
}

#[test]
fn the_given_share_of_sessions_completes() {
    for share in [0.0, 0.3, 1.0] {
        // Without noise every session starts with a path's first step, so sessions can be counted.
        let (text, completed) = histories(Settings { noise: Vec::new(), ..settings(share) });
        assert!((completed as f64 / text.matches(['A', 'X']).count() as f64 - share).abs() < 0.02);
        let (text, completed) = histories(settings(share));
        assert_eq!(text.matches("ABC").count() + text.matches("XY").count(), completed);
        assert_eq!(text.contains("ABn"), share < 1.0);
    }
}

#[test]
fn the_seed_decides_the_traffic() {
    assert_eq!(histories(settings(0.3)), histories(settings(0.3)));
    assert_ne!(histories(settings(0.3)), histories(Settings { seed: 2, ..settings(0.3) }));
}

#[test]
fn clients_have_distinct_addresses() {
    assert_eq!((0..100_000).map(client_address).collect::<HashSet<_>>().len(), 100_000);
}

#[test]
fn impossible_settings_are_refused() {
    let cases = [
        (Settings { clients: 0, ..settings(0.3) }, SettingsError::Clients),
        (Settings { rate: f64::NAN, ..settings(0.3) }, SettingsError::Rate),
        (Settings { rate: 1e-9, ..settings(0.3) }, SettingsError::Duration),
        (settings(1.5), SettingsError::Share),
        (Settings { paths: vec![vec![]], ..settings(0.3) }, SettingsError::EmptyPath),
        (Settings { paths: vec![], ..settings(0.3) }, SettingsError::NoPath),
        (Settings { noise: vec![vec![0; 70_000]], ..settings(0.3) }, SettingsError::Payload),
        (Settings { paths: vec![], noise: vec![], ..settings(0.0) }, SettingsError::NoNoise),
    ];
    for (settings, error) in cases {
        assert_eq!(Generator::new(settings).err(), Some(error));
    }
}
