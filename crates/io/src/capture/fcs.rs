//! Takes the frame check sequence off a frame. Where IP states no length, it would pass for payload.

use p4cep_ir::wire::headers::Network;

use super::Packet;

const ETHERNET_FCS_BYTES: usize = 4;

/// For a capture that states the length of its FCS: the bytes to keep, and whether any before the FCS are missing.
#[inline(always)]
pub(super) fn without_stated(captured: u32, original: u32, fcs_bytes: u32) -> (usize, bool) {
    let whole = original.max(captured).saturating_sub(fcs_bytes);
    (captured.min(whole) as usize, captured < whole)
}

/// Most captures that keep the FCS do not say so. Only a frame whose end matters is worth a CRC.
#[inline(always)]
pub(super) fn without_unstated<'a>(packet: Packet<'a>, frame: &[u8]) -> Packet<'a> {
    let network = Network::behind_vlans(packet.ether_type, packet.body);
    if network.and_then(Network::stated_length) == Some(0) && !packet.cut && ends_in_crc(frame) {
        return Packet { body: &packet.body[..packet.body.len() - ETHERNET_FCS_BYTES], ..packet };
    }
    packet
}

#[cold]
fn ends_in_crc(frame: &[u8]) -> bool {
    frame.split_last_chunk::<ETHERNET_FCS_BYTES>().is_some_and(|(covered, &fcs)| {
        let mut crc = flate2::Crc::new();
        crc.update(covered);
        crc.sum() == u32::from_le_bytes(fcs)
    })
}
