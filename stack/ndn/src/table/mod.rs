//! The table on which both the PIT and the content store are built.
//!
//! Each row holds a packet and a value, and can be linked into several *orders*, which are sorted
//! indexes of the rows. The table's user supplies the memory, and decides what to evict when an
//! insertion fails.

mod blocks;
mod order;

use core::cmp::Ordering;
use core::num::NonZeroU16;
use core::ops::{Index, IndexMut};

use managed::ManagedSlice;

use crate::{Name, tlv};
pub(crate) use blocks::Block;
use blocks::{Blocks, Chain};
pub(crate) use order::Order;
use order::{Links, ORDERS};

/// Identifies a row until that row is removed.
pub(crate) type Id = NonZeroU16;

/// The most rows that a table can use.
const MAX_ROWS: usize = u16::MAX as usize;

/// The order that contains every row. It is sorted by key, and for equal keys by age.
pub(crate) const BY_NAME: Order = 0;

/// The storage for one row.
#[derive(Clone, Copy)]
pub(crate) struct Row<T> {
    value: T,
    packet: Chain,
    /// The offset in the packet of the name that is the row's key.
    key_start: u8,
    key_len: u16,
    links: [Links; ORDERS],
}

impl<T> Row<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            value,
            packet: Chain::EMPTY,
            key_start: 0,
            key_len: 0,
            links: [Links::EMPTY; ORDERS],
        }
    }
}

/// How full a table is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupancy {
    /// The entries in use.
    pub entries: usize,
    /// The most entries that the table can hold.
    pub max_entries: usize,
    /// The packet memory in use, in bytes. It is allocated 60 bytes at a time.
    pub bytes: usize,
    /// The size of the packet memory, in bytes.
    pub max_bytes: usize,
}

/// A bounded table of packets, each with a value of type `T`.
pub(crate) struct Table<'a, T> {
    rows: ManagedSlice<'a, Row<T>>,
    blocks: Blocks<'a>,
    roots: [Option<Id>; ORDERS],
    /// The head of the free list of removed rows. Each links to the next through `links[0].parent`.
    released: Option<Id>,
    len: usize,
}

impl<'a, T> Table<'a, T> {
    pub(crate) fn new(rows: ManagedSlice<'a, Row<T>>, blocks: ManagedSlice<'a, Block>) -> Self {
        Self {
            rows,
            blocks: Blocks::new(blocks),
            roots: [None; ORDERS],
            released: None,
            len: 0,
        }
    }

    pub(crate) fn occupancy(&self) -> Occupancy {
        Occupancy {
            entries: self.len,
            max_entries: self.rows.len().min(MAX_ROWS),
            bytes: self.blocks.used_bytes(),
            max_bytes: self.blocks.capacity_bytes(),
        }
    }

    /// Whether `packet` would fit if the table were empty.
    pub(crate) fn could_hold(&self, packet: &[u8]) -> bool {
        !self.rows.is_empty() && packet.len() <= self.blocks.capacity_bytes()
    }

    /// Adds a row, if there is room. `key` must be a slice of `packet`: its name, or a prefix of
    /// its name.
    pub(crate) fn insert(&mut self, value: T, packet: &[u8], key: Name) -> Option<Id> {
        let room = self.occupancy();
        if room.entries == room.max_entries || room.bytes + packet.len() > room.max_bytes {
            return None;
        }
        self.len += 1;
        // With no removed row to reuse, the rows in use are exactly the first ones.
        let id = self.released.or(Id::new(self.len as u16))?;
        self.released = self.released.and_then(|id| self.row(id).links[0].parent);
        let key_len = key.as_bytes().len();
        *self.row_mut(id) = Row {
            packet: self.blocks.store(packet),
            key_start: (tlv::end_of(packet, key.as_bytes()) - key_len) as u8,
            key_len: key_len as u16,
            ..Row::new(value)
        };
        self.link_by_name(BY_NAME, id, key);
        Some(id)
    }

    pub(crate) fn remove(&mut self, id: Id) {
        (0..ORDERS).for_each(|order| self.unlink(order, id));
        self.blocks.release(self.row(id).packet);
        self.row_mut(id).links[0].parent = self.released.replace(id);
        self.len -= 1;
    }

    /// Copies a row's packet into `buffer`.
    pub(crate) fn packet<'b>(&self, id: Id, buffer: &'b mut [u8]) -> &'b [u8] {
        self.blocks.load(self.row(id).packet, buffer)
    }

    /// Puts a row, whose key is `key`, into an order that is sorted by key.
    pub(crate) fn link_by_name(&mut self, order: Order, id: Id, key: Name) {
        self.link(order, id, |table, other| table.compare(other, key).is_le());
    }

    /// Puts a row into an order that is sorted by `field`, after its equals.
    pub(crate) fn link_by<K: Ord>(&mut self, order: Order, id: Id, field: impl Fn(&T) -> K) {
        let own = field(&self[id]);
        self.link(order, id, |table, other| field(&table[other]) <= own);
    }

    /// Returns the first row whose key starts with `prefix`, in an order that is sorted by key.
    pub(crate) fn first_under(&self, order: Order, prefix: Name) -> Option<Id> {
        let prefix = prefix.as_bytes();
        let first = self.seek(order, |id| self.compare_start(id, prefix).is_lt());
        first
            .id
            .filter(|&id| self.compare_start(id, prefix).is_eq())
    }

    /// Returns the first row whose key is `key`, in an order that is sorted by key.
    pub(crate) fn first_named(&self, order: Order, key: Name) -> Option<Id> {
        let first = self.first_under(order, key);
        first.filter(|&id| self.compare(id, key).is_eq())
    }

    /// Returns the row after `id` in [`BY_NAME`], if its key is `key`.
    pub(crate) fn next_named(&self, id: Id, key: Name) -> Option<Id> {
        let next = self.next(BY_NAME, id);
        next.filter(|&id| self.compare(id, key).is_eq())
    }

    /// Iterates over every row whose key is `key`.
    pub(crate) fn named(&self, key: Name) -> impl Iterator<Item = Id> {
        let first = self.first_named(BY_NAME, key);
        core::iter::successors(first, move |&id| self.next_named(id, key))
    }

    /// Counts the rows for which `compare` returns `Equal`. `compare` must agree with how the order
    /// is sorted.
    pub(crate) fn count(&self, order: Order, compare: impl Fn(Id) -> Ordering) -> usize {
        self.seek(order, |id| compare(id).is_le()).rank
            - self.seek(order, |id| compare(id).is_lt()).rank
    }

    /// Compares a row's key with `key`.
    pub(crate) fn compare(&self, id: Id, key: Name) -> Ordering {
        let lengths = usize::from(self.row(id).key_len).cmp(&key.as_bytes().len());
        self.compare_start(id, key.as_bytes()).then(lengths)
    }

    /// Like `compare`, but a key that starts with `prefix` is equal to it.
    pub(crate) fn compare_start(&self, id: Id, prefix: &[u8]) -> Ordering {
        let row = self.row(id);
        let shared = prefix.len().min(row.key_len.into());
        self.blocks
            .compare(row.packet, row.key_start.into(), &prefix[..shared])
            .then(shared.cmp(&prefix.len()))
    }

    fn row(&self, id: Id) -> &Row<T> {
        &self.rows[usize::from(id.get()) - 1]
    }

    fn row_mut(&mut self, id: Id) -> &mut Row<T> {
        &mut self.rows[usize::from(id.get()) - 1]
    }
}

impl<T> Index<Id> for Table<'_, T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.row(id).value
    }
}

impl<T> IndexMut<Id> for Table<'_, T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.row_mut(id).value
    }
}
