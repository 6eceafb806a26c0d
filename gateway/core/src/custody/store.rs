//! Stores readings and registrations in the journal, and keeps the node table in step with it.
//!
//! The node table counts a reading as stored only once the flash or the sink has it. So every
//! reading that the table reports as stored survives a reboot of the gateway.

use dsme_lora::ExtendedAddress;
use icn_dsme::Reading;
use icn_dsme::bytes::{Reader, Writer};
use journal::flash::{Flash, FlashOp, PAGE_SIZE};
use journal::{Journal, MountError, Position, Record};
use managed::Managed;
use micros::Instant;

use super::node_table::NodeTable;
use super::ram::{RamKey, RamReadings};
use super::records::{
    Owner, READING, REGISTRATION, ReadingKey, ReadingRecord, Registration, SIGNED_READING,
    name_hash,
};
use super::window::NumberWindow;
use super::write_budget::WriteBudget;
use crate::context::Context;
use crate::flash_layout::JournalRegion;
use crate::settings::Settings;

/// A registration is written again at the journal's end when fewer than this many pages can be
/// filled before its page is erased.
const COPY_MARGIN_PAGES: u32 = 4;

/// A filling store stops accepting readings this many pages before it stops accepting
/// registrations.
const REGISTRATION_PAGES: u32 = 2;

/// A reading that takes its stream's next number to a new multiple of this is always written to
/// flash, never held in RAM. The first number of a replacement node depends only on the hundred
/// thousands of the highest number seen. So it stays the same if a restart loses the readings in
/// RAM.
const FORCED_WRITE_INTERVAL: u32 = 1000;

/// Where a stored reading is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Flash(Position),
    Ram(RamKey),
}

/// What the node table must learn about a record, once that record is in flash.
#[derive(Clone, Copy, Debug)]
enum IndexUpdate {
    Registration { owner: Owner, hash: u16 },
    Reading(ReadingKey),
}

/// The gateway's readings and registrations.
///
/// The journal is a ring of pages, and writes one record at a time. When the ring is full of
/// readings that await the sink, new ones are declined. Delivered readings are overwritten, oldest
/// first.
pub(crate) struct Store<'a> {
    nodes: NodeTable<'a>,
    ram: Managed<'a, RamReadings>,
    journal: Journal<{ journal::footprint(ReadingRecord::MAX_LEN) }>,
    /// The update for the record that is being written.
    pending: Option<IndexUpdate>,
    /// Readings before this position are ignored. Without custody, those are the readings of
    /// earlier boots.
    ignore_before: Position,
    /// No reading before this position awaits the sink.
    delivered_before: Position,
    /// The number of readings in flash that await the sink.
    backlog: u32,
    write_budget: WriteBudget,
    /// The most bytes of flash that any one registration takes.
    largest_registration: u32,
    /// The page that was the journal's last when a search found no registration to copy. The search
    /// is repeated only after the journal has moved on to another page.
    checked_page: Option<u32>,
}

// Starting, and the flash.
impl<'a> Store<'a> {
    /// Opens the journal, and fills an empty node table from it. Without custody, the readings of
    /// earlier boots are ignored, as if they had been in RAM.
    pub(crate) fn mount(
        nodes: NodeTable<'a>,
        ram: Managed<'a, RamReadings>,
        settings: &Settings,
        flash: &dyn Flash,
        now: Instant,
    ) -> Result<Self, MountError> {
        let journal = Journal::mount(&JournalRegion(flash))?;
        let ignore_before = match settings.profile.custody {
            true => journal.start(),
            false => journal.end(),
        };
        let mut store = Self {
            nodes,
            ram,
            journal,
            pending: None,
            ignore_before,
            delivered_before: ignore_before,
            backlog: 0,
            write_budget: WriteBudget::default(),
            largest_registration: 0,
            checked_page: None,
        };
        store.index_journal(flash);
        if settings.sink.is_none() {
            store.backlog = 0;
        }
        (store.nodes).reserve_all((now - Instant::ZERO).as_secs() as u32);
        Ok(store)
    }

    #[inline(never)]
    fn index_journal(&mut self, flash: &dyn Flash) {
        // Registrations come first, since one may have been copied to a place after its readings.
        let buffer = &mut [0; ReadingRecord::MAX_LEN];
        for record in self.journal.records(flash, Position::START) {
            if record.kind() == REGISTRATION
                && let Some(payload) = record.read(flash, buffer)
                && let Ok(registration) = Registration::parse(payload)
            {
                self.track_registration_size(payload);
                let (owner, hash) = (registration.owner, registration.hash());
                self.index(record.position(), IndexUpdate::Registration { owner, hash });
            }
        }
        for record in self.journal.records(flash, self.ignore_before) {
            if self.backlog == 0 {
                self.delivered_before = record.position();
            }
            self.backlog += u32::from(awaits_sink(flash, &record));
            if let Some(reading) = self.decode(flash, record, buffer) {
                self.index(record.position(), IndexUpdate::Reading(reading.key()));
            }
        }
    }

