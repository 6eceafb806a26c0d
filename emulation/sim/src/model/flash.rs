//! Models NOR flash: a write only clears bits, every operation takes time, and a power cut leaves
//! the running operation half done. A fault can also make a bit stuck.

use std::collections::VecDeque;

use journal::flash::{Flash, FlashOp, PAGE_SIZE, WORD_SIZE};
use micros::{Duration, Instant};
use serde::Serialize;

use super::energy::EnergyModel;
use super::random::Random;

const ERASED: u8 = 0xFF;

/// The shortest slice of an erase that is started. With less time than this, the erase stays
/// paused.
const MIN_ERASE_SLICE: Duration = Duration::from_millis(2);

/// The number of recent writes from which [`StuckBit::AfterWrite`] chooses one.
const RECENT_WRITES: usize = 64;

/// When a bit becomes stuck. The bit then reads as the opposite of what was written, and keeps that
/// value through every erase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StuckBit {
    /// The bit belongs to a recent write, which has already been read back.
    AfterWrite,
    /// The bit belongs to the next write, so reading that write back reveals the fault.
    BeforeWrite,
}

#[derive(Default)]
struct Page {
    /// The page's content. It is empty while the page is erased, so that unused flash costs no
    /// memory.
    bytes: Vec<u8>,
    erases: u32,
    /// The offsets of the words whose write a power cut interrupted. Each may be written once more.
    torn: Vec<u32>,
    /// The position of each stuck bit in the page, counted in bits, and the value that it reads as.
    stuck: Vec<(u32, bool)>,
}

enum Operation {
    Write { offset: u32, bytes: Vec<u8> },
    Erase { page: u32 },
}

/// An operation that the chip has accepted and not yet finished.
struct Job {
    operation: Operation,
    /// The time that the operation will still need once the running slice has ended.
    remaining: Duration,
    /// The period in which the chip is working on the operation, or `None` while the operation is
    /// paused.
    slice: Option<std::ops::Range<Instant>>,
}

/// Counts the wear and the faults of flash.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct FlashWear {
    /// Words written.
    pub words: u64,
    /// Page erases.
    pub erases: u64,
    /// The number of erases of the page that was erased most often.
    pub worst_page: u32,
    /// Writes and erases that a power cut interrupted.
    pub torn: u64,
    /// Words that were written twice between erases. The stack may write a word again only to
    /// finish an interrupted write, which is not counted.
    pub overwritten: u64,
    /// Bits that faults have made stuck.
    pub stuck_bits: u64,
}

/// A flash chip, which performs one operation at a time.
///
/// The owner calls [`Self::accept`], then [`Self::resume`] whenever the chip may work, and
/// [`Self::finish`] at [`Self::next_at`].
pub(crate) struct FlashChip {
    pages: Vec<Page>,
    word_time: Duration,
    erase_time: Duration,
    job: Option<Job>,
    /// The number of pages at the start of the chip that hold the journal. Only their bits become
    /// stuck.
    journal_pages: u32,
    /// The offset and length of the latest writes to the journal that have no stuck bit yet. When
    /// the list is full, the oldest entry is dropped.
    recent_writes: VecDeque<(u32, u32)>,
    /// If the next write to the journal is to get a stuck bit, the random number that chooses the
    /// bit.
    pending_stuck_bit: Option<u64>,
    pub wear: FlashWear,
    /// The total time spent writing and erasing.
    pub busy_time: Duration,
}

impl FlashChip {
    /// Creates an erased chip of `pages` pages, of which the first `journal_pages` hold the
    /// journal.
    pub(crate) fn new((pages, journal_pages): (u32, u32), energy: &EnergyModel) -> Self {
        Self {
            pages: (0..pages).map(|_| Page::default()).collect(),
            word_time: energy.flash_word,
            erase_time: energy.flash_erase,
            job: None,
            journal_pages,
            recent_writes: VecDeque::new(),
            pending_stuck_bit: None,
            wear: FlashWear::default(),
            busy_time: Duration::ZERO,
        }
    }

    /// Replaces the chip with an erased one. The wear counters carry on.
    pub(crate) fn replace_with_blank(&mut self) {
        self.pages.fill_with(Page::default);
        self.recent_writes.clear();
        self.pending_stuck_bit = None;
    }

