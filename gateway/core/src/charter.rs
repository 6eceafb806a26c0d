//! The charter in flash: two banks behind the journal, one in force and one to write the next in.
//!
//! A bank ends in a seal, which is erased first and written last. So a power cut leaves the old
//! charter in force or the new one, whole.

use core::ops::Range;

use dsme_lora::ExtendedAddress;
use icn_dsme::bytes::{Reader, Writer};
use journal::flash::{Flash, FlashOp, PAGE_SIZE};
use sha2::{Digest, Sha256};
use trust::access_list::{self, Entry, Header};
use trust::manage::{CHUNK_LEN, Failure};

const BANK_PAGES: u32 = 12;
pub(crate) const PAGES: u32 = 2 * BANK_PAGES;

/// A number that rises with each charter, the charter's length, and the start of its SHA-256.
const SEAL: usize = 16;
const _: () = assert!(access_list::MAX_LEN + SEAL <= (BANK_PAGES * PAGE_SIZE) as usize);

/// The flash before the banks.
pub(crate) struct JournalRegion<'a>(pub &'a dyn Flash);

impl Flash for JournalRegion<'_> {
    fn pages(&self) -> u32 {
        self.0.pages().saturating_sub(PAGES)
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.0.read(offset, buffer);
    }
}

/// A charter that is whole.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredAccessList {
    first_page: u32,
    serial: u32,
    pub len: u32,
    pub digest: [u8; 32],
}

impl StoredAccessList {
    fn at(flash: &dyn Flash, first_page: u32, serial: u32, len: u32) -> Option<Self> {
        let mut found = Self {
            first_page,
            serial,
            len,
            digest: [0; 32],
        };
        if len as usize > access_list::MAX_LEN {
            return None;
        }
        let mut hash = Sha256::new();
        for offset in (0..len).step_by(64) {
            hash.update(found.read(flash, offset, &mut [0; 64]));
        }
        found.digest = hash.finalize().into();
        Some(found)
    }

    fn sealed(flash: &dyn Flash, first_page: u32) -> Option<Self> {
        let mut seal = [0; SEAL];
        flash.read(seal_offset(first_page), &mut seal);
        let reader = &mut Reader::new(&seal);
        let [serial, len] = [reader.array().ok()?, reader.array().ok()?].map(u32::from_le_bytes);
        Self::at(flash, first_page, serial, len).filter(|it| it.digest.starts_with(reader.rest()))
    }

    /// Fills as much of `buffer` as the charter has bytes from `offset` on.
    pub(crate) fn read<'b>(
        &self,
        flash: &dyn Flash,
        offset: u32,
        buffer: &'b mut [u8],
    ) -> &'b [u8] {
        let len = buffer.len().min(self.len.saturating_sub(offset) as usize);
        let start = self.first_page * PAGE_SIZE + offset.min(self.len);
        let in_page = len.min((PAGE_SIZE - start % PAGE_SIZE) as usize);
        for (at, part) in [(0, 0..in_page), (in_page, in_page..len)] {
            if !part.is_empty() {
                flash.read(start + at as u32, &mut buffer[part]);
            }
        }
        &buffer[..len]
    }

    pub(crate) fn header(&self, flash: &dyn Flash) -> Option<Header> {
        Header::read(&mut Reader::new(self.read(flash, 0, &mut [0; Header::MAX_LEN]))).ok()
    }

    fn header_len(&self, flash: &dyn Flash) -> u32 {
        let mut version = [0];
        self.read(flash, 0, &mut version);
        Header::len_for(version[0]) as u32
    }

    /// Each entry and its offsets, from the first or from the one at `start`. They end at the first
    /// that cannot be read.
    pub(crate) fn walk<'f>(
        self,
        flash: &'f dyn Flash,
        start: Option<u32>,
    ) -> impl Iterator<Item = (Entry, Range<u32>)> + 'f {
        let mut offset = start.unwrap_or_else(|| self.header_len(flash));
        core::iter::from_fn(move || {
            let (entry, end) = self.entry_at(flash, offset)?;
            Some((entry, core::mem::replace(&mut offset, end)..end))
        })
    }

    /// An entry, and where the next starts.
    #[inline(never)]
    fn entry_at(&self, flash: &dyn Flash, offset: u32) -> Option<(Entry, u32)> {
        let buffer = &mut [0; Entry::MAX_LEN];
        let bytes = self.read(flash, offset, buffer);
        let reader = &mut Reader::new(bytes);
        let entry = Entry::read(reader).ok()?;
        Some((entry, offset + (bytes.len() - reader.rest().len()) as u32))
    }

    /// The entries before the digests.
    pub(crate) fn entries<'f>(self, flash: &'f dyn Flash) -> impl Iterator<Item = Entry> + 'f {
        let entries = self.walk(flash, None).map(|(entry, _)| entry);
        entries.take_while(|entry| !matches!(entry, Entry::Digests { .. }))
    }

    pub(crate) fn find(self, flash: &dyn Flash, address: ExtendedAddress) -> Option<Entry> {
        self.entries(flash)
            .find(|entry| entry.identity().is_some_and(|it| it.address() == address))
    }

    fn is_readable(self, flash: &dyn Flash) -> bool {
        let end = self
            .walk(flash, None)
            .last()
            .map_or(self.header_len(flash), |(_, offsets)| offsets.end);
        end == self.len && self.header(flash).is_some()
    }
}

