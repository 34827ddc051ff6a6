//! The receive ring that the kernel fills (TPACKET_V3). Unlike a socket buffer, it can be large without privileges.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{io, slice};

use memmap2::{MmapOptions, MmapRaw};

use super::Frame;
use super::socket::{PacketSocket, VLAN_TAG_BYTES, restore_vlan_tag};

/// A block must hold a whole frame.
const BLOCK_BYTES: usize = 128 << 10;
const BLOCKS: usize = 512;
/// The kernel hands over a block that is not full after this long. Thin traffic thus fills the ring in two seconds.
pub(crate) const BLOCK_TIMEOUT: Duration = Duration::from_millis(4);

pub(crate) struct Ring {
    memory: MmapRaw,
    block: usize,
    /// The place in `block`, while it is ours.
    cursor: Option<Cursor>,
}

struct Cursor {
    offset: usize,
    frames_left: u32,
}

impl Ring {
    pub(crate) fn attach(socket: &PacketSocket) -> io::Result<Self> {
        let request = libc::tpacket_req3 {
            tp_block_size: BLOCK_BYTES as u32,
            tp_block_nr: BLOCKS as u32,
            tp_frame_size: BLOCK_BYTES as u32,
            tp_frame_nr: BLOCKS as u32,
            tp_retire_blk_tov: BLOCK_TIMEOUT.as_millis() as u32,
            tp_sizeof_priv: 0,
            tp_feature_req_word: 0,
        };
        socket.set_option(libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V3 as libc::c_int))?;
        socket.set_option(libc::PACKET_RESERVE, &(VLAN_TAG_BYTES as u32))?;
        socket.set_option(libc::PACKET_RX_RING, &request)?;
        let memory = MmapOptions::new().len(BLOCK_BYTES * BLOCKS).map_raw(&socket.socket)?;
        Ok(Self { memory, block: 0, cursor: None })
    }

    /// Whether a frame is ready. Gives the blocks that have been read back to the kernel.
    #[inline]
    pub(crate) fn has_frame(&mut self) -> bool {
        loop {
            match self.cursor {
                Some(Cursor { frames_left: 1.., .. }) => return true,
                Some(_) => {
                    self.status().store(libc::TP_STATUS_KERNEL, Ordering::Release);
                    (self.block, self.cursor) = ((self.block + 1) % BLOCKS, None);
                }
                None if self.status().load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 => return false,
                None => {
                    // SAFETY: the block is ours, so the kernel has finished its header.
                    let header = unsafe { &*self.block_header() };
                    self.cursor =
                        Some(Cursor { offset: header.offset_to_first_pkt as usize, frames_left: header.num_pkts });
                }
            }
        }
    }

    /// The frame that [`Self::has_frame`] found.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Frame<'_>> {
        let block = self.block_start();
        let cursor = self.cursor.as_mut().filter(|cursor| cursor.frames_left > 0)?;
        // SAFETY: the block is ours until `has_frame` gives it back, which the frame's borrow of `self` prevents. The
        // kernel put an aligned header at the offset, and the frame after it with the reserved room in between.
        let (header, room_and_frame) = unsafe {
            let start = block.add(cursor.offset);
            let header = start.cast::<libc::tpacket3_hdr>().read();
            let capacity = start.add(usize::from(header.tp_mac) - VLAN_TAG_BYTES);
            (header, slice::from_raw_parts_mut(capacity, VLAN_TAG_BYTES + header.tp_snaplen as usize))
        };
        cursor.offset += header.tp_next_offset as usize;
        cursor.frames_left -= 1;
        Some(Frame {
            time: Duration::new(header.tp_sec.into(), header.tp_nsec).as_nanos() as u64,
            bytes: restore_vlan_tag(
                header.tp_status,
                [header.hv1.tp_vlan_tpid, header.hv1.tp_vlan_tci as u16],
                room_and_frame,
            ),
            cut: header.tp_snaplen < header.tp_len,
        })
    }

    fn block_start(&self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.block * BLOCK_BYTES)
    }

    fn block_header(&self) -> *mut libc::tpacket_hdr_v1 {
        self.block_start().wrapping_add(std::mem::offset_of!(libc::tpacket_block_desc, hdr)).cast()
    }

    fn status(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned and mapped for as long as `self`, and is how both sides pass the block.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.block_header()).block_status) }
    }
}
