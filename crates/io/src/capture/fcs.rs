//! Takes the frame check sequence off a frame. Where IP states no length, it would pass for payload.

use super::Packet;

const ETHERNET_FCS_BYTES: usize = 4;
const VLAN_TYPES: [u16; 3] = [0x8100, 0x88a8, 0x9100];

/// For a capture that states the length of its FCS: the bytes to keep, and whether any before the FCS are missing.
#[inline(always)]
pub fn without_stated(captured: u32, original: u32, fcs_bytes: u32) -> (usize, bool) {
    let whole = original.max(captured).saturating_sub(fcs_bytes);
    (captured.min(whole) as usize, captured < whole)
}

/// Most captures that keep the FCS do not say so. Only a frame whose end matters is worth a CRC.
#[inline(always)]
pub fn without_unstated<'a>(packet: Packet<'a>, frame: &[u8]) -> Packet<'a> {
    if states_no_length(packet.ether_type, packet.body) && !packet.cut && ends_in_crc(frame) {
        return Packet { body: &packet.body[..packet.body.len() - ETHERNET_FCS_BYTES], ..packet };
    }
    packet
}

#[inline(always)]
fn states_no_length(mut ether_type: u16, mut body: &[u8]) -> bool {
    loop {
        match (ether_type, body) {
            (0x0800, [_, _, high, low, ..]) | (0x86dd, [_, _, _, _, high, low, ..]) => return high | low == 0,
            (_, [_, _, high, low, rest @ ..]) if VLAN_TYPES.contains(&ether_type) => {
                (ether_type, body) = (u16::from_be_bytes([*high, *low]), rest);
            }
            _ => return false,
        }
    }
}

#[cold]
fn ends_in_crc(frame: &[u8]) -> bool {
    frame.split_last_chunk::<ETHERNET_FCS_BYTES>().is_some_and(|(covered, &fcs)| {
        let mut crc = flate2::Crc::new();
        crc.update(covered);
        crc.sum() == u32::from_le_bytes(fcs)
    })
}
