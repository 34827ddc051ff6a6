//! The secret that tells the operator's frames, and the switch's reports, from those of any other host.
//!
//! It takes the place of Ethernet addresses, which these frames have no other use for, and so it adds no bytes.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use pnet::util::MacAddr;

use super::ETHERNET_BYTES;

const ADDRESS_BYTES: usize = 6;
/// The lowest bits of an address's first byte: it is locally administered, and is not a group's.
const LOCAL_UNICAST: u8 = 0b10;

#[derive(Clone, Copy, PartialEq)]
pub struct Key {
    /// The destination and source of the operator's frames.
    pub addresses: [u8; 2 * ADDRESS_BYTES],
    /// The source of reports. It is drawn apart, because reports also go to the readers of decoupled streams.
    pub reporter: [u8; ADDRESS_BYTES],
}

impl Key {
    /// For saved replays, and for switches that nothing else can reach.
    pub const PUBLIC: Self = Self {
        addresses: [0x02, b'p', b'4', 0, 0, 1, 0x02, b'p', b'4', 0, 0, 2],
        reporter: [0x02, b'p', b'4', 0, 0, 1],
    };

    pub fn random() -> Result<Self> {
        let mut addresses = [[0; ADDRESS_BYTES]; 3];
        getrandom::fill(addresses.as_flattened_mut()).ok().context("the system gives no random numbers")?;
        addresses.iter_mut().for_each(|address| address[0] = address[0] & !0b11 | LOCAL_UNICAST);
        Ok(Self::of(addresses))
    }

    fn of([destination, source, reporter]: [[u8; ADDRESS_BYTES]; 3]) -> Self {
        Self { addresses: bytemuck::cast([destination, source]), reporter }
    }

    /// A copy of a frame of a `Framer`'s, as it must be on a link.
    pub fn sign(&self, frame: &[u8]) -> Vec<u8> {
        let mut signed = Vec::new();
        self.sign_into(frame, &mut signed);
        signed
    }

    #[inline]
    pub fn sign_into(&self, frame: &[u8], signed: &mut Vec<u8>) {
        frame.clone_into(signed);
        signed[..self.addresses.len()].copy_from_slice(&self.addresses);
    }

    pub fn signed(&self, frame: &[u8]) -> bool {
        frame.starts_with(&self.addresses)
    }

    /// A frame from a link as a switch with the public key must get it. The operator's get that key, and no other frame
    /// keeps it or a tag. It stands in for a chip's table of ports too.
    #[inline]
    pub fn admit<'a>(&self, frame: &'a [u8], copy: &'a mut Vec<u8>) -> &'a [u8] {
        let is_tagged = super::is_tagged(frame);
        if self.signed(frame) {
            Self::PUBLIC.sign_into(frame, copy);
        } else if is_tagged || Self::PUBLIC.signed(frame) {
            frame.clone_into(copy);
            copy[..if is_tagged { ETHERNET_BYTES } else { self.addresses.len() }].fill(0);
        } else {
            return frame;
        }
        copy
    }

    pub fn is_source_of(&self, report: &[u8]) -> bool {
        report.get(ADDRESS_BYTES..2 * ADDRESS_BYTES) == Some(&self.reporter)
    }

    /// The line of a key file. It is not `Display`, so that no message shows it by mistake.
    pub fn spelled(&self) -> String {
        let addresses = self.addresses.as_chunks().0.iter().chain([&self.reporter]);
        Vec::from_iter(addresses.map(|&address| MacAddr::from(address).to_string())).join(" ") + "\n"
    }
}

impl Default for Key {
    fn default() -> Self {
        Self::PUBLIC
    }
}

impl std::fmt::Debug for Key {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Key")
    }
}

impl FromStr for Key {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let addresses = text.split_whitespace().map(|word| Some(MacAddr::from_str(word).ok()?.octets()));
        let addresses = addresses.collect::<Option<Vec<_>>>().and_then(|all| <[_; 3]>::try_from(all).ok());
        let addresses = addresses.context("a key is three Ethernet addresses on one line")?;
        ensure!(
            addresses.iter().all(|address| address[0] & 0b11 == LOCAL_UNICAST),
            "the first byte of each address of a key must end in 2, 6, a or e"
        );
        Ok(Self::of(addresses))
    }
}
