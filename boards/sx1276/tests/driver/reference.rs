//! Compares register values with those of lora-phy, an independent driver that runs on real boards.
//!
//! Not compared: RFO below 0 dBm and PA_BOOST above 17 dBm, where its value overflows the field; the
//! AGC bit, which it leaves off; and the low-data-rate bit at SF11, which it leaves off although
//! the symbol lasts 16.384 ms.

use embedded_hal_async::delay::DelayNs;
use lora_phy::mod_params::{Bandwidth, CodingRate, RadioError};
use lora_phy::mod_traits::{InterfaceVariant, RadioKind};
use lora_phy::{RxMode, sx127x};
use sx1276::{Amplifier, Channel, Outcome};

use crate::model::{Bench, Flaw, spreading};
use crate::{HELLO, Rig, SHORT, ms};

/// Stands in for lora-phy's pins, which do not affect the registers.
struct NoPins;

impl InterfaceVariant for NoPins {
    async fn reset(&mut self, _: &mut impl DelayNs) -> Result<(), RadioError> {
        Ok(())
    }
    async fn wait_on_busy(&mut self) -> Result<(), RadioError> {
        Ok(())
    }
    async fn await_irq(&mut self) -> Result<(), RadioError> {
        Ok(())
    }
    async fn enable_rf_switch_rx(&mut self) -> Result<(), RadioError> {
        Ok(())
    }
    async fn enable_rf_switch_tx(&mut self) -> Result<(), RadioError> {
        Ok(())
    }
    async fn disable_rf_switch(&mut self) -> Result<(), RadioError> {
        Ok(())
    }
}

fn lora_phy(bench: &Bench, tx_boost: bool) -> impl RadioKind + use<> {
    let config = sx127x::Config {
        chip: sx127x::Sx1276,
        tcxo_used: false,
        tx_boost,
        rx_boost: true,
    };
    sx127x::Sx127x::new(bench.clone(), NoPins, config)
}

/// Returns the registers once lora-phy listens on `channel` with the shortest timeout.
fn reference(channel: Channel, tx_boost: bool, dbm: i8) -> Vec<u8> {
    let bench = Bench::new();
    bench.model().registers[0x01] = 0x81;
    let mut radio = lora_phy(&bench, tx_boost);
    let set_up = async {
        let modem = radio.create_modulation_params(
            spreading(channel.spreading_factor),
            Bandwidth::_125KHz,
            CodingRate::_4_5,
            channel.frequency_hz,
        )?;
        let packet = radio.create_packet_params(8, false, 5, true, false, &modem)?;
        radio.init_lora(true).await?;
        radio
            .set_tx_power_and_ramp_time(dbm.into(), None, true)
            .await?;
        radio.set_modulation_params(&modem).await?;
        radio.set_packet_params(&packet).await?;
        radio.set_channel(channel.frequency_hz).await?;
        radio.do_rx(RxMode::Single(4)).await
    };
    bench.run(set_up).unwrap();
    bench.model().registers.clone()
}

fn assert_same_registers(amplifier: Amplifier, channel: Channel) {
    let mut rig = Rig::with(amplifier);
    rig.channel = channel;
    rig.reset().unwrap();
    rig.prepare(HELLO).unwrap();
    let ours = &rig.bench.model().registers;
    let theirs = match amplifier {
        Amplifier::Rfo { dbm } => reference(channel, false, dbm),
        Amplifier::Boost { dbm } => reference(channel, true, dbm),
    };
    let others = [0x0E, 0x0F, 0x33, 0x37, 0x39, 0x4D];
    for address in (0x06..=0x0C).chain(0x1D..=0x21).chain(others) {
        let context = format!("{address:#x} for {amplifier:?} on {channel:?}");
        assert_eq!(ours[address], theirs[address], "{context}");
    }
    let low_rate = theirs[0x26] & 0x08 != 0 || channel.spreading_factor == 11;
    assert_eq!(ours[0x26] & 0x08 != 0, low_rate);
}

#[test]
fn frequency_and_modem_registers_match_on_every_channel() {
    let hops = (0..15).map(|channel| 865_100_000 + 200_000 * channel);
    for frequency_hz in hops.chain([869_525_000, 902_300_000, 927_500_000]) {
        for spreading_factor in 7..=12 {
            let channel = Channel {
                frequency_hz,
                spreading_factor,
            };
            assert_same_registers(Amplifier::Rfo { dbm: 13 }, channel);
        }
    }
}

#[test]
fn power_registers_match_on_both_amplifiers() {
    let rfo = (0..=14).map(|dbm| Amplifier::Rfo { dbm });
    for amplifier in rfo.chain((2..=17).map(|dbm| Amplifier::Boost { dbm })) {
        assert_same_registers(amplifier, crate::SF7);
    }
}

#[test]
fn signal_strength_and_noise_match_above_and_below_the_noise_floor() {
    let mut rig = Rig::new();
    for snr in [-128, -30, -3, 0, 38, 127] {
        for rssi in [0, 31, 100, 254] {
            rig.put_on_air(ms(1), 5, Flaw::None);
            if let Some(frame) = &mut rig.bench.model().incoming {
                (frame.snr_register, frame.rssi_register) = (snr, rssi);
            }
            let Ok(Outcome::Received {
                rssi_dbm, snr_db, ..
            }) = rig.perform(SHORT)
            else {
                panic!("the frame was not received");
            };
            let mut other = lora_phy(&rig.bench, false);
            let theirs = rig.bench.run(other.get_rx_packet_status()).unwrap();
            assert_eq!((rssi_dbm, snr_db.into()), (theirs.rssi, theirs.snr));
        }
    }
}
