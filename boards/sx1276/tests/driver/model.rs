//! A model of the SX1276 on a virtual clock, written from the datasheet. An illegal access panics.

use std::cell::{RefCell, RefMut};
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use embedded_hal::digital::{self, InputPin, OutputPin};
use embedded_hal::spi::{self, Operation, SpiDevice};
use embedded_hal_async::digital::Wait;
use lora_modulation::{Bandwidth, BaseBandModulationParams, CodingRate, SpreadingFactor};
use micros::{Duration, Instant};
use sx1276::{Clock, Config, Sx1276, Wiring};

pub(crate) type Radio = Sx1276<Bench, Pin, Pin, Bench>;

pub(crate) const SLEEP: u8 = 0;
pub(crate) const STANDBY: u8 = 1;
const TX: u8 = 3;
const RX_CONTINUOUS: u8 = 5;
const RX_SINGLE: u8 = 6;
const CAD: u8 = 7;

pub(crate) fn spreading(factor: u8) -> SpreadingFactor {
    use SpreadingFactor::*;
    [_7, _8, _9, _10, _11, _12][usize::from(factor - 7)]
}

pub(crate) fn airtime(factor: u8, length: usize) -> Duration {
    let modem =
        BaseBandModulationParams::new(spreading(factor), Bandwidth::_125KHz, CodingRate::_4_5);
    Duration::from_micros(modem.time_on_air_us(Some(8), true, length as u8).into())
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Flaw {
    #[default]
    None,
    BadCrc,
    NoCrc,
    BadHeader,
}

#[derive(Clone, Default)]
pub(crate) struct Frame {
    pub start: Instant,
    pub bytes: Vec<u8>,
    pub flaw: Flaw,
    /// The time from the frame's last symbol to RxDone.
    pub lag: Duration,
    pub snr_register: i8,
    pub rssi_register: u8,
}

#[derive(Default)]
pub(crate) struct Model {
    pub now: Instant,
    pub registers: Vec<u8>,
    pub antenna: bool,
    pub incoming: Option<Frame>,
    pub sent: Vec<(Instant, Vec<u8>)>,
    pub calibrated_at: Option<[u8; 3]>,
    /// If set, no chip is connected and every read gives this value.
    pub absent: Option<u8>,
    /// If set, DIO0 is stuck at this level.
    pub dio0_stuck: Option<bool>,
    /// If true, the modem never ends an operation or a calibration.
    pub hung: bool,
    fifo: Vec<u8>,
    mode_since: Instant,
    crystal_at: Instant,
    ready_at: Instant,
    alarm: Option<Instant>,
}

impl Model {
    pub(crate) fn restart(&mut self) {
        self.registers = vec![0; 128];
        self.fifo = vec![0; 256];
        #[rustfmt::skip]
        let defaults = [
            (0x01, 0x09), (0x06, 0x6C), (0x07, 0x80), (0x09, 0x4F), (0x0A, 0x09), (0x0B, 0x2B),
            (0x0C, 0x20), (0x0E, 0x80), (0x1D, 0x72), (0x1E, 0x70), (0x1F, 0x64), (0x21, 0x08),
            (0x22, 0x01), (0x23, 0xFF), (0x2F, 0x45), (0x30, 0x55), (0x31, 0xC3), (0x33, 0x27),
            (0x37, 0x0A), (0x39, 0x12), (0x42, 0x12), (0x4D, 0x84),
        ];
        for (address, value) in defaults {
            self.registers[address] = value;
        }
    }

    pub(crate) fn mode(&self) -> u8 {
        self.registers[1] & 7
    }

    fn is_lora(&self) -> bool {
        self.registers[1] & 0x80 != 0
    }

    fn factor(&self) -> u8 {
        self.registers[0x1E] >> 4
    }

    fn symbols(&self, count: u64) -> Duration {
        Duration::from_micros((8 << self.factor()) * count)
    }

    fn timeout(&self) -> Instant {
        let symbols = u64::from(self.registers[0x1E] & 3) << 8 | u64::from(self.registers[0x1F]);
        self.mode_since + self.symbols(symbols)
    }

    /// Returns the frame that the receiver locks on to, and when the lock starts and ends.
    fn reception(&self) -> Option<(&Frame, Instant, Instant)> {
        let frame = self.incoming.as_ref()?;
        let lock = frame.start.max(self.mode_since) + self.symbols(5);
        let listening =
            self.mode() == RX_CONTINUOUS || self.mode() == RX_SINGLE && lock <= self.timeout();
        let end = match self.rejects_header(frame) {
            true => frame.start + self.symbols(20),
            false => frame.start + airtime(self.factor(), frame.bytes.len()) + frame.lag,
        };
        (listening && lock <= frame.start + self.symbols(8)).then_some((frame, lock, end))
    }

    fn rejects_header(&self, frame: &Frame) -> bool {
        frame.flaw == Flaw::BadHeader || frame.bytes.len() > self.registers[0x23].into()
    }

    fn next_event(&self) -> Option<Instant> {
        match (self.mode(), self.reception()) {
            _ if self.hung => None,
            (TX, _) => Some(self.mode_since + airtime(self.factor(), self.registers[0x22].into())),
            (CAD, _) => Some(self.mode_since + self.symbols(2)),
            (_, Some((_, _, end))) => Some(end),
            (RX_SINGLE, None) => Some(self.timeout()),
            _ => None,
        }
    }

    fn end_operation(&mut self) {
        let frame = self.reception().map(|(frame, ..)| frame.clone());
        let preamble = |frame: &Frame| frame.start..frame.start + self.symbols(12);
        let on_air = self.incoming.as_ref().map(preamble);
        self.registers[0x12] |= match (self.mode(), frame) {
            (TX, _) => 0x08,
            (CAD, _) => 0x04 | u8::from(on_air.is_some_and(|p| p.contains(&self.mode_since))),
            (_, Some(frame)) => self.receive(&frame),
            (_, None) => 0x80,
        };
        if self.mode() != RX_CONTINUOUS {
            self.registers[1] = self.registers[1] & !7 | STANDBY;
        }
    }

    fn receive(&mut self, frame: &Frame) -> u8 {
        self.incoming = None;
        if self.rejects_header(frame) {
            return 0;
        }
        // Each frame is stored after the previous one, wrapping around the FIFO.
        let start = self.registers[0x25].wrapping_add(200);
        for (offset, &byte) in frame.bytes.iter().enumerate() {
            self.fifo[(usize::from(start) + offset) % 256] = byte;
        }
        self.registers[0x25] = start;
        self.registers[0x10] = start;
        self.registers[0x13] = frame.bytes.len() as u8;
        self.registers[0x19] = frame.snr_register.cast_unsigned();
        self.registers[0x1A] = frame.rssi_register;
        self.registers[0x1C] = if frame.flaw == Flaw::NoCrc { 0 } else { 0x40 };
        if frame.flaw == Flaw::BadCrc {
            0x70
        } else {
            0x50
        }
    }

    fn fifo_cell(&mut self) -> &mut u8 {
        let awake = self.mode() != SLEEP && self.now >= self.crystal_at;
        assert!(awake, "the FIFO needs the crystal");
        let pointer = self.registers[0x0D];
        self.registers[0x0D] = pointer.wrapping_add(1);
        &mut self.fifo[usize::from(pointer)]
    }

    fn read(&mut self, address: u8) -> u8 {
        let arriving = |after| {
            self.reception()
                .is_some_and(|(_, lock, _)| self.now >= lock + self.symbols(after))
        };
        match address {
            0x00 => *self.fifo_cell(),
            0x12 => self.registers[0x12] | u8::from(arriving(15)) << 4,
            0x18 => [0x14, 0x07][usize::from(arriving(0))],
            0x3B if self.hung => 0x20,
            _ => self.registers[usize::from(address)],
        }
    }

    fn write(&mut self, address: u8, value: u8) {
        match address {
            0x00 => *self.fifo_cell() = value,
            0x01 => self.set_mode(value),
            0x12 => self.registers[0x12] &= !value,
            0x3B if !self.is_lora() => {
                assert_eq!(self.mode(), STANDBY, "calibration needs standby");
                self.calibrated_at = self.registers[6..9].try_into().ok();
            }
            _ => {
                assert!(self.mode() <= STANDBY, "{address:#x} written while busy");
                self.registers[usize::from(address)] = value;
            }
        }
    }

    fn set_mode(&mut self, value: u8) {
        let lora = if self.mode() == SLEEP {
            value
        } else {
            self.registers[1]
        } & 0x80;
        if self.mode() == SLEEP {
            self.crystal_at = self.now + Duration::from_micros(250);
        }
        self.registers[1] = lora | value & 0x7F;
        self.mode_since = self.now;
        if self.mode() > STANDBY {
            assert_eq!(self.antenna, self.mode() == TX, "antenna switch");
        }
        if self.mode() == TX {
            let frame = &self.fifo[self.registers[0x0E].into()..][..self.registers[0x22].into()];
            self.sent.push((self.now, frame.to_vec()));
        }
    }

    /// Handles one byte of an SPI transaction, whose first byte is the address.
    fn shift(&mut self, address: &mut Option<u8>, byte: u8) -> u8 {
        assert!(self.now >= self.ready_at, "SPI too soon after a reset");
        if let Some(level) = self.absent {
            return level;
        }
        let Some(current) = *address else {
            *address = Some(byte);
            return 0;
        };
        *address = Some(current + u8::from(current & 0x7F != 0));
        if current & 0x80 == 0 {
            return self.read(current);
        }
        self.write(current & 0x7F, byte);
        0
    }

    fn dio(&self, line: Line) -> bool {
        let mapping = usize::from(self.registers[0x40]);
        let flags = self.registers[0x12];
        match line {
            Line::Dio0 => self
                .dio0_stuck
                .unwrap_or(flags & [0x40, 0x08, 0x04, 0][mapping >> 6] != 0),
            _ => flags & [0x80, 0x02, 0x01, 0][mapping >> 4 & 3] != 0,
        }
    }
}

/// A handle on the model, which serves as the chip's SPI port and as the clock.
#[derive(Clone)]
pub(crate) struct Bench(Rc<RefCell<Model>>);

impl Bench {
    pub(crate) fn new() -> Self {
        let mut model = Model::default();
        model.restart();
        Self(Rc::new(RefCell::new(model)))
    }

    pub(crate) fn model(&self) -> RefMut<'_, Model> {
        self.0.borrow_mut()
    }

    pub(crate) fn radio(&self, config: Config) -> Radio {
        let pin = |line| Pin(self.clone(), line);
        let wiring = Wiring {
            spi: self.clone(),
            reset: pin(Line::Reset),
            antenna: Some(pin(Line::Antenna)),
            dio0: pin(Line::Dio0),
            dio1: pin(Line::Dio1),
        };
        Sx1276::new(wiring, self.clone(), config)
    }

    /// Runs a future to its end, moving time from one event to the next.
    pub(crate) fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        for _ in 0..100 {
            self.model().alarm = None;
            let context = &mut Context::from_waker(Waker::noop());
            if let Poll::Ready(value) = future.as_mut().poll(context) {
                return value;
            }
            let mut model = self.model();
            let alarm = model.alarm.expect("every wait has a deadline");
            match model.next_event().filter(|&event| event <= alarm) {
                Some(event) => {
                    model.now = event;
                    model.end_operation();
                }
                None => model.now = alarm,
            }
        }
        panic!("the driver keeps waking without ending");
    }
}

