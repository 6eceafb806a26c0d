//! Readings and registrations in flash, with the registry as their index.
//!
//! The registry changes only once a record is durable, so it never promises more than a reboot
//! would find.

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Profile, Reading};
use journal::flash::{FlashOp, PAGE_SIZE};
use journal::{Journal, MountError, Position, Record};

use crate::Port;
use crate::charter::JournalPart;
use crate::context::Context;
use crate::records::{Key, Owner, READING, REGISTRATION, Registration, SIGNED_READING, Stored};
use crate::registry::Registry;
use crate::window::Window;

/// A registration is written again when fewer pages than this are left before its own is erased.
const COPY_AT: u32 = 4;

/// Readings stop this many pages before new registrations do.
const REGISTRATION_PAGES: u32 = 2;

#[derive(Clone, Copy, Debug)]
enum Pending {
    Registration { owner: Owner, hash: u16 },
    Reading(Key),
}

pub(crate) struct Store<'a> {
    pub registry: Registry<'a>,
    journal: Journal<{ journal::footprint(Stored::MAX) }>,
    pending: Option<Pending>,
    /// Readings before this are ignored.
    horizon: Position,
    /// No reading before this awaits the sink.
    delivered: Position,
    backlog: u32,
    /// The most flash that one registration takes.
    largest_registration: u32,
    /// Registrations were all safe while this was the last page.
    checked_page: Option<u32>,
}