    pub(crate) fn nodes(&self) -> &NodeTable<'a> {
        &self.nodes
    }

    pub(crate) fn nodes_mut(&mut self) -> &mut NodeTable<'a> {
        &mut self.nodes
    }

    pub(crate) fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.journal.flash_op()
    }

    pub(crate) fn flash_done(&mut self) {
        self.journal.flash_done();
    }

    /// Reads back the last flash operation, and indexes the record that it has made durable.
    pub(crate) fn verify(&mut self, flash: &dyn Flash) {
        self.journal.verify(flash);
        if let Some(position) = self.journal.take_appended()
            && let Some(update) = self.pending.take()
        {
            self.index(position, update);
        }
    }

    pub(crate) fn flash_faults(&self) -> u32 {
        self.journal.faults()
    }

    /// Returns whether the flash accepts no more records.
    pub(crate) fn has_failed(&self) -> bool {
        self.journal.has_failed()
    }

    /// Returns whether every record that has been appended is in flash and in the node table.
    pub(crate) fn is_flushed(&self) -> bool {
        self.pending.is_none()
    }

    /// Returns whether the flash is idle, so that a record can be appended or marked now.
    pub(crate) fn is_idle(&self) -> bool {
        self.journal.is_idle()
    }

    pub(crate) fn has_room_for_readings(&self) -> bool {
        self.usable_pages() > REGISTRATION_PAGES
    }

    pub(crate) fn has_room_for_registrations(&self) -> bool {
        self.usable_pages() > 0
    }

    fn index(&mut self, position: Position, update: IndexUpdate) {
        match update {
            IndexUpdate::Registration { owner, hash } => {
                if !self.nodes.is_current(owner) {
                    self.ram.remove_node(owner.index);
                }
                self.nodes.index_registration(owner, hash, position);
            }
            IndexUpdate::Reading(key) => {
                self.window_mut(key.into()).insert(key.number);
                self.nodes[key.owner.index].last_reading = position;
            }
        }
    }

    /// Returns the position of the oldest reading that must not be overwritten, or the journal's
    /// end if no reading awaits the sink.
    fn oldest_needed(&self) -> Position {
        match self.backlog {
            0 => self.journal.end(),
            _ => self.delivered_before,
        }
    }

    /// Returns how many pages can be filled and still leave room to copy every registration.
    fn usable_pages(&self) -> u32 {
        let per_page = (PAGE_SIZE / self.largest_registration.max(1)).max(2) - 1;
        let registration_pages = u32::from(self.nodes.node_indices().end).div_ceil(per_page);
        let free_pages = self.journal.free_pages(self.oldest_needed());
        free_pages.saturating_sub(registration_pages + 1)
    }
}