impl Clock for Bench {
    fn now(&self) -> Instant {
        self.model().now
    }

    fn until(&self, deadline: Instant) -> impl Future<Output = ()> {
        poll_fn(move |_| {
            let mut model = self.model();
            model.alarm = Some(model.alarm.map_or(deadline, |other| other.min(deadline)));
            ready_if(model.now >= deadline, ())
        })
    }
}

fn ready_if<T>(condition: bool, value: T) -> Poll<T> {
    if condition {
        Poll::Ready(value)
    } else {
        Poll::Pending
    }
}

impl spi::ErrorType for Bench {
    type Error = Infallible;
}

impl SpiDevice for Bench {
    fn transaction(&mut self, parts: &mut [Operation<'_, u8>]) -> Result<(), Infallible> {
        let (mut model, mut address) = (self.model(), None);
        for part in parts {
            match part {
                Operation::Write(bytes) => {
                    for &byte in *bytes {
                        model.shift(&mut address, byte);
                    }
                }
                Operation::Read(bytes) | Operation::TransferInPlace(bytes) => {
                    for byte in bytes.iter_mut() {
                        *byte = model.shift(&mut address, *byte);
                    }
                }
                _ => panic!("not modelled"),
            }
        }
        Ok(())
    }
}

impl embedded_hal_async::spi::SpiDevice for Bench {
    async fn transaction(&mut self, parts: &mut [Operation<'_, u8>]) -> Result<(), Infallible> {
        SpiDevice::transaction(self, parts)
    }
}

#[derive(Clone, Copy)]
enum Line {
    Reset,
    Antenna,
    Dio0,
    Dio1,
}

pub(crate) struct Pin(Bench, Line);

impl Pin {
    fn drive(&mut self, high: bool) -> Result<(), Infallible> {
        let mut model = self.0.model();
        match self.1 {
            Line::Antenna => model.antenna = high,
            _ if high => model.ready_at = model.now + Duration::from_millis(5),
            _ => {
                model.restart();
                model.ready_at = Instant::NEVER;
            }
        }
        Ok(())
    }