impl<'a> Store<'a> {
    /// Without custody, the readings of earlier boots are forgotten, as if they had been in RAM.
    pub(crate) fn mount(
        registry: Registry<'a>,
        custody: bool,
        port: &dyn Port,
    ) -> Result<Self, MountError> {
        let journal = Journal::mount(&JournalPart(port))?;
        let horizon = if custody {
            journal.start()
        } else {
            journal.end()
        };
        let mut store = Self {
            registry,
            journal,
            pending: None,
            horizon,
            delivered: horizon,
            backlog: 0,
            largest_registration: 0,
            checked_page: None,
        };
        // Registrations come first, since one may have been copied to behind its readings.
        let buffer = &mut [0; Stored::MAX];
        for record in store.journal.records(port, Position::START) {
            if record.kind() == REGISTRATION
                && let Some(payload) = record.read(port, buffer)
                && let Ok(found) = Registration::read(payload)
            {
                store.note_size(payload);
                let (owner, hash) = (found.owner, found.hash());
                store.apply(record.position(), Pending::Registration { owner, hash });
            }
        }
        for record in store.journal.records(port, horizon) {
            if store.backlog == 0 {
                store.delivered = record.position();
            }
            store.backlog += u32::from(awaits_sink(port, &record));
            if let Some(stored) = store.decode(port, record, buffer) {
                store.apply(record.position(), Pending::Reading(stored.key()));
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
    pub(crate) fn verify(&mut self, port: &dyn Port) {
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
    pub(crate) fn vacancy(&self) -> Option<u16> {
        self.registry.vacancy(self.oldest_needed())
    }

    /// The store must be ready.
    pub(crate) fn append_reading(&mut self, stored: &Stored<'_>, to_push: bool) -> bool {
        let mut head = [0; Stored::HEAD];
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
        self.pending = Some(Pending::Reading(stored.key()));
        true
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
        self.pending = Some(Pending::Registration { owner, hash });
        true
    }

    /// Starts to copy one registration that the ring is about to overwrite. Call it before any
    /// other change.
    #[inline(never)]
    pub(crate) fn keep_registrations(&mut self, port: &dyn Port) {
        let page = Some(self.journal.end().page());
        if !self.is_ready() || self.checked_page == page {
            return;
        }
        let endangered = (self.registry.all())
            .filter(|(_, member)| self.journal.room(member.registration) < COPY_AT)
            .filter(|(_, member)| Some(member.registration.page()) < page)
            .filter_map(|(index, member)| {
                Some((member.registration, self.registration(port, index)?))
            })
            .min_by_key(|(position, _)| *position);
        match endangered {
            Some((_, mut registration)) => {
                // The readings before the copy are about to go too.
                let windows = self.registry[registration.owner.index].windows;
                registration.clear_of(windows.map(Window::next));
                self.append_registration(&registration);
            }
            None => self.checked_page = page,
        }
    }

    /// The first reading at or after `from` that awaits the sink, or else where to look next.
    pub(crate) fn next_to_push(&self, port: &dyn Port, from: Position) -> Result<Record, Position> {
        // A write that has failed leaves a copy behind, which is unmarked for a moment.
        if self.journal.is_rewriting() {
            return Err(from);
        }
        let mut records = self.journal.records(port, from.max(self.delivered));
        let next = records.find(|record| awaits_sink(port, record));
        next.ok_or(self.journal.end())
    }

    /// Starts to mark a reading as delivered; none before `next` is left. The store must be ready.
    pub(crate) fn deliver(&mut self, port: &dyn Port, position: Position, next: Position) {
        self.journal.mark(port, position);
        self.backlog = self.backlog.saturating_sub(1);
        self.delivered = self.delivered.max(next);
    }

    /// With no sink, nothing awaits one.
    pub(crate) fn forget_backlog(&mut self) {
        self.backlog = 0;
    }

    pub(crate) fn registration(&self, port: &dyn Port, index: u16) -> Option<Registration> {
        let member = Some(&self.registry[index]).filter(|member| member.key != 0)?;
        let record = self.journal.get(port, member.registration)?;
        Registration::read(record.read(port, &mut [0; Registration::MAX])?).ok()
    }

    /// The newest registration of a name. Older ones stay for their readings' sake.
    pub(crate) fn find_node(
        &self,
        port: &dyn Port,
        site: &str,
        node: &str,
    ) -> Option<Registration> {
        let hash = crate::records::name_hash(site, node);
        let has_name = |index| {
            matches!(&self.registration(port, index),
                Some(it) if (&*it.declaration.site, &*it.declaration.node) == (site, node))
        };
        // Places are compared, since each registration in hand takes 340 bytes of stack.
        let (index, _) = (self.registry.all())
            .filter(|&(index, member)| member.hash == hash && has_name(index))
            .max_by_key(|(_, member)| member.key)?;
        self.registration(port, index)
    }

    pub(crate) fn find_reading(&self, port: &dyn Port, key: Key) -> Option<Position> {
        let member = &self.registry[key.owner.index];
        if member.windows[key.stream.index()].holds(key.number) == Some(false) {
            return None;
        }
        let is_it = |record: &Record| {
            let bytes = record.peek::<{ Key::LEN }>(port);
            bytes.is_some_and(|bytes| Key::read(&mut Reader::new(&bytes)) == Ok(key))
        };
        let buffer = &mut [0; Stored::MAX];
        (self.journal.recent(port, member.last_reading))
            .filter(is_it)
            .find(|&record| self.decode(port, record, buffer).is_some())
            .map(|record| record.position())
    }

    /// Runs `call` on a stored reading, unless it is torn or gone.
    #[inline(never)]
    pub(crate) fn with_reading<R>(
        &self,
        port: &dyn Port,
        profile: &Profile,
        position: Position,
        call: impl FnOnce(&Reading<'_>, &Stored<'_>) -> Option<R>,
    ) -> Option<R> {
        let buffer = &mut [0; Stored::MAX];
        let stored = self.decode(port, self.journal.get(port, position)?, buffer)?;
        let declaration = self.registration(port, stored.owner.index)?.declaration;
        let reading = Reading::from_entry(&stored.entry, &declaration, profile)?;
        call(&reading, &stored)
    }

    /// The Data of a stored reading.
    pub(crate) fn data<'b>(
        &self,
        cx: &Context<'_>,
        position: Position,
        buffer: &'b mut [u8],
    ) -> Option<&'b [u8]> {
        self.with_reading(
            cx.port,
            &cx.settings.profile,
            position,
            |reading, stored| cx.emit_reading(reading, stored, buffer),
        )
    }

    fn decode<'b>(
        &self,
        port: &dyn Port,
        record: Record,
        buffer: &'b mut [u8],
    ) -> Option<Stored<'b>> {
        if !is_reading(&record) || record.position() < self.horizon {
            return None;
        }
        let stored = Stored::read(record.kind(), record.read(port, buffer)?).ok()?;
        self.registry.is_current(stored.owner).then_some(stored)
    }

    fn apply(&mut self, position: Position, pending: Pending) {
        match pending {
            Pending::Registration { owner, hash } => self.registry.record(owner, hash, position),
            Pending::Reading(key) => {
                let member = &mut self.registry[key.owner.index];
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
        let registrations = u32::from(self.registry.nodes().end).div_ceil(per_page);
        let room = self.journal.room(self.oldest_needed());
        room.saturating_sub(registrations + 1)
    }
}

fn is_reading(record: &Record) -> bool {
    matches!(record.kind(), READING | SIGNED_READING)
}

/// A torn record counts too, until the pusher finds it unreadable and marks it.
fn awaits_sink(port: &dyn Port, record: &Record) -> bool {
    is_reading(record) && !record.is_marked(port)
}
