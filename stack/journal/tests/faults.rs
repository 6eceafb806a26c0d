//! Tests the journal on flash that loses power and has bad bits.

use std::collections::BTreeMap;

use journal::flash::{Flash, FlashOp, PAGE_SIZE};
use journal::{AppendError, Journal, MountError, Position};
use oorandom::Rand32;

type Log = Journal<256>;

struct Chip(Vec<u8>);

impl Flash for Chip {
    fn pages(&self) -> u32 {
        self.0.len() as u32 / PAGE_SIZE
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
    }
}

impl Chip {
    fn filled(pages: usize, byte: u8) -> Self {
        Self(vec![byte; pages * PAGE_SIZE as usize])
    }

    fn page(&mut self, page: u32) -> &mut [u8] {
        &mut self.0[(page * PAGE_SIZE) as usize..][..PAGE_SIZE as usize]
    }

    fn apply(&mut self, op: FlashOp<'_>) {
        match op {
            FlashOp::Erase { page } => self.page(page).fill(0xFF),
            FlashOp::Write { offset, bytes } => {
                let cells = &mut self.0[offset as usize..][..bytes.len()];
                assert!(cells.iter().all(|&cell| cell == 0xFF), "written twice");
                cells.copy_from_slice(bytes);
            }
        }
    }

    fn tear(&mut self, op: FlashOp<'_>, rng: &mut Rand32) {
        match op {
            FlashOp::Erase { page } => {
                for _ in 0..rng.rand_range(0..2000) {
                    let at = rng.rand_range(0..PAGE_SIZE) as usize;
                    self.page(page)[at] |= rng.rand_u32() as u8;
                }
            }
            FlashOp::Write { offset, bytes } => {
                let whole = rng.rand_range(0..bytes.len() as u32 / 4) as usize * 4;
                let mut torn = bytes[..whole + 4].to_vec();
                for byte in &mut torn[whole..] {
                    *byte |= rng.rand_u32() as u8;
                }
                let bytes = &torn;
                self.apply(FlashOp::Write { offset, bytes });
            }
        }
    }

    fn finish(&mut self, log: &mut Log) {
        while let Some(op) = log.flash_op() {
            self.apply(op);
            log.flash_done();
            log.verify(self);
        }
    }

    fn contents(&self, log: &Log) -> BTreeMap<Position, (Vec<u8>, bool)> {
        let whole = |record: journal::Record| {
            let payload = record.read(self, &mut [0; 256])?.to_vec();
            Some((record.position(), (payload, record.is_marked(self))))
        };
        log.records(self, Position::START)
            .filter_map(whole)
            .collect()
    }
}

#[test]
fn what_was_durable_survives_any_cut_and_nothing_is_invented() {
    for seed in 0..20 {
        let mut rng = Rand32::new(seed);
        let mut chip = Chip::filled(4, if seed % 2 == 0 { 0xFF } else { 0x5A });
        let mut log = Log::mount(&chip).unwrap();
        let mut tried = BTreeMap::new();
        let mut durable = BTreeMap::new();
        for _ in 0..800 {
            let payload: Vec<u8> = (0..rng.rand_range(0..90))
                .map(|_| rng.rand_u32() as u8 | (seed as u8 & 4).wrapping_mul(63))
                .collect();
            log.append(3, &[&payload], false).unwrap();
            let mut appended = None;
            let mut to_mark = rng.rand_range(0..2) == 0;
            while let Some(op) = log.flash_op() {
                if appended.is_none() {
                    tried.insert(log.end(), payload.clone());
                }
                if rng.rand_range(0..12) == 0 {
                    chip.tear(op, &mut rng);
                    log = Log::mount(&chip).unwrap();
                    let found = chip.contents(&log);
                    for (position, (payload, _)) in &found {
                        assert_eq!(Some(payload), tried.get(position), "seed {seed}");
                    }
                    for (position, marked) in &durable {
                        if log.free_pages(*position) > 0 {
                            assert!(found[position].1 >= *marked, "seed {seed}");
                        }
                    }
                    break;
                }
                chip.apply(op);
                log.flash_done();
                log.verify(&chip);
                appended = appended.or(log.take_appended());
                if let Some(position) = appended.filter(|_| log.is_idle()) {
                    durable
                        .entry(position)
                        .and_modify(|m| *m = true)
                        .or_insert(false);
                    if std::mem::take(&mut to_mark) {
                        assert!(log.mark(&chip, position));
                    }
                }
            }
        }
        assert!(log.start().page() > 4, "the ring wrapped");
    }
}

