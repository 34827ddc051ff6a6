//! The supported link types, each turned into Ethernet's terms.

use pnet::packet::ethernet::EtherTypes;

use super::Packet;

const NO_MACS: [u8; 12] = [0; 12];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LinkLayer {
    Ethernet,
    CookedV1,
    CookedV2,
    RawIp,
    Loopback,
}

impl LinkLayer {
    #[inline]
    pub(super) fn from_number(number: u16) -> Result<Self, String> {
        match number {
            1 => Ok(Self::Ethernet),
            113 => Ok(Self::CookedV1),
            276 => Ok(Self::CookedV2),
            12 | 14 | 101 | 228 | 229 => Ok(Self::RawIp),
            0 | 108 => Ok(Self::Loopback),
            _ => Err(unsupported(number)),
        }
    }

    #[inline(always)]
    pub(super) fn decode(self, time: u64, frame: &[u8], cut: bool) -> Packet<'_> {
        let (macs, ether_type, body) = self.split(frame).unwrap_or((NO_MACS, 0, &[]));
        let packet = Packet { time, macs, ether_type, body, cut, saved: false };
        if self == Self::Ethernet { super::fcs::without_unstated(packet, frame) } else { packet }
    }

    #[inline(always)]
    fn split(self, frame: &[u8]) -> Option<([u8; 12], u16, &[u8])> {
        Some(match self {
            Self::Ethernet => {
                let (&[macs @ .., high, low], body) = frame.split_first_chunk::<14>()?;
                (macs, u16::from_be_bytes([high, low]), body)
            }
            Self::CookedV1 => {
                let (header, body) = frame.split_first_chunk::<16>()?;
                (source_only(header[5], &header[6..12]), u16::from_be_bytes([header[14], header[15]]), body)
            }
            Self::CookedV2 => {
                let (header, body) = frame.split_first_chunk::<20>()?;
                (source_only(header[11], &header[12..18]), u16::from_be_bytes([header[0], header[1]]), body)
            }
            Self::RawIp => match frame.first()? >> 4 {
                4 => (NO_MACS, EtherTypes::Ipv4.0, frame),
                6 => (NO_MACS, EtherTypes::Ipv6.0, frame),
                _ => (NO_MACS, 0, frame),
            },
            Self::Loopback => {
                // The family is in the capturing machine's byte order, which need not be the file's.
                let (&family, body) = frame.split_first_chunk()?;
                match u32::from_le_bytes(family).min(u32::from_be_bytes(family)) {
                    2 => (NO_MACS, EtherTypes::Ipv4.0, body),
                    // AF_INET6 on Linux, Windows, NetBSD and OpenBSD, Solaris, FreeBSD, and macOS.
                    10 | 23 | 24 | 26 | 28 | 30 => (NO_MACS, EtherTypes::Ipv6.0, body),
                    _ => (NO_MACS, 0, body),
                }
            }
        })
    }
}

/// A cooked header holds only the sender's address.
#[inline]
fn source_only(address_length: u8, address: &[u8]) -> [u8; 12] {
    let mut macs = NO_MACS;
    if address_length == 6 {
        macs[6..].copy_from_slice(address);
    }
    macs
}

#[cold]
fn unsupported(number: u16) -> String {
    let name = match number {
        6 => " (Token Ring)",
        8 => " (SLIP)",
        9 | 50 | 51 => " (PPP)",
        10 => " (FDDI)",
        104 => " (Cisco HDLC)",
        105 | 119 | 127 | 163 => " (802.11)",
        117 => " (pflog)",
        187 | 201 | 251 => " (Bluetooth)",
        189 | 220 | 249 => " (USB)",
        192 => " (PPI)",
        197 => " (ERF)",
        239 => " (NFLOG)",
        252 => " (Wireshark's exported PDUs)",
        253 => " (netlink)",
        258 => " (PKTAP)",
        _ => "",
    };
    format!("link type {number}{name} is not supported; Ethernet, Linux cooked, raw IP and loopback are")
}