    async fn level(&mut self, high: bool) -> Result<(), Infallible> {
        poll_fn(|_| ready_if(self.0.model().dio(self.1) == high, Ok(()))).await
    }
}

impl digital::ErrorType for Pin {
    type Error = Infallible;
}

impl OutputPin for Pin {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.drive(false)
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.drive(true)
    }
}

impl InputPin for Pin {
    fn is_high(&mut self) -> Result<bool, Infallible> {
        Ok(self.0.model().dio(self.1))
    }

    fn is_low(&mut self) -> Result<bool, Infallible> {
        Ok(!self.is_high()?)
    }
}

impl Wait for Pin {
    async fn wait_for_high(&mut self) -> Result<(), Infallible> {
        self.level(true).await
    }

    async fn wait_for_low(&mut self) -> Result<(), Infallible> {
        self.level(false).await
    }

    async fn wait_for_rising_edge(&mut self) -> Result<(), Infallible> {
        self.level(false).await?;
        self.level(true).await
    }

    async fn wait_for_falling_edge(&mut self) -> Result<(), Infallible> {
        self.level(true).await?;
        self.level(false).await
    }

    async fn wait_for_any_edge(&mut self) -> Result<(), Infallible> {
        let high = self.is_high()?;
        self.level(!high).await
    }
}
