//! Stores one object in the staging pages after the log, from its first block until it is complete.
//!
//! Each source block is written at its offset in the object. Repair blocks follow in order of
//! arrival. The last two pages identify the object, and hold a mark for each complete source block.
//! The flash alone records what has arrived, so a power cut costs at most one block.

use control::Manifest;
use control::erasure::{self, BLOCK_LEN, Block, Layout, MAX_GENERATION_BLOCKS, MAX_GENERATIONS};
use journal::flash::{Flash, FlashOp, PAGE_SIZE, WORD_SIZE};
use sha2::{Digest, Sha256};

use crate::FLASH_PAGES;

/// The flash offset of the staging pages, and so of the object's first byte.
pub(super) const START: u32 = FLASH_PAGES * PAGE_SIZE;

/// The length of a stored repair block, which is followed by its index and that index's complement.
const REPAIR_RECORD_LEN: u32 = BLOCK_LEN as u32 + WORD_SIZE;

/// The number of pages, at the end of the flash, that describe the object. They hold its
/// [`object_id`], a word that is written once the download must not be resumed, and a one-word mark
/// for each source block.
const METADATA_PAGES: u32 = 2;
const OBJECT_ID_LEN: usize = 28;
const CLOSED_OFFSET: u32 = OBJECT_ID_LEN as u32;
const MARKS_OFFSET: u32 = CLOSED_OFFSET + WORD_SIZE;

const ERASED: [u8; 4] = [0xFF; 4];

/// The flash work in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Job {
    Idle,
    /// The pages are being erased, and this many are done. The object's id is written after the
    /// last.
    Erase(u32),
    /// `Staging::bytes` is being written at `offset`, and `done` bytes are finished. The mark at
    /// `mark_offset` is written afterwards, if there is one.
    Write {
        offset: u32,
        done: u32,
        mark_offset: Option<u32>,
    },
}

/// An object that is being assembled in flash.
#[derive(Debug)]
pub(super) struct Staging {
    pub manifest: Manifest,
    /// How the object divides into blocks and generations of the erasure code.
    layout: Layout,
    /// The flash offset of the pages that describe the object.
    metadata_offset: u32,
    /// How many repair blocks there is room for.
    repair_capacity: u32,
    /// How many places for repair blocks are used, or spoilt by a torn write.
    repair_count: u32,
    /// How many more blocks each generation needs.
    deficits: [u8; MAX_GENERATIONS],
    /// Every source block before this index is in flash.
    complete_before: u16,
    job: Job,
    /// The bytes of the write in progress.
    bytes: heapless::Vec<u8, { REPAIR_RECORD_LEN as usize }>,
}

/// Reads from flash, where the range may cross one page boundary.
pub(super) fn read(flash: &dyn Flash, offset: u32, buffer: &mut [u8]) {
    let in_page = buffer.len().min((PAGE_SIZE - offset % PAGE_SIZE) as usize);
    let (first, rest) = buffer.split_at_mut(in_page);
    flash.read(offset, first);
    if !rest.is_empty() {
        flash.read(offset + in_page as u32, rest);
    }
}

fn read_word(flash: &dyn Flash, offset: u32) -> [u8; 4] {
    let mut word = [0; 4];
    flash.read(offset, &mut word);
    word
}

/// Returns the object's digest and length. The version is left out, so that the same bytes under
/// another version need no second download.
fn object_id(manifest: &Manifest) -> [u8; OBJECT_ID_LEN] {
    let mut bytes = [0; OBJECT_ID_LEN];
    let (digest, len) = bytes.split_at_mut(manifest.digest.len());
    digest.copy_from_slice(&manifest.digest);
    len.copy_from_slice(&manifest.len.to_le_bytes());
    bytes
}

/// Returns the flash offset of a source block.
fn block_offset(index: u16) -> u32 {
    START + u32::from(index) * BLOCK_LEN as u32
}