#[test]
fn a_record_lasts_until_the_free_pages_are_used_up() {
    let mut chip = Chip::filled(5, 0xFF);
    let mut log = Log::mount(&chip).unwrap();
    log.append(0, &[b"keep"], true).unwrap();
    assert_eq!(log.append(0, &[], false), Err(AppendError::Busy));
    chip.finish(&mut log);
    let first = log.take_appended().unwrap();
    assert_eq!(log.free_pages(first), 3);
    let mut last = first;
    while log.get(&chip, first).is_some() {
        log.append(1, &[&[7; 100], &[8; 100]], false).unwrap();
        chip.finish(&mut log);
        last = log.take_appended().unwrap();
    }
    assert_eq!(last.page(), 4);
    let pages: Vec<u32> = log
        .newest_pages_first(&chip, last)
        .map(|r| r.position().page())
        .collect();
    assert!(pages.is_sorted_by(|a, b| a >= b));
    assert_eq!(pages.len(), chip.contents(&log).len());
    assert_eq!(
        log.append(0, &[&[0; 245]], false),
        Err(AppendError::TooLong)
    );
}

#[test]
fn version_1_has_these_bytes_and_a_newer_one_is_left_alone() {
    let mut chip = Chip::filled(3, 0xFF);
    let mut log = Log::mount(&chip).unwrap();
    log.append(1, &[b"abcde"], true).unwrap();
    chip.finish(&mut log);
    let check = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(b"\x01abcde");
    let expected = [
        &b"LJ\x01\0\0\0\0\0\xFF\xFF\xFF\xFF"[..],
        b"\x05\x10\xFA\xEFabcde\0\0\0",
        &check.to_le_bytes(),
        b"\0\0\0\0\xFF",
    ];
    assert!(chip.0.starts_with(&expected.concat()));
    chip.0[2] = 2;
    assert_eq!(Log::mount(&chip).err(), Some(MountError::Version(2)));
}

#[test]
fn restarts_in_the_last_quarter_of_a_page_do_not_erase_the_next_again() {
    let (mut chip, mut erases) = (Chip::filled(4, 0xFF), 0);
    while Log::mount(&chip).unwrap().end().page() < 3 {
        let mut log = Log::mount(&chip).unwrap();
        log.append(0, &[&[1; 16]], false).unwrap();
        while let Some(op) = log.flash_op() {
            erases += u32::from(matches!(op, FlashOp::Erase { .. }));
            chip.apply(op);
            log.flash_done();
            log.verify(&chip);
        }
    }
    assert!(erases <= 2 * 4, "{erases}");
}

/// A chip with faults that show when it is read.
struct Worn {
    chip: Chip,
    /// Each stuck bit's address, counted in bits, and the value that it reads as.
    stuck: Vec<(u32, bool)>,
    /// Whether an operation has no effect.
    ignores: fn(FlashOp<'_>) -> bool,
}

impl Flash for Worn {
    fn pages(&self) -> u32 {
        self.chip.pages()
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.chip.read(offset, buffer);
        for &(bit, value) in &self.stuck {
            let at = (bit / 8).checked_sub(offset);
            if let Some(byte) = at.and_then(|at| buffer.get_mut(at as usize)) {
                *byte = *byte & !(1 << (bit % 8)) | u8::from(value) << (bit % 8);
            }
        }
    }
}

impl Worn {
    fn blank(pages: usize) -> Self {
        Self {
            chip: Chip::filled(pages, 0xFF),
            stuck: Vec::new(),
            ignores: |_| false,
        }
    }

    fn finish(&mut self, log: &mut Log) {
        while let Some(op) = log.flash_op() {
            if !(self.ignores)(op) {
                self.chip.apply(op);
            }
            log.flash_done();
            log.verify(self);
        }
    }

    fn append(&mut self, log: &mut Log, payload: &[u8]) -> Option<Position> {
        log.append(2, &[payload], false).unwrap();
        self.finish(log);
        log.take_appended()
    }

