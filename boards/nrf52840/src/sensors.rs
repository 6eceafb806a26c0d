//! What the chip can measure by itself. Each measurement takes under a millisecond.

use embassy_futures::block_on;
use embassy_nrf::peripherals::{SAADC, TEMP};
use embassy_nrf::saadc::{self, ChannelConfig, Input, Saadc, VddInput};
use embassy_nrf::temp::Temp;

use crate::clock::Crystal;

embassy_nrf::bind_interrupts!(struct Irqs {
    SAADC => saadc::InterruptHandler;
    TEMP => embassy_nrf::temp::InterruptHandler;
});

/// Nothing pre-empts thread mode with more thread mode, so there a peripheral has one user.
fn assert_thread_mode() {
    use cortex_m::peripheral::{SCB, scb::VectActive};
    assert!(SCB::vect_active() == VectActive::ThreadMode);
}

/// The die's temperature in hundredths of a degree Celsius, in steps of 25.
pub fn centidegrees() -> i16 {
    assert_thread_mode();
    // SAFETY: only this function uses it, and blocks until it is done.
    let thermometer = unsafe { TEMP::steal() };
    let _crystal = Crystal::start();
    let quarters = block_on(Temp::new(thermometer, Irqs).read()).to_bits();
    (quarters as i16).saturating_mul(25)
}

/// The voltage at an analogue pin, up to 3.6 V. It panics in an interrupt handler.
pub fn millivolts(pin: impl Input) -> u16 {
    // Embassy's defaults: 12 bits, a 0.6 V reference and a gain of 1/6.
    const FULL_SCALE_MV: i32 = 3_600;
    assert_thread_mode();
    // SAFETY: as for the thermometer.
    let converter = unsafe { SAADC::steal() };
    let channels = [ChannelConfig::single_ended(pin)];
    let mut sample = [0];
    block_on(Saadc::new(converter, Irqs, saadc::Config::default(), channels).sample(&mut sample));
    ((i32::from(sample[0].max(0)) * FULL_SCALE_MV) >> 12) as u16
}

pub fn supply_mv() -> u16 {
    millivolts(VddInput)
}