impl Staging {
    /// Resumes the download if the flash holds part of this object, or else starts to erase.
    /// Returns `None` if there is no room for the object and a quarter as many repair blocks.
    #[inline(never)]
    pub(super) fn open(flash: &dyn Flash, manifest: Manifest) -> Option<Self> {
        let layout = Layout::for_len(manifest.len);
        let metadata_offset = flash.pages().checked_sub(METADATA_PAGES)? * PAGE_SIZE;
        let room = metadata_offset.checked_sub(block_offset(layout.blocks))? / REPAIR_RECORD_LEN;
        let mut it = Self {
            manifest,
            layout,
            metadata_offset,
            repair_capacity: room.min(layout.blocks.into()),
            repair_count: 0,
            deficits: [0; _],
            complete_before: 0,
            job: Job::Erase(0),
            bytes: heapless::Vec::new(),
        };
        for generation in 0..layout.generations {
            it.deficits[usize::from(generation)] = layout.sources(generation).len() as u8;
        }
        let mut stored = [0; OBJECT_ID_LEN];
        flash.read(metadata_offset, &mut stored);
        if stored == object_id(&manifest)
            && read_word(flash, metadata_offset + CLOSED_OFFSET) == ERASED
        {
            it.resume(flash);
        }
        (room >= u32::from(layout.blocks) / 4).then_some(it)
    }

    /// Counts the blocks that are already in flash.
    fn resume(&mut self, flash: &dyn Flash) {
        self.job = Job::Idle;
        for index in 0..self.layout.blocks {
            if self.has_source(flash, index) {
                self.count_block(index);
            }
        }
        for at in 0..self.repair_capacity {
            let record = &mut [0; REPAIR_RECORD_LEN as usize];
            read(flash, self.repair_offset(at), record);
            if record.iter().any(|&byte| byte != 0xFF) {
                self.repair_count = at + 1;
            }
            if let Some(index) = self.repair_index(flash, at) {
                self.count_block(index);
            }
        }
    }

    /// Reduces the deficit of the generation that a new block belongs to.
    fn count_block(&mut self, index: u16) {
        let deficit = &mut self.deficits[usize::from(self.layout.generation(index))];
        *deficit = deficit.saturating_sub(1);
    }

    fn mark_offset(&self, index: u16) -> u32 {
        self.metadata_offset + MARKS_OFFSET + u32::from(index) * WORD_SIZE
    }

    /// Whether a source block is in flash. A torn mark counts, since the block was complete before
    /// the mark was begun.
    fn has_source(&self, flash: &dyn Flash, index: u16) -> bool {
        read_word(flash, self.mark_offset(index)) != ERASED
    }

    fn repair_offset(&self, at: u32) -> u32 {
        block_offset(self.layout.blocks) + at * REPAIR_RECORD_LEN
    }

    /// Returns the index of the repair block in place `at`, or `None` if that place is empty or
    /// torn.
    fn repair_index(&self, flash: &dyn Flash, at: u32) -> Option<u16> {
        let trailer =
            u32::from_le_bytes(read_word(flash, self.repair_offset(at) + BLOCK_LEN as u32));
        (trailer as u16 == !(trailer >> 16) as u16).then_some(trailer as u16)
    }

    /// Returns how many more blocks are needed: in total, and in the generation that lacks the
    /// most.
    pub(super) fn missing(&self) -> (u16, u8) {
        let deficits = self.deficits.iter().copied();
        (
            deficits.clone().map(u16::from).sum(),
            deficits.max().unwrap_or(0),
        )
    }

    pub(super) fn is_idle(&self) -> bool {
        self.job == Job::Idle
    }

    pub(super) fn is_erasing(&self) -> bool {
        matches!(self.job, Job::Erase(_))
    }

    /// Starts to store a block, unless it is a duplicate or not needed. The flash must be idle.
    pub(super) fn add(&mut self, flash: &dyn Flash, index: u16, block: &Block) {
        let deficit = self.deficits[usize::from(self.layout.generation(index))];
        if index < self.layout.blocks {
            if self.has_source(flash, index) {
                return;
            }
            self.write_source(flash, index, block);
        } else {
            let is_known = |at| self.repair_index(flash, at) == Some(index);
            if deficit == 0
                || index >= self.layout.index_count()
                || self.repair_count == self.repair_capacity
                || (0..self.repair_count).any(is_known)
            {
                return;
            }
            self.write(self.repair_offset(self.repair_count), block, None);
            let trailer = u32::from(!index) << 16 | u32::from(index);
            self.bytes.extend(trailer.to_le_bytes());
            self.repair_count += 1;
        }
        self.count_block(index);
    }

    fn write(&mut self, offset: u32, bytes: &[u8], mark_offset: Option<u32>) {
        self.bytes = heapless::Vec::from_slice(bytes).unwrap_or_default();
        self.job = Job::Write {
            offset,
            done: 0,
            mark_offset,
        };
    }