// Registrations.
impl Store<'_> {
    /// Returns a node index for a new registration record, unless the node table is full.
    pub(crate) fn free_index(&self) -> Option<u16> {
        let index = self.nodes.free_index(self.oldest_needed());
        index.filter(|&index| !self.ram.holds_any_of(index))
    }

    /// Starts to write a registration, and returns false if that fails. The store must be idle.
    pub(crate) fn append_registration(&mut self, registration: &Registration) -> bool {
        let mut payload = [0; Registration::MAX_LEN];
        let mut writer = Writer::new(&mut payload);
        registration.write(&mut writer);
        let Ok(payload) = writer.finish() else {
            return false;
        };
        if (self.journal.append(REGISTRATION, &[payload], false)).is_err() {
            return false;
        }
        self.track_registration_size(payload);
        let (owner, hash) = (registration.owner, registration.hash());
        self.pending = Some(IndexUpdate::Registration { owner, hash });
        true
    }

    /// Starts to copy forward one registration that the ring is about to overwrite. In each poll,
    /// this must come before any other write.
    #[inline(never)]
    pub(crate) fn preserve_registrations(&mut self, flash: &dyn Flash) {
        let last_page = Some(self.journal.end().page());
        if !self.is_idle() || self.checked_page == last_page {
            return;
        }
        let next_to_copy = (self.nodes.all())
            .filter(|(_, node)| self.journal.free_pages(node.registration) < COPY_MARGIN_PAGES)
            .filter(|(_, node)| Some(node.registration.page()) < last_page)
            .filter_map(|(index, node)| Some((node.registration, self.registration(flash, index)?)))
            .min_by_key(|(position, _)| *position);
        match next_to_copy {
            Some((_, mut registration)) => {
                // The node's readings are about to be overwritten too, so the copy has to record
                // how high their numbers went.
                registration
                    .raise_next_log_start(self.nodes[registration.owner.index].next_numbers());
                self.append_registration(&registration);
            }
            None => self.checked_page = last_page,
        }
    }

    /// Reads the registration of a node index from flash.
    pub(crate) fn registration(&self, flash: &dyn Flash, index: u16) -> Option<Registration> {
        let node = Some(&self.nodes[index]).filter(|node| node.generation != 0)?;
        let record = self.journal.get(flash, node.registration)?;
        Registration::parse(record.read(flash, &mut [0; Registration::MAX_LEN])?).ok()
    }

    /// Returns the newest registration of a name. Older ones are kept to decode their readings.
    pub(crate) fn find_node(
        &self,
        flash: &dyn Flash,
        site: &str,
        node: &str,
    ) -> Option<Registration> {
        self.find_registration(flash, name_hash(site, node), &|it| {
            !it.is_previous && (&*it.declaration.site, &*it.declaration.node) == (site, node)
        })
    }

    /// Returns the newest record of the previous declaration to which a node has given this id.
    pub(crate) fn find_previous(
        &self,
        flash: &dyn Flash,
        address: ExtendedAddress,
        id: u32,
    ) -> Option<Registration> {
        self.find_registration(flash, id as u16, &|it| {
            it.is_previous && (it.address, it.log_id) == (address, id)
        })
    }

    /// Returns the newest registration that has this hash and matches.
    fn find_registration(
        &self,
        flash: &dyn Flash,
        hash: u16,
        matches: &dyn Fn(&Registration) -> bool,
    ) -> Option<Registration> {
        let is_match = |index| (self.registration(flash, index).as_ref()).is_some_and(matches);
        // Only indices are compared, since each registration would take 340 bytes of stack.
        let (index, _) = (self.nodes.all())
            .filter(|&(index, node)| node.hash == hash && is_match(index))
            .max_by_key(|(_, node)| node.generation)?;
        self.registration(flash, index)
    }

    fn track_registration_size(&mut self, payload: &[u8]) {
        let size = journal::footprint(payload.len()) as u32;
        self.largest_registration = self.largest_registration.max(size);
    }
}