    /// The payloads of the unmarked records that the next boot would find.
    fn unmarked(&self) -> Vec<Vec<u8>> {
        let records = Log::mount(self).unwrap().records(self, Position::START);
        let unmarked = records.filter(|record| !record.is_marked(self));
        unmarked
            .filter_map(|record| Some(record.read(self, &mut [0; 256])?.to_vec()))
            .collect()
    }
}

fn payloads(count: u8, length: usize) -> Vec<Vec<u8>> {
    let bytes = |n: u8| (0..length).map(move |at| n ^ (at as u8).wrapping_mul(37));
    (0..count).map(|n| bytes(n).collect()).collect()
}

#[test]
fn a_record_is_written_around_a_stuck_bit_wherever_that_lies() {
    let written = payloads(4, 10);
    for bit in 0..8 * (12 + 2 * 24) {
        for value in [false, true] {
            let mut flash = Worn::blank(4);
            flash.stuck.push((bit, value));
            let mut log = Log::mount(&flash).unwrap();
            for payload in &written {
                let position = flash.append(&mut log, payload).unwrap();
                // The acknowledged copy is whole without correction.
                let record = log.get(&flash, position).unwrap();
                assert_eq!(&record.peek::<10>(&flash).unwrap()[..], payload);
            }
            assert_eq!(flash.unmarked(), written, "{bit} {value}");
            let stored = flash.chip.0[bit as usize / 8] >> (bit % 8) & 1 == 1;
            assert!(log.faults() > 0 || stored == value, "{bit} {value}");
        }
    }
}

#[test]
fn any_bit_that_goes_bad_after_a_good_write_is_corrected() {
    // The ring has wrapped, so a page's sequence number can be mistaken for that of the previous
    // lap.
    let mut flash = Worn::blank(4);
    let mut log = Log::mount(&flash).unwrap();
    for payload in payloads(98, 201) {
        flash.append(&mut log, &payload);
    }
    let before = flash.unmarked();
    assert_eq!((log.start().page(), log.end().page()), (2, 5));
    for page in 0..4 {
        // The page's header, and the first record's head and tail.
        for byte in (0..20).chain(216..232) {
            for bit in 0..8 {
                let at = (page * PAGE_SIZE + byte) as usize;
                flash.chip.0[at] ^= 1 << bit;
                assert_eq!(flash.unmarked(), before, "{page} {byte} {bit}");
                flash.chip.0[at] ^= 1 << bit;
            }
        }
    }
}

#[test]
fn two_bad_bits_in_a_record_cost_that_record_and_never_give_wrong_bytes() {
    let (written, mut rng) = (payloads(3, 16), Rand32::new(1));
    let mut flash = Worn::blank(3);
    let mut log = Log::mount(&flash).unwrap();
    written.iter().for_each(|it| _ = flash.append(&mut log, it));
    for _ in 0..2000 {
        let bits = [(); 2].map(|()| 8 * 12 + rng.rand_range(0..8 * 24) as usize);
        let invert = |flash: &mut Worn| bits.map(|bit| flash.chip.0[bit / 8] ^= 1 << (bit % 8));
        invert(&mut flash);
        let found = flash.unmarked();
        // The same bit in both halves of the header gives another valid length, which hides more.
        let hides_more = bits[0].abs_diff(bits[1]) == 16 && bits.iter().all(|&bit| bit < 8 * 16);
        assert!(written.ends_with(&found), "{bits:?}");
        assert!(found.len() >= 2 || hides_more, "{bits:?}");
        invert(&mut flash);
    }
}

#[test]
fn a_page_that_cannot_be_erased_is_passed_over_and_its_old_records_stay_hidden() {
    let (written, mut flash) = (payloads(140, 200), Worn::blank(5));
    let mut log = Log::mount(&flash).unwrap();
    flash.ignores = |op| op == FlashOp::Erase { page: 1 };
    for payload in &written {
        assert!(flash.append(&mut log, payload).is_some());
    }
    let found = flash.unmarked();
    assert!(found.len() > 40 && written.ends_with(&found));
    assert_eq!(log.faults(), 1);
}

#[test]
fn a_flash_that_takes_no_write_stops_the_journal_before_it_erases_the_rest() {
    let (written, mut flash) = (payloads(60, 200), Worn::blank(8));
    let mut log = Log::mount(&flash).unwrap();
    let positions = Vec::from_iter(written.iter().map(|it| flash.append(&mut log, it).unwrap()));
    flash.ignores = |op| matches!(op, FlashOp::Write { .. });
    log.mark(&flash, positions[0]);
    flash.finish(&mut log);
    assert!(log.is_unmarkable(positions[0]));
    for _boot in 0..5 {
        assert_eq!(flash.append(&mut log, b"lost"), None);
        assert!(log.has_failed() && !log.is_idle());
        log = Log::mount(&flash).unwrap();
    }
    assert_eq!(flash.unmarked(), written);
}