    /// Starts to write a source block and its mark. A write that a power cut interrupted continues
    /// at the torn word, since the chip allows a word to be written twice.
    fn write_source(&mut self, flash: &dyn Flash, index: u16, block: &Block) {
        let (words, _) = block.as_chunks::<4>();
        let is_there =
            |(at, it): &(u32, &[u8; 4])| read_word(flash, block_offset(index) + at * 4) == **it;
        let whole = (0..).zip(words).take_while(is_there).count() * 4;
        match &block[whole..] {
            [] => self.write(self.mark_offset(index), &[0; 4], None),
            rest => self.write(
                block_offset(index) + whole as u32,
                rest,
                Some(self.mark_offset(index)),
            ),
        }
    }

    /// Decodes one lost source block from its generation, and starts to write it. Returns false if
    /// none is left. [`Self::missing`] must be zero, and the flash idle.
    #[inline(never)]
    pub(super) fn decode_missing_block(&mut self, flash: &dyn Flash) -> bool {
        let layout = self.layout;
        let Some(lost) =
            (self.complete_before..layout.blocks).find(|&it| !self.has_source(flash, it))
        else {
            return false;
        };
        self.complete_before = lost;
        let generation = layout.generation(lost);
        let sources = layout.sources(generation);
        let needed = sources.len();
        let sources = sources.filter(|&index| self.has_source(flash, index));
        let repairs = (0..self.repair_count).filter_map(|at| {
            let index = self.repair_index(flash, at)?;
            (layout.generation(index) == generation).then(|| (index, self.repair_offset(at)))
        });
        let (mut points, mut places) = ([0; MAX_GENERATION_BLOCKS], [START; MAX_GENERATION_BLOCKS]);
        let known = sources
            .map(|index| (index, block_offset(index)))
            .chain(repairs);
        for (at, (index, place)) in known.take(needed).enumerate() {
            (points[at], places[at]) = (layout.point(index), place);
        }
        let fill = &mut |at: usize, block: &mut Block| read(flash, places[at], block);
        let block = erasure::interpolate(&points[..needed], layout.point(lost), fill);
        self.write_source(flash, lost, &block);
        true
    }

    /// Whether the object in flash has the manifest's SHA-256.
    #[inline(never)]
    pub(super) fn matches_manifest(&self, flash: &dyn Flash) -> bool {
        let (mut hash, buffer) = (Sha256::new(), &mut [0; 64]);
        for offset in (0..self.manifest.len).step_by(buffer.len()) {
            let piece = &mut buffer[..(self.manifest.len - offset).min(64) as usize];
            flash.read(START + offset, piece);
            hash.update(piece);
        }
        hash.finalize().starts_with(&self.manifest.digest)
    }

    /// Starts to mark the download as closed, so that the same object would start afresh. The flash
    /// must be idle.
    pub(super) fn close(&mut self) {
        self.write(self.metadata_offset + CLOSED_OFFSET, &[0; 4], None);
    }

    pub(super) fn flash_op(&self) -> Option<FlashOp<'_>> {
        match self.job {
            Job::Idle => None,
            // The old object's id is erased first, so that a half-erased object is never resumed.
            Job::Erase(done) => Some(FlashOp::Erase {
                page: match done.checked_sub(METADATA_PAGES) {
                    None => self.metadata_offset / PAGE_SIZE + done,
                    Some(later) => FLASH_PAGES + later,
                },
            }),
            Job::Write { offset, done, .. } => {
                let (offset, rest) = (offset + done, &self.bytes[done as usize..]);
                let bytes = &rest[..rest.len().min((PAGE_SIZE - offset % PAGE_SIZE) as usize)];
                Some(FlashOp::Write { offset, bytes })
            }
        }
    }

    pub(super) fn flash_done(&mut self) {
        let pages =
            METADATA_PAGES + (self.repair_offset(self.repair_capacity) - START).div_ceil(PAGE_SIZE);
        let written = match self.flash_op() {
            Some(FlashOp::Write { bytes, .. }) => bytes.len() as u32,
            _ => 0,
        };
        match &mut self.job {
            Job::Erase(done) if *done + 1 < pages => *done += 1,
            Job::Erase(_) => self.write(self.metadata_offset, &object_id(&self.manifest), None),
            Job::Write { done, .. } if *done + written < self.bytes.len() as u32 => {
                *done += written
            }
            &mut Job::Write {
                mark_offset: Some(mark),
                ..
            } => self.write(mark, &[0; 4], None),
            _ => self.job = Job::Idle,
        }
    }
}
