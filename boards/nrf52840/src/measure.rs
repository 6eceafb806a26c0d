//! The chip's thermometer and analogue inputs. Each measurement blocks for under a millisecond.

use embassy_futures::block_on;
use embassy_nrf::peripherals::{SAADC, TEMP};
use embassy_nrf::saadc::{self, ChannelConfig, Input, Saadc, VddInput};
use embassy_nrf::temp::Temp;

use crate::clock::FastCrystal;
use crate::interrupts::Irqs;

/// Panics if it is called in an interrupt handler. Code in thread mode never pre-empts other code
/// in thread mode, so a blocking function there has exclusive use of its peripheral.
fn assert_thread_mode() {
    use cortex_m::peripheral::{SCB, scb::VectActive};
    assert!(SCB::vect_active() == VectActive::ThreadMode);
}

/// Measures the temperature of the chip's die in hundredths of a degree Celsius, in steps of 25.
pub fn centidegrees() -> i16 {
    assert_thread_mode();
    // SAFETY: only this function uses the peripheral, and it blocks until it is done.
    let thermometer = unsafe { TEMP::steal() };
    let _crystal = FastCrystal::start();
    let quarters = block_on(Temp::new(thermometer, Irqs).read()).to_bits();
    (quarters as i16).saturating_mul(25)
}

/// Measures the voltage at an analogue pin in millivolts, up to 3.6 V.
///
/// # Panics
///
/// If it is called in an interrupt handler.
pub fn millivolts(pin: impl Input) -> u16 {
    // Embassy's defaults: 12 bits, a 0.6 V reference and a gain of 1/6.
    const FULL_SCALE_MV: i32 = 3_600;
    assert_thread_mode();
    // SAFETY: only this function uses the peripheral, and it blocks until it is done.
    let converter = unsafe { SAADC::steal() };
    let channels = [ChannelConfig::single_ended(pin)];
    let mut sample = [0];
    block_on(Saadc::new(converter, Irqs, saadc::Config::default(), channels).sample(&mut sample));
    ((i32::from(sample[0].max(0)) * FULL_SCALE_MV) >> 12) as u16
}

/// Measures the chip's supply voltage in millivolts.
pub fn supply_mv() -> u16 {
    millivolts(VddInput)
}
