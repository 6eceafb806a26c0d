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
            let position = log.append(3, &[&payload], false).unwrap();
            tried.insert(position, payload.clone());
            let mut to_mark = rng.rand_range(0..2) == 0;
            while let Some(op) = log.flash_op() {
                if rng.rand_range(0..12) == 0 {
                    chip.tear(op, &mut rng);
                    log = Log::mount(&chip).unwrap();
                    let found = chip.contents(&log);
                    for (position, (payload, _)) in &found {
                        assert_eq!(Some(payload), tried.get(position), "seed {seed}");
                    }
                    for (position, marked) in &durable {
                        if log.room(*position) > 0 {
                            assert!(found[position].1 >= *marked, "seed {seed}");
                        }
                    }
                    break;
                }
                chip.apply(op);
                log.flash_done();
                if log.is_idle() {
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
fn a_record_lasts_until_its_room_is_used_up() {
    let mut chip = Chip::filled(5, 0xFF);
    let mut log = Log::mount(&chip).unwrap();
    let first = log.append(0, &[b"keep"], true).unwrap();
    assert_eq!(log.append(0, &[], false), Err(AppendError::Busy));
    chip.finish(&mut log);
    assert_eq!(log.room(first), 3);
    let mut last = first;
    while log.get(&chip, first).is_some() {
        last = log.append(1, &[&[7; 100], &[8; 100]], false).unwrap();
        chip.finish(&mut log);
    }
    assert_eq!(last.page(), 4);
    let pages: Vec<u32> = log
        .recent(&chip, last)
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
