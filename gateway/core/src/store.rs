//! Readings and registrations in flash, with the registry as their index. A busy gateway keeps most
//! readings in RAM instead.
//!
//! The registry counts a reading as stored only once the flash or the sink has it, so it never
//! promises more than a reboot would leave.

use dsme_lora::ExtendedAddress;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Profile, Reading};
use journal::flash::{FlashOp, PAGE_SIZE};
use journal::{Journal, MountError, Position, Record};
use managed::Managed;

use crate::Platform;
use crate::charter::JournalRegion;
use crate::context::Context;
use crate::recent::{RamKey, RamReadings};
use crate::records::{ReadingKey, Owner, READING, REGISTRATION, Registration, SIGNED_READING, ReadingRecord};
use crate::registry::NodeTable;
use crate::window::NumberWindow;

/// A registration is written again when fewer pages than this are left before its own is erased.
const COPY_MARGIN_PAGES: u32 = 4;

/// Readings stop this many pages before new registrations do.
const REGISTRATION_PAGES: u32 = 2;

/// While readings take no more flash than this, in bytes a second, each is written at once and so
/// outlives a restart. That is about 16 short readings a minute, and half the rate that wears out a
/// board's journal in ten years. Beyond it they are held in RAM for the sink, if that can be done.
pub const WRITE_BUDGET: u32 = 10;

/// By how many bytes the writes may run ahead of the budget.
const WRITE_BURST: u64 = 2 * PAGE_SIZE as u64;

/// A reading that takes its stream past a multiple of this is always written. A spare's first number
/// depends only on the hundred thousands of the highest number seen, so a restart does not change it.
const NUMBERS_PER_WRITE: u32 = 1000;

/// Where the store has a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Flash(Position),
    Ram(RamKey),
}

#[derive(Clone, Copy, Debug)]
enum PendingRecord {
    Registration { owner: Owner, hash: u16 },
    Reading(ReadingKey),
}

pub(crate) struct Store<'a> {
    pub nodes: NodeTable<'a>,
    pub ram: Managed<'a, RamReadings>,
    journal: Journal<{ journal::footprint(ReadingRecord::MAX) }>,
    pending: Option<PendingRecord>,
    /// Readings before this are ignored.
    horizon: Position,
    /// No reading before this awaits the sink.
    delivered: Position,
    backlog: u32,
    /// Bytes of the write budget that readings have used, or that have lapsed, since the start.
    spent: u64,
    /// The most flash that one registration takes.
    largest_registration: u32,
    /// Registrations were all safe while this was the last page.
    checked_page: Option<u32>,
}

impl<'a> Store<'a> {
    /// Without custody, the readings of earlier boots are forgotten, as if they had been in RAM.
    pub(crate) fn mount(
        registry: NodeTable<'a>,
        recent: Managed<'a, RamReadings>,
        custody: bool,
        port: &dyn Platform,
    ) -> Result<Self, MountError> {
        let journal = Journal::mount(&JournalRegion(port))?;
        let horizon = if custody {
            journal.start()
        } else {
            journal.end()
        };
        let mut store = Self {
            nodes: registry,
            ram: recent,
            journal,
            pending: None,
            horizon,
            delivered: horizon,
            backlog: 0,
            spent: 0,
            largest_registration: 0,
            checked_page: None,
        };
        // Registrations come first, since one may have been copied to behind its readings.
        let buffer = &mut [0; ReadingRecord::MAX];
        for record in store.journal.records(port, Position::START) {
            if record.kind() == REGISTRATION
                && let Some(payload) = record.read(port, buffer)
                && let Ok(found) = Registration::read(payload)
            {
                store.note_size(payload);
                let (owner, hash) = (found.owner, found.hash());
                store.apply(record.position(), PendingRecord::Registration { owner, hash });
            }
        }
        for record in store.journal.records(port, horizon) {
            if store.backlog == 0 {
                store.delivered = record.position();
            }
            store.backlog += u32::from(awaits_sink(port, &record));
            if let Some(stored) = store.decode(port, record, buffer) {
                store.apply(record.position(), PendingRecord::Reading(stored.key()));
            }
        }
        Ok(store)
    }