// Readings.
impl Store<'_> {
    /// Starts to write a reading, and returns false if that fails. The store must be idle. With
    /// `to_push`, the reading is kept until [`Self::mark_delivered`].
    pub(crate) fn append_reading(&mut self, reading: &ReadingRecord<'_>, to_push: bool) -> bool {
        let mut head = [0; ReadingRecord::MAX_HEAD_LEN];
        let mut writer = Writer::new(&mut head);
        let kind = reading.write_head(&mut writer);
        let parts = [writer.finish().unwrap_or_default(), reading.entry.value];
        if self.journal.append(kind, &parts, !to_push).is_err() {
            return false;
        }
        if self.backlog == 0 {
            self.delivered_before = self.journal.end();
        }
        self.backlog += u32::from(to_push);
        (self.write_budget).spend(journal::footprint(parts[0].len() + parts[1].len()));
        self.pending = Some(IndexUpdate::Reading(reading.key()));
        true
    }

    /// Holds a reading in RAM if the flash is over its write budget. Returns false if the reading
    /// must be written to flash instead.
    pub(crate) fn hold(&mut self, now_s: u32, reading: &ReadingRecord<'_>) -> bool {
        let key = RamKey::from(reading.key());
        let next = key.number.saturating_add(1);
        let is_held = self.write_budget.is_exceeded(now_s)
            && next / FORCED_WRITE_INTERVAL <= self.window_mut(key).next() / FORCED_WRITE_INTERVAL
            && self.ram.hold(&self.nodes, reading);
        if is_held {
            self.window_mut(key).advance_to(next);
        }
        is_held
    }

    /// Starts to write a held reading to flash. Returns false if the flash is busy or full.
    #[inline(never)]
    pub(crate) fn append_held(&mut self, key: RamKey) -> bool {
        let can_write = self.is_idle() && self.has_room_for_readings();
        let buffer = &mut [0; ReadingRecord::MAX_LEN];
        can_write
            && (self.ram.read(&self.nodes, key, buffer))
                .is_some_and(|reading| self.append_reading(&reading, true))
    }

    /// Returns the journal position of the last reading that was written for the node of `key`.
    pub(crate) fn last_written(&self, key: RamKey) -> Position {
        self.nodes[key.index].last_reading
    }

    /// Drops the copy in RAM of a held reading that is now in flash.
    pub(crate) fn remove_held(&mut self, key: RamKey) {
        self.ram.remove(key);
    }

    /// Records that the sink has stored a held reading.
    pub(crate) fn mark_held_delivered(&mut self, key: RamKey) {
        self.ram.allow_eviction(key);
        self.window_mut(key).insert(key.number);
    }

    /// Returns the number of readings in flash that await the sink.
    pub(crate) fn backlog(&self) -> u32 {
        self.backlog
    }

    /// Returns the first record at or after `from` that awaits the sink. If there is none, the
    /// error is the position from which to search next time.
    pub(crate) fn next_to_push(
        &self,
        flash: &dyn Flash,
        from: Position,
    ) -> Result<Record, Position> {
        // A failed write leaves a bad copy behind, which is unmarked for a moment.
        if self.journal.is_rewriting() {
            return Err(from);
        }
        let mut records = self.journal.records(flash, from.max(self.delivered_before));
        let next = records.find(|record| awaits_sink(flash, record));
        next.ok_or(self.journal.end())
    }

    /// Starts to mark the reading at `position` as delivered. No reading before `oldest_left`
    /// awaits the sink any more. The store must be idle.
    pub(crate) fn mark_delivered(
        &mut self,
        flash: &dyn Flash,
        position: Position,
        oldest_left: Position,
    ) {
        self.journal.mark(flash, position);
        self.backlog = self.backlog.saturating_sub(1);
        self.delivered_before = self.delivered_before.max(oldest_left);
    }

    /// Returns whether a reading is among its stream's last 32 and has been stored. It reads no
    /// flash.
    pub(crate) fn has_recently_stored(&self, key: ReadingKey) -> bool {
        let window = self.nodes[key.owner.index].window(key.stream);
        window.contains(key.number) == Some(true)
    }

    /// Searches the RAM and then the flash for a reading.
    pub(crate) fn find_reading(&self, flash: &dyn Flash, key: ReadingKey) -> Option<Location> {
        if self.ram.contains(key.into()) {
            return Some(Location::Ram(key.into()));
        }
        let node = &self.nodes[key.owner.index];
        if node.window(key.stream).contains(key.number) == Some(false) {
            return None;
        }
        let has_key = |record: &Record| {
            let bytes = record.peek::<{ ReadingKey::LEN }>(flash);
            bytes.is_some_and(|bytes| ReadingKey::read(&mut Reader::new(&bytes)) == Ok(key))
        };
        let buffer = &mut [0; ReadingRecord::MAX_LEN];
        (self.journal.newest_pages_first(flash, node.last_reading))
            .filter(has_key)
            .find(|&record| self.decode(flash, record, buffer).is_some())
            .map(|record| Location::Flash(record.position()))
    }

    /// Runs `call` on a stored reading and its record. Returns `None` if the record is torn or has
    /// been overwritten.
    #[inline(never)]
    pub(crate) fn with_reading<R>(
        &self,
        cx: &Context<'_>,
        location: Location,
        call: impl FnOnce(&Reading<'_>, &ReadingRecord<'_>) -> Option<R>,
    ) -> Option<R> {
        let (flash, buffer) = (&*cx.platform, &mut [0; ReadingRecord::MAX_LEN]);
        let record = self.load(flash, location, buffer)?;
        let declaration = self.registration(flash, record.owner.index)?.declaration;
        let reading = Reading::from_entry(&record.entry, &declaration, &cx.settings.profile)?;
        call(&reading, &record)
    }

    #[inline(never)]
    fn load<'b>(
        &self,
        flash: &dyn Flash,
        location: Location,
        buffer: &'b mut [u8],
    ) -> Option<ReadingRecord<'b>> {
        match location {
            Location::Flash(at) => self.decode(flash, self.journal.get(flash, at)?, buffer),
            Location::Ram(key) => self.ram.read(&self.nodes, key, buffer),
        }
    }

    /// Parses a journal record, if it is an intact reading whose owner still has its node index.
    fn decode<'b>(
        &self,
        flash: &dyn Flash,
        record: Record,
        buffer: &'b mut [u8],
    ) -> Option<ReadingRecord<'b>> {
        if !is_reading(&record) || record.position() < self.ignore_before {
            return None;
        }
        let reading = ReadingRecord::parse(record.kind(), record.read(flash, buffer)?).ok()?;
        self.nodes.is_current(reading.owner).then_some(reading)
    }

    fn window_mut(&mut self, key: RamKey) -> &mut NumberWindow {
        &mut self.nodes[key.index].windows[key.stream.index()]
    }
}

fn is_reading(record: &Record) -> bool {
    matches!(record.kind(), READING | SIGNED_READING)
}

/// Returns whether a record is a reading that has not been delivered. A torn record counts too,
/// until the pusher finds it unreadable and marks it.
fn awaits_sink(flash: &dyn Flash, record: &Record) -> bool {
    is_reading(record) && !record.is_marked(flash)
}