fn seal_offset(first_page: u32) -> u32 {
    (first_page + BANK_PAGES) * PAGE_SIZE - SEAL as u32
}

pub(crate) struct AccessListBanks {
    /// The first page of each.
    pages: [u32; 2],
    /// The newest that is sealed, whomever it was made for.
    pub newest: Option<StoredAccessList>,
    /// Bytes of the next charter so far.
    written: u32,
    /// What the flash has yet to do, in this order.
    erases: heapless::Deque<u32, 2>,
    offset: u32,
    bytes: heapless::Vec<u8, CHUNK_LEN>,
    /// The charter whose seal is being written.
    sealing: Option<StoredAccessList>,
}

impl AccessListBanks {
    pub(crate) fn mount(flash: &dyn Flash) -> Self {
        let first = JournalRegion(flash).pages();
        let pages = [first, first + BANK_PAGES];
        let sealed = pages
            .iter()
            .filter_map(|&page| StoredAccessList::sealed(flash, page));
        Self {
            pages,
            newest: sealed.max_by_key(|charter| charter.serial),
            written: 0,
            erases: heapless::Deque::new(),
            offset: 0,
            bytes: heapless::Vec::new(),
            sealing: None,
        }
    }

    fn spare(&self) -> u32 {
        let first_is_taken = self.newest.is_some_and(|it| it.first_page == self.pages[0]);
        self.pages[usize::from(first_is_taken)]
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.flash_op().is_some() || self.sealing.is_some()
    }

    pub(crate) fn flash_op(&self) -> Option<FlashOp<'_>> {
        let (offset, bytes) = (self.offset, &self.bytes[..]);
        let write = (!bytes.is_empty()).then_some(FlashOp::Write { offset, bytes });
        self.erases
            .front()
            .map(|&page| FlashOp::Erase { page })
            .or(write)
    }

    pub(crate) fn flash_done(&mut self) {
        if self.erases.pop_front().is_none() {
            self.bytes.clear();
        }
    }

    /// Starts to write a piece of the next charter. The banks must not be busy.
    pub(crate) fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Failure> {
        let end = offset.saturating_add(bytes.len() as u32);
        if offset != 0 && end == self.written {
            // The reply to this piece was lost.
            return Ok(());
        }
        let follows = offset == 0 || offset == self.written && offset.is_multiple_of(CHUNK_LEN as u32);
        if !follows || bytes.is_empty() || bytes.len() > CHUNK_LEN || end as usize > access_list::MAX_LEN {
            return Err(Failure::Incomplete);
        }
        let spare = self.spare();
        let seal = (offset == 0).then_some(spare + BANK_PAGES - 1);
        let page = offset
            .is_multiple_of(PAGE_SIZE)
            .then_some(spare + offset / PAGE_SIZE);
        self.erases.extend(seal.into_iter().chain(page));
        let padded = bytes.iter().copied().chain([0xFF; 3]);
        self.bytes = padded.take(bytes.len().next_multiple_of(4)).collect();
        (self.offset, self.written) = (spare * PAGE_SIZE + offset, end);
        Ok(())
    }

    /// What has been written, if it is the charter that the sender meant.
    pub(crate) fn draft(&self, flash: &dyn Flash, len: u32, digest: [u8; 32]) -> Option<StoredAccessList> {
        let serial = self.newest.map_or(0, |it| it.serial.saturating_add(1));
        StoredAccessList::at(flash, self.spare(), serial, len)
            .filter(|it| len == self.written && it.digest == digest && it.is_readable(flash))
    }

    /// Starts to put a draft into force. The banks must not be busy.
    pub(crate) fn seal(&mut self, draft: StoredAccessList) {
        let mut seal = [0; SEAL];
        let [serial, len] = [draft.serial, draft.len].map(u32::to_le_bytes);
        Writer::new(&mut seal)
            .put(&serial)
            .put(&len)
            .put(&draft.digest[..8]);
        (self.offset, self.bytes) = (
            seal_offset(draft.first_page),
            heapless::Vec::from_array(seal),
        );
        (self.sealing, self.written) = (Some(draft), 0);
    }

    /// The charter whose seal has been written since the last call. If the seal does not read back,
    /// the old charter stays in force, as it would after a restart.
    pub(crate) fn take_sealed(&mut self, flash: &dyn Flash) -> Option<StoredAccessList> {
        let meant = self.sealing.take_if(|_| self.bytes.is_empty())?;
        let sealed =
            StoredAccessList::sealed(flash, meant.first_page).filter(|it| it.serial == meant.serial);
        Some(*self.newest.insert(sealed?))
    }
}
