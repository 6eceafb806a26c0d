//! Reads an access list where it lies in flash. A list can take 48 kB, so it is never copied to
//! RAM.

use core::ops::Range;

use dsme_lora::ExtendedAddress;
use icn_dsme::Label;
use icn_dsme::bytes::Reader;
use journal::flash::{Flash, PAGE_SIZE};
use sha2::{Digest, Sha256};
use trust::access_list::{self, Entry, Header};
use trust::{PublicKey, Signature};

/// The position, length and SHA-256 of an access list in flash.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredAccessList {
    pub(super) first_page: u32,
    /// A number that rises with each list that is installed, and so tells which bank is newer.
    pub(super) serial: u32,
    /// The list's length in bytes.
    pub len: u32,
    /// The SHA-256 of the bytes as they were read from flash.
    pub digest: [u8; 32],
}

impl StoredAccessList {
    /// Hashes the `len` bytes that start at `first_page`. Returns `None` if no list is that long.
    pub(super) fn hash(flash: &dyn Flash, first_page: u32, serial: u32, len: u32) -> Option<Self> {
        let mut list = Self {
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
            hash.update(list.read(flash, offset, &mut [0; 64]));
        }
        list.digest = hash.finalize().into();
        Some(list)
    }

    /// Reads from `offset` until `buffer` is full or the list ends, and returns the bytes read.
    pub(crate) fn read<'b>(
        &self,
        flash: &dyn Flash,
        offset: u32,
        buffer: &'b mut [u8],
    ) -> &'b [u8] {
        let len = buffer.len().min(self.len.saturating_sub(offset) as usize);
        let start = self.first_page * PAGE_SIZE + offset.min(self.len);
        // A read from flash must not cross a page boundary.
        let in_page = len.min((PAGE_SIZE - start % PAGE_SIZE) as usize);
        for (at, part) in [(0, 0..in_page), (in_page, in_page..len)] {
            if !part.is_empty() {
                flash.read(start + at as u32, &mut buffer[part]);
            }
        }
        &buffer[..len]
    }

    pub(crate) fn header(&self, flash: &dyn Flash) -> Option<Header> {
        let buffer = &mut [0; Header::MAX_LEN];
        Header::read(&mut Reader::new(self.read(flash, 0, buffer))).ok()
    }

    /// Returns the *full entries*, which each describe one device. They come before the digests.
    pub(crate) fn entries<'f>(self, flash: &'f dyn Flash) -> impl Iterator<Item = Entry> + 'f {
        let entries = self.walk(flash, None).map(|(entry, _)| entry);
        entries.take_while(|entry| !matches!(entry, Entry::Digests { .. }))
    }

    /// Returns the full entry that lists or revokes the device with this address.
    pub(super) fn find(self, flash: &dyn Flash, address: ExtendedAddress) -> Option<Entry> {
        self.entries(flash)
            .find(|entry| entry.identity().is_some_and(|it| it.address() == address))
    }

    /// Returns the name, key and certificate signature of each node that signs its readings. These
    /// nodes come first in a list.
    pub(super) fn signing_nodes<'f>(
        self,
        flash: &'f dyn Flash,
    ) -> impl Iterator<Item = (Label, PublicKey, Signature)> + 'f {
        self.entries(flash).map_while(|entry| match entry {
            Entry::Node {
                name,
                certified: Some((key, signature)),
                ..
            } => Some((name, key, signature)),
            _ => None,
        })
    }

    /// Returns each entry with its byte offsets, from the first entry or from the one at `start`.
    /// The iterator ends at the first entry that cannot be parsed.
    pub(super) fn walk<'f>(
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

    /// Returns whether the header and every entry can be parsed.
    pub(super) fn is_well_formed(self, flash: &dyn Flash) -> bool {
        let last = self.walk(flash, None).last();
        let end = last.map_or(self.header_len(flash), |(_, offsets)| offsets.end);
        end == self.len && self.header(flash).is_some()
    }

    fn header_len(&self, flash: &dyn Flash) -> u32 {
        let mut version = [0];
        self.read(flash, 0, &mut version);
        Header::len_for(version[0]) as u32
    }

    /// Parses the entry at `offset`, and returns it with the offset of the next.
    #[inline(never)]
    fn entry_at(&self, flash: &dyn Flash, offset: u32) -> Option<(Entry, u32)> {
        let buffer = &mut [0; Entry::MAX_LEN];
        let bytes = self.read(flash, offset, buffer);
        let reader = &mut Reader::new(bytes);
        let entry = Entry::read(reader).ok()?;
        Some((entry, offset + (bytes.len() - reader.rest().len()) as u32))
    }
}