    /// Makes one bit of the journal stuck. No write gets more than one stuck bit. If there is no
    /// recent write to choose from, the next write gets the bit.
    pub(crate) fn inject_stuck_bit(&mut self, bit: StuckBit, random: &mut Random) {
        let choice = random.bits() as usize % self.recent_writes.len().max(1);
        match (bit == StuckBit::AfterWrite).then(|| self.recent_writes.remove(choice)) {
            Some(Some(write)) => self.make_bit_stuck(write, random.bits()),
            _ => self.pending_stuck_bit = Some(random.bits()),
        }
    }

    /// Makes one bit of the write at `offset` read as its opposite from now on. `random` chooses
    /// the bit.
    fn make_bit_stuck(&mut self, (offset, length): (u32, u32), random: u64) {
        let page = &mut self.pages[(offset / PAGE_SIZE) as usize];
        let bit = offset % PAGE_SIZE * 8 + (random % u64::from(length * 8)) as u32;
        let was_set = page.bytes[bit as usize / 8] >> (bit % 8) & 1 == 1;
        page.stuck.push((bit, !was_set));
        self.wear.stuck_bits += 1;
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.job.is_none()
    }

    /// Takes an operation, which starts at the next [`Self::resume`]. The chip must be idle.
    pub(crate) fn accept(&mut self, op: FlashOp<'_>) {
        let (operation, remaining) = match op {
            FlashOp::Write { offset, bytes } => {
                let words = bytes.len() as u64 / u64::from(WORD_SIZE);
                (
                    Operation::Write {
                        offset,
                        bytes: bytes.to_vec(),
                    },
                    self.word_time * words,
                )
            }
            FlashOp::Erase { page } => (Operation::Erase { page }, self.erase_time),
        };
        self.job = Some(Job {
            operation,
            remaining,
            slice: None,
        });
    }

    /// Starts or continues the accepted operation.
    ///
    /// An erase halts the processor, so it runs in slices, and this slice ends by
    /// `may_stall_until`. A write lets the processor run between its words, so it is done in one
    /// piece.
    pub(crate) fn resume(&mut self, now: Instant, may_stall_until: Instant) {
        let Some(job) = self.job.as_mut().filter(|job| job.slice.is_none()) else {
            return;
        };
        let length = match job.operation {
            Operation::Write { .. } => job.remaining,
            Operation::Erase { .. } if may_stall_until - now < MIN_ERASE_SLICE => return,
            Operation::Erase { .. } => job.remaining.min(may_stall_until - now),
        };
        job.remaining -= length;
        job.slice = Some(now..now + length);
    }

    /// Returns when the running slice ends.
    pub(crate) fn next_at(&self) -> Instant {
        self.job
            .as_ref()
            .and_then(|job| job.slice.as_ref())
            .map_or(Instant::NEVER, |slice| slice.end)
    }

    /// Returns whether an erase is running, which halts the processor.
    pub(crate) fn stalls_processor(&self) -> bool {
        matches!(
            self.job,
            Some(Job {
                operation: Operation::Erase { .. },
                slice: Some(_),
                ..
            })
        )
    }

    /// Ends the running slice if its time is up. Returns whether that completed the operation.
    pub(crate) fn finish(&mut self, now: Instant) -> bool {
        let Some(slice) = self
            .job
            .as_mut()
            .and_then(|job| job.slice.take_if(|s| s.end <= now))
        else {
            return false;
        };
        self.busy_time += slice.end - slice.start;
        match self
            .job
            .take_if(|job| job.remaining == Duration::ZERO)
            .map(|job| job.operation)
        {
            Some(Operation::Write { offset, bytes }) => {
                self.program(offset, &bytes);
                self.note_write((offset, bytes.len() as u32));
            }
            Some(Operation::Erase { page }) => self.start_erase(page).clear(),
            None => return false,
        }
        true
    }

