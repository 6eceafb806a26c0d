//! What the chip can measure by itself. Each measurement takes under a millisecond.

use embassy_futures::block_on;
use embassy_nrf::Peri;
use embassy_nrf::peripherals::{SAADC, TEMP};
use embassy_nrf::saadc::{self, ChannelConfig, Saadc, VddInput};
use embassy_nrf::temp::Temp;

use crate::clock::Crystal;

embassy_nrf::bind_interrupts!(struct Irqs {
    SAADC => saadc::InterruptHandler;
    TEMP => embassy_nrf::temp::InterruptHandler;
});

pub struct Sensors {
    pub(crate) thermometer: Peri<'static, TEMP>,
    pub(crate) converter: Peri<'static, SAADC>,
}

impl Sensors {
    /// The die's temperature in hundredths of a degree Celsius, in steps of 25.
    pub fn centidegrees(&mut self) -> i16 {
        let _crystal = Crystal::start();
        let quarters = block_on(Temp::new(self.thermometer.reborrow(), Irqs).read()).to_bits();
        (quarters as i16).saturating_mul(25)
    }

    pub fn supply_mv(&mut self) -> u16 {
        // Embassy's defaults: 12 bits, a 0.6 V reference and a gain of 1/6.
        const FULL_SCALE_MV: i32 = 3_600;
        let channels = [ChannelConfig::single_ended(VddInput)];
        let config = saadc::Config::default();
        let mut sample = [0];
        block_on(Saadc::new(self.converter.reborrow(), Irqs, config, channels).sample(&mut sample));
        ((i32::from(sample[0].max(0)) * FULL_SCALE_MV) >> 12) as u16
    }
}
