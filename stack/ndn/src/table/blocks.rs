//! Packet storage in small linked blocks, so that a short packet does not take as much memory as a
//! long one.

use core::cmp::Ordering;

use managed::ManagedSlice;

/// The null link. Blocks are numbered from 1, so that zeroed memory links to nothing.
const NONE: u32 = 0;

/// A piece of a packet, and the number of the block that holds the next piece.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    next: u32,
    bytes: [u8; Block::BYTES],
}

impl Block {
    /// How many bytes of a packet one block holds. With its link, a block takes 64.
    pub(crate) const BYTES: usize = 60;
    pub(crate) const EMPTY: Self = Self {
        next: NONE,
        bytes: [0; Block::BYTES],
    };
}

/// A handle to the blocks that hold one packet.
#[derive(Clone, Copy)]
pub(crate) struct Chain {
    first: u32,
    len: u16,
}

impl Chain {
    pub(crate) const EMPTY: Self = Self {
        first: NONE,
        len: 0,
    };
}

/// A pool of blocks.
pub(crate) struct Blocks<'a> {
    blocks: ManagedSlice<'a, Block>,
    /// The head of the list of released blocks.
    released: u32,
    /// Blocks above this number have never been used.
    highest_used: u32,
    used: usize,
}

impl<'a> Blocks<'a> {
    pub(crate) fn new(blocks: ManagedSlice<'a, Block>) -> Self {
        Self {
            blocks,
            released: NONE,
            highest_used: 0,
            used: 0,
        }
    }

    pub(crate) fn capacity_bytes(&self) -> usize {
        self.blocks.len() * Block::BYTES
    }

    pub(crate) fn used_bytes(&self) -> usize {
        self.used * Block::BYTES
    }

    /// Copies a packet into free blocks. The caller must have checked that there is room.
    pub(crate) fn store(&mut self, packet: &[u8]) -> Chain {
        let mut first = NONE;
        for chunk in packet.chunks(Block::BYTES).rev() {
            let number = self.take();
            let block = self.block_mut(number);
            block.bytes[..chunk.len()].copy_from_slice(chunk);
            block.next = core::mem::replace(&mut first, number);
        }
        let len = packet.len() as u16;
        Chain { first, len }
    }

    /// Returns a packet's blocks to the pool.
    pub(crate) fn release(&mut self, chain: Chain) {
        let mut number = chain.first;
        while number != NONE {
            let released = core::mem::replace(&mut self.released, number);
            number = core::mem::replace(&mut self.block_mut(number).next, released);
            self.used -= 1;
        }
    }

    /// Copies a packet into `buffer`, which must be long enough for any packet that was stored.
    pub(crate) fn load<'b>(&self, chain: Chain, buffer: &'b mut [u8]) -> &'b [u8] {
        let packet = &mut buffer[..chain.len.into()];
        for (chunk, bytes) in packet.chunks_mut(Block::BYTES).zip(self.walk(chain)) {
            chunk.copy_from_slice(&bytes[..chunk.len()]);
        }
        packet
    }

    /// Compares `other` with as many bytes of a packet, starting at `offset`, which must lie in the
    /// first block.
    pub(crate) fn compare(&self, chain: Chain, mut offset: usize, mut other: &[u8]) -> Ordering {
        for bytes in self.walk(chain) {
            let bytes = &bytes[core::mem::take(&mut offset)..];
            let (head, rest) = other.split_at(other.len().min(bytes.len()));
            let order = bytes[..head.len()].cmp(head);
            if order.is_ne() || rest.is_empty() {
                return order;
            }
            other = rest;
        }
        Ordering::Less
    }

    fn walk(&self, chain: Chain) -> impl Iterator<Item = &[u8; Block::BYTES]> {
        let block = |number: u32| self.blocks.get(number.checked_sub(1)? as usize);
        core::iter::successors(block(chain.first), move |last| block(last.next)).map(|b| &b.bytes)
    }

    /// Allocates a block, and returns its number.
    fn take(&mut self) -> u32 {
        self.used += 1;
        let number = self.released;
        if number == NONE {
            self.highest_used += 1;
            return self.highest_used;
        }
        self.released = self.block_mut(number).next;
        number
    }

    fn block_mut(&mut self, number: u32) -> &mut Block {
        &mut self.blocks[number as usize - 1]
    }
}