    /// Abandons the operation, as a power cut does.
    ///
    /// An interrupted write has programmed the words before the running word, and some bits of that
    /// word. An interrupted erase has set a share of the page's bits, in proportion to its
    /// progress.
    pub(crate) fn cut_power(&mut self, now: Instant, random: &mut Random) {
        let Some(job) = self.job.take() else {
            return;
        };
        let undone = job.remaining + job.slice.map_or(Duration::ZERO, |slice| slice.end - now);
        match job.operation {
            Operation::Write { offset, bytes } => {
                let word = WORD_SIZE as usize;
                let words_undone = undone
                    .as_micros()
                    .div_ceil(self.word_time.as_micros().max(1));
                let whole = bytes.len() - word * words_undone as usize;
                let mut written = bytes[..bytes.len().min(whole + word)].to_vec();
                let word_undone = undone - self.word_time * words_undone.saturating_sub(1);
                let unprogrammed = word_undone.as_secs_f64() / self.word_time.as_secs_f64();
                set_bits(&mut written[whole..], unprogrammed, random);
                self.program(offset, &written);
                let torn = &mut self.pages[(offset / PAGE_SIZE) as usize].torn;
                torn.push(offset + whole as u32);
                self.wear.torn += 1;
            }
            Operation::Erase { .. } if undone == self.erase_time => {}
            Operation::Erase { page } => {
                let progress = 1.0 - undone.as_secs_f64() / self.erase_time.as_secs_f64();
                set_bits(self.start_erase(page), progress, random);
                self.wear.torn += 1;
            }
        }
    }

    /// Handles a finished write to the journal: applies the pending stuck bit to it if there is
    /// one, and otherwise adds it to `recent_writes`.
    fn note_write(&mut self, write: (u32, u32)) {
        if write.0 / PAGE_SIZE >= self.journal_pages {
            return;
        }
        if let Some(random) = self.pending_stuck_bit.take() {
            return self.make_bit_stuck(write, random);
        }
        if self.recent_writes.len() == RECENT_WRITES {
            self.recent_writes.pop_front();
        }
        self.recent_writes.push_back(write);
    }

    /// Counts an erase of the page, and returns the page's bytes for the caller to erase.
    fn start_erase(&mut self, page: u32) -> &mut Vec<u8> {
        self.recent_writes
            .retain(|(offset, _)| offset / PAGE_SIZE != page);
        let page = &mut self.pages[page as usize];
        page.erases += 1;
        page.torn.clear();
        self.wear.erases += 1;
        self.wear.worst_page = self.wear.worst_page.max(page.erases);
        &mut page.bytes
    }

    /// Clears the bits that are zero in `bytes`, and counts the words written.
    fn program(&mut self, offset: u32, bytes: &[u8]) {
        let Page {
            bytes: page, torn, ..
        } = &mut self.pages[(offset / PAGE_SIZE) as usize];
        page.resize(PAGE_SIZE as usize, ERASED);
        let mut is_torn = torn.extract_if(.., |at| *at == offset).count() > 0;
        let cells = &mut page[(offset % PAGE_SIZE) as usize..][..bytes.len()];
        for (old, new) in cells
            .chunks_mut(WORD_SIZE as usize)
            .zip(bytes.chunks(WORD_SIZE as usize))
        {
            self.wear.words += 1;
            self.wear.overwritten += u64::from(!is_torn && old.iter().any(|&byte| byte != ERASED));
            is_torn = false;
            old.iter_mut().zip(new).for_each(|(old, new)| *old &= new);
        }
    }
}

/// Sets each bit with the given probability.
fn set_bits(bytes: &mut [u8], probability: f64, random: &mut Random) {
    for byte in bytes {
        (0..8).for_each(|bit| *byte |= u8::from(random.chance(probability)) << bit);
    }
}