    pub(crate) fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.journal.flash_op()
    }

    pub(crate) fn flash_done(&mut self) {
        self.journal.flash_done();
    }

    /// Reads back what the port has done to the flash, and indexes a record that is now durable.
    pub(crate) fn verify(&mut self, port: &dyn Platform) {
        self.journal.verify(port);
        if let Some(position) = self.journal.take_appended()
            && let Some(pending) = self.pending.take()
        {
            self.apply(position, pending);
        }
    }

    pub(crate) fn flash_faults(&self) -> u32 {
        self.journal.faults()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.journal.has_failed()
    }

    /// Whether everything that has been appended is durable.
    pub(crate) fn is_settled(&self) -> bool {
        self.pending.is_none()
    }

    /// Whether a change can start now.
    pub(crate) fn is_ready(&self) -> bool {
        self.journal.is_idle()
    }

    /// Readings that await the sink.
    pub(crate) fn backlog(&self) -> u32 {
        self.backlog
    }

    pub(crate) fn has_room_for_readings(&self) -> bool {
        self.spare_pages() > REGISTRATION_PAGES
    }

    pub(crate) fn has_room_for_registrations(&self) -> bool {
        self.spare_pages() > 0
    }

    /// A place in the registry for a new name.
    pub(crate) fn free_index(&self) -> Option<u16> {
        let index = self.nodes.free_index(self.oldest_needed());
        index.filter(|&index| !self.ram.holds_any_of(index))
    }

    /// The store must be ready.
    pub(crate) fn append_reading(&mut self, stored: &ReadingRecord<'_>, to_push: bool) -> bool {
        let mut head = [0; ReadingRecord::HEAD];
        let mut writer = Writer::new(&mut head);
        let kind = stored.write_head(&mut writer);
        let parts = [writer.finish().unwrap_or_default(), stored.entry.value];
        if self.journal.append(kind, &parts, !to_push).is_err() {
            return false;
        }
        if self.backlog == 0 {
            self.delivered = self.journal.end();
        }
        self.backlog += u32::from(to_push);
        self.spent += journal::footprint(parts[0].len() + parts[1].len()) as u64;
        self.pending = Some(PendingRecord::Reading(stored.key()));
        true
    }

    /// Puts a reading into RAM, if the flash is over its budget and can do without it.
    pub(crate) fn hold(&mut self, now_s: u32, stored: &ReadingRecord<'_>) -> bool {
        let earned = u64::from(now_s) * u64::from(WRITE_BUDGET);
        self.spent = self.spent.max(earned);
        let (id, next) = (
            RamKey::from(stored.key()),
            stored.entry.number.saturating_add(1),
        );
        let is_held = self.spent > earned + WRITE_BURST
            && next / NUMBERS_PER_WRITE <= self.window(id).next() / NUMBERS_PER_WRITE
            && self.ram.hold(&self.nodes, stored);
        if is_held {
            self.window(id).advance_to(next);
        }
        is_held
    }

    /// Starts to write a held reading to flash, unless the flash is busy or full.
    #[inline(never)]
    pub(crate) fn append_held(&mut self, id: RamKey) -> bool {
        let can_write = self.is_ready() && self.has_room_for_readings();
        let buffer = &mut [0; ReadingRecord::MAX];
        can_write
            && (self.ram.copy(&self.nodes, id, buffer))
                .is_some_and(|stored| self.append_reading(&stored, true))
    }

    /// The sink has stored a held reading.
    pub(crate) fn deliver_held(&mut self, id: RamKey) {
        self.ram.release(id);
        self.window(id).insert(id.number);
    }

    /// The store must be ready.
    pub(crate) fn append_registration(&mut self, registration: &Registration) -> bool {
        let mut payload = [0; Registration::MAX];
        let mut writer = Writer::new(&mut payload);
        registration.write(&mut writer);
        let Ok(payload) = writer.finish() else {
            return false;
        };
        if (self.journal.append(REGISTRATION, &[payload], false)).is_err() {
            return false;
        }
        self.note_size(payload);
        let (owner, hash) = (registration.owner, registration.hash());
        self.pending = Some(PendingRecord::Registration { owner, hash });
        true
    }

    /// Starts to copy one registration that the ring is about to overwrite. Call it before any
    /// other change.
    #[inline(never)]
    pub(crate) fn preserve_registrations(&mut self, port: &dyn Platform) {
        let page = Some(self.journal.end().page());
        if !self.is_ready() || self.checked_page == page {
            return;
        }
        let endangered = (self.nodes.all())
            .filter(|(_, member)| self.journal.free_pages(member.registration) < COPY_MARGIN_PAGES)
            .filter(|(_, member)| Some(member.registration.page()) < page)
            .filter_map(|(index, member)| {
                Some((member.registration, self.registration(port, index)?))
            })
            .min_by_key(|(position, _)| *position);
        match endangered {
            Some((_, mut registration)) => {
                // The readings before the copy are about to go too.
                let windows = self.nodes[registration.owner.index].windows;
                registration.raise_next_floor(windows.map(NumberWindow::next));
                self.append_registration(&registration);
            }
            None => self.checked_page = page,
        }
    }

    /// The first reading at or after `from` that awaits the sink, or else where to look next.
    pub(crate) fn next_to_push(&self, port: &dyn Platform, from: Position) -> Result<Record, Position> {
        // A write that has failed leaves a copy behind, which is unmarked for a moment.
        if self.journal.is_rewriting() {
            return Err(from);
        }
        let mut records = self.journal.records(port, from.max(self.delivered));
        let next = records.find(|record| awaits_sink(port, record));
        next.ok_or(self.journal.end())
    }

    /// Starts to mark a reading as delivered; none before `next` is left. The store must be ready.
    pub(crate) fn mark_delivered(&mut self, port: &dyn Platform, position: Position, next: Position) {
        self.journal.mark(port, position);
        self.backlog = self.backlog.saturating_sub(1);
        self.delivered = self.delivered.max(next);
    }

    /// With no sink, nothing awaits one.
    pub(crate) fn forget_backlog(&mut self) {
        self.backlog = 0;
    }

    pub(crate) fn registration(&self, port: &dyn Platform, index: u16) -> Option<Registration> {
        let member = Some(&self.nodes[index]).filter(|member| member.generation != 0)?;
        let record = self.journal.get(port, member.registration)?;
        Registration::read(record.read(port, &mut [0; Registration::MAX])?).ok()
    }

    /// The newest registration of a name. Older ones stay for their readings' sake.
    pub(crate) fn find_node(
        &self,
        port: &dyn Platform,
        site: &str,
        node: &str,
    ) -> Option<Registration> {
        let hash = crate::records::name_hash(site, node);
        let has_name = |index| {
            matches!(&self.registration(port, index),
                Some(it) if !it.is_previous && (&*it.declaration.site, &*it.declaration.node) == (site, node))
        };
        // Places are compared, since each registration in hand takes 340 bytes of stack.
        let (index, _) = (self.nodes.all())
            .filter(|&(index, member)| member.hash == hash && has_name(index))
            .max_by_key(|(_, member)| member.generation)?;
        self.registration(port, index)
    }

    /// The newest record of the former declaration to which a board has given this id.
    pub(crate) fn find_previous(
        &self,
        port: &dyn Platform,
        address: ExtendedAddress,
        id: u32,
    ) -> Option<Registration> {
        let is_it = |index| {
            matches!(&self.registration(port, index),
                Some(it) if it.is_previous && (it.address, it.log) == (address, id))
        };
        let (index, _) = (self.nodes.all())
            .filter(|&(index, member)| member.hash == id as u16 && is_it(index))
            .max_by_key(|(_, member)| member.generation)?;
        self.registration(port, index)
    }

    pub(crate) fn find_reading(&self, port: &dyn Platform, key: ReadingKey) -> Option<Location> {
        if self.ram.contains(key.into()) {
            return Some(Location::Ram(key.into()));
        }
        let member = &self.nodes[key.owner.index];
        if member.windows[key.stream.index()].contains(key.number) == Some(false) {
            return None;
        }
        let is_it = |record: &Record| {
            let bytes = record.peek::<{ ReadingKey::LEN }>(port);
            bytes.is_some_and(|bytes| ReadingKey::read(&mut Reader::new(&bytes)) == Ok(key))
        };
        let buffer = &mut [0; ReadingRecord::MAX];
        (self.journal.newest_pages_first(port, member.last_reading))
            .filter(is_it)
            .find(|&record| self.decode(port, record, buffer).is_some())
            .map(|record| Location::Flash(record.position()))
    }

    /// Runs `call` on a stored reading, unless it is torn or gone.
    #[inline(never)]
    pub(crate) fn with_reading<R>(
        &self,
        port: &dyn Platform,
        profile: &Profile,
        location: Location,
        call: impl FnOnce(&Reading<'_>, &ReadingRecord<'_>) -> Option<R>,
    ) -> Option<R> {
        let buffer = &mut [0; ReadingRecord::MAX];
        let stored = self.load(port, location, buffer)?;
        let declaration = self.registration(port, stored.owner.index)?.declaration;
        let reading = Reading::from_entry(&stored.entry, &declaration, profile)?;
        call(&reading, &stored)
    }

    /// The Data of a stored reading.
    pub(crate) fn data<'b>(
        &self,
        cx: &Context<'_>,
        location: Location,
        buffer: &'b mut [u8],
    ) -> Option<&'b [u8]> {
        self.with_reading(
            cx.platform,
            &cx.settings.profile,
            location,
            |reading, stored| cx.emit_reading(reading, stored, buffer),
        )
    }

    fn window(&mut self, id: RamKey) -> &mut NumberWindow {
        &mut self.nodes[id.index].windows[id.stream.index()]
    }

    #[inline(never)]
    fn load<'b>(
        &self,
        port: &dyn Platform,
        location: Location,
        buffer: &'b mut [u8],
    ) -> Option<ReadingRecord<'b>> {
        match location {
            Location::Flash(at) => self.decode(port, self.journal.get(port, at)?, buffer),
            Location::Ram(id) => self.ram.copy(&self.nodes, id, buffer),
        }
    }

    fn decode<'b>(
        &self,
        port: &dyn Platform,
        record: Record,
        buffer: &'b mut [u8],
    ) -> Option<ReadingRecord<'b>> {
        if !is_reading(&record) || record.position() < self.horizon {
            return None;
        }
        let stored = ReadingRecord::read(record.kind(), record.read(port, buffer)?).ok()?;
        self.nodes.is_current(stored.owner).then_some(stored)
    }

    fn apply(&mut self, position: Position, pending: PendingRecord) {
        match pending {
            PendingRecord::Registration { owner, hash } => {
                if !self.nodes.is_current(owner) {
                    self.ram.clear(owner.index);
                }
                self.nodes.record(owner, hash, position);
            }
            PendingRecord::Reading(key) => {
                let member = &mut self.nodes[key.owner.index];
                member.windows[key.stream.index()].insert(key.number);
                member.last_reading = position;
            }
        }
    }

    fn note_size(&mut self, registration: &[u8]) {
        let size = journal::footprint(registration.len()) as u32;
        self.largest_registration = self.largest_registration.max(size);
    }

    fn oldest_needed(&self) -> Position {
        match self.backlog {
            0 => self.journal.end(),
            _ => self.delivered,
        }
    }

    /// Pages that can be filled and still leave room to copy every registration.
    fn spare_pages(&self) -> u32 {
        let per_page = (PAGE_SIZE / self.largest_registration.max(1)).max(2) - 1;
        let registrations = u32::from(self.nodes.node_indices().end).div_ceil(per_page);
        let room = self.journal.free_pages(self.oldest_needed());
        room.saturating_sub(registrations + 1)
    }
}

fn is_reading(record: &Record) -> bool {
    matches!(record.kind(), READING | SIGNED_READING)
}

/// A torn record counts too, until the pusher finds it unreadable and marks it.
fn awaits_sink(port: &dyn Platform, record: &Record) -> bool {
    is_reading(record) && !record.is_marked(port)
}
