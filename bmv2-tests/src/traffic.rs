//! Captures made to order.

use p4cep_io::capture::Writer;

pub const SECOND: u64 = 1_000_000_000;
/// 2026-01-01T00:00:00Z
pub const START: u64 = 1_767_225_600 * SECOND;

#[derive(Clone, Default)]
pub struct Segment {
    /// Nanoseconds after `START`.
    pub time: u64,
    /// The last byte of 10.0.0.0 or 2001:db8::.
    pub client: u8,
    pub ipv6: bool,
    pub server: u8,
    pub dst_port: u16,
    pub sequence: u32,
    pub payload: Vec<u8>,
    pub vlan_tags: usize,
    /// In eight bytes: IPv4 options or IPv6 extension headers, and TCP options.
    pub ip_options: usize,
    pub tcp_options: usize,
    pub fragment: bool,
    /// Bytes after the IP packet, and bytes that the capture leaves out.
    pub padding: Vec<u8>,
    pub cut: usize,
}

impl Segment {
    pub fn frame(&self) -> Vec<u8> {
        let mut tcp = [&[0xc0, 0][..], &self.dst_port.to_be_bytes(), &self.sequence.to_be_bytes(), &[0; 12]].concat();
        tcp[12] = (5 + 2 * self.tcp_options as u8) << 4;
        tcp.extend([1; 8].repeat(self.tcp_options).iter().chain(&self.payload));
        let mut frame = [vec![2; 12], [0x81, 0, 0, 7].repeat(self.vlan_tags)].concat();
        if self.ipv6 {
            let kinds = [60]
                .repeat(self.ip_options)
                .into_iter()
                .chain(self.fragment.then_some(44))
                .chain([6])
                .collect::<Vec<u8>>();
            let extensions = kinds[1..].iter().flat_map(|&next| [next, 0, 0, 1, 0, 0, 0, 0]).collect::<Vec<u8>>();
            let address = |last: u8| [&[0x20, 0x01, 0x0d, 0xb8][..], &[0; 11], &[last]].concat();
            let length = ((extensions.len() + tcp.len()) as u16).to_be_bytes();
            frame.extend(
                [
                    &[0x86, 0xdd, 0x60, 0, 0, 0][..],
                    &length,
                    &[kinds[0], 64],
                    &address(self.client),
                    &address(self.server),
                    &extensions,
                ]
                .concat(),
            );
        } else {
            let length = ((20 + 8 * self.ip_options + tcp.len()) as u16).to_be_bytes();
            frame.extend(
                [
                    &[8, 0, 0x45 + 2 * self.ip_options as u8, 0][..],
                    &length,
                    &[0, 0, if self.fragment { 0x20 } else { 0x40 }, 0, 64, 6, 0, 0],
                ]
                .concat(),
            );
            frame.extend([10, 0, 0, self.client, 10, 1, 0, self.server].iter().chain(&[1; 8].repeat(self.ip_options)));
        }
        frame.extend(tcp.iter().chain(&self.padding));
        frame.truncate(frame.len().saturating_sub(self.cut).max(1));
        frame
    }
}

pub fn capture(segments: &[Segment]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).expect("memory takes every write");
    segments
        .iter()
        .for_each(|segment| writer.write(START + segment.time, &segment.frame()).expect("memory takes every write"));
    writer.finish().expect("memory takes every write")
}