impl Flash for FlashChip {
    fn pages(&self) -> u32 {
        self.pages.len() as u32
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        let Page {
            bytes: page, stuck, ..
        } = &self.pages[(offset / PAGE_SIZE) as usize];
        if page.is_empty() {
            buffer.fill(ERASED);
        } else {
            buffer.copy_from_slice(&page[(offset % PAGE_SIZE) as usize..][..buffer.len()]);
        }
        for &(bit, value) in stuck {
            let at = (bit / 8).checked_sub(offset % PAGE_SIZE);
            if let Some(byte) = at.and_then(|at| buffer.get_mut(at as usize)) {
                *byte = *byte & !(1 << (bit % 8)) | u8::from(value) << (bit % 8);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::random::Purpose;
    use super::*;

    fn micros(count: u64) -> Instant {
        Instant::from_micros(count)
    }

    fn writing(zeros: usize) -> FlashChip {
        let mut chip = FlashChip::new((2, 2), &EnergyModel::default());
        chip.accept(FlashOp::Write {
            offset: PAGE_SIZE,
            bytes: &vec![0; zeros],
        });
        chip.resume(Instant::ZERO, Instant::ZERO);
        chip
    }

    fn erasing_zeros() -> FlashChip {
        let mut chip = writing(PAGE_SIZE as usize);
        assert!(chip.finish(chip.next_at()));
        chip.accept(FlashOp::Erase { page: 1 });
        chip
    }

    fn second_page(chip: &FlashChip) -> Vec<u8> {
        let mut bytes = vec![0; PAGE_SIZE as usize];
        chip.read(PAGE_SIZE, &mut bytes);
        bytes
    }

    #[test]
    fn a_write_takes_its_time_and_only_clears_bits() {
        let mut chip = writing(8);
        assert!(!chip.finish(micros(81)));
        assert!(chip.finish(micros(82)));
        chip.accept(FlashOp::Write {
            offset: PAGE_SIZE + 4,
            bytes: &[0x0F; 8],
        });
        chip.resume(micros(100), Instant::ZERO);
        assert!(chip.finish(micros(182)));
        assert_eq!(
            second_page(&chip)[6..14],
            [0, 0, 15, 15, 15, 15, ERASED, ERASED]
        );
        assert_eq!((chip.wear.words, chip.wear.overwritten), (4, 1));
    }

    #[test]
    fn a_stuck_bit_spoils_a_write_and_outlasts_an_erase() {
        let count_ones = |chip: &FlashChip| -> u32 {
            let page = second_page(chip);
            page.iter().map(|byte| byte.count_ones()).sum()
        };
        for (bit, is_early) in [(StuckBit::BeforeWrite, true), (StuckBit::AfterWrite, false)] {
            let (mut chip, random) = (writing(8), &mut Random::new(1, Purpose::Board, 0));
            if is_early {
                chip.inject_stuck_bit(bit, random);
            }
            chip.finish(chip.next_at());
            if !is_early {
                chip.inject_stuck_bit(bit, random);
            }
            assert_eq!(count_ones(&chip), 8 * (PAGE_SIZE - 8) + 1);
            chip.start_erase(1).clear();
            chip.program(PAGE_SIZE, &[0; 8]);
            assert_eq!(count_ones(&chip), 8 * (PAGE_SIZE - 8) + 1);
        }
    }

    #[test]
    fn a_power_cut_leaves_one_word_half_written() {
        let mut chip = writing(16);
        chip.cut_power(micros(100), &mut Random::new(1, Purpose::Board, 0));
        let page = second_page(&chip);
        assert_eq!(page[..8], [0; 8]);
        assert!(page[8..12] != [0; 4] && page[8..12] != [ERASED; 4]);
        assert_eq!(page[12..16], [ERASED; 4]);
        assert_eq!(chip.wear.torn, 1);
    }

    #[test]
    fn an_erase_runs_in_the_slices_that_it_is_given() {
        let mut chip = erasing_zeros();
        chip.resume(micros(100_000), micros(101_000));
        assert!(!chip.stalls_processor());
        chip.resume(micros(200_000), micros(250_000));
        assert!(chip.stalls_processor());
        assert!(!chip.finish(micros(250_000)));
        chip.resume(micros(300_000), Instant::NEVER);
        assert_eq!(chip.next_at(), micros(335_000));
        assert!(chip.finish(micros(335_000)));
        assert!(second_page(&chip).iter().all(|&byte| byte == ERASED));
        assert_eq!(chip.wear.worst_page, 1);
    }

    #[test]
    fn a_power_cut_leaves_a_page_half_erased() {
        let mut chip = erasing_zeros();
        chip.resume(micros(100_000), Instant::NEVER);
        chip.cut_power(micros(142_500), &mut Random::new(1, Purpose::Board, 0));
        let set: u32 = second_page(&chip)
            .iter()
            .map(|byte| byte.count_ones())
            .sum();
        assert!((15_000..18_000).contains(&set), "{set} of 32768 bits");
    }
}
