//! A node with the door sensor on pins D6 and D7.
#![no_std]
#![no_main]

use node_firmware::embassy_nrf::gpio::{Input, Pull};

#[cortex_m_rt::entry]
fn main() -> ! {
    node_firmware::run("door", 1, |mut spare| {
        // The pull-ups draw current, so they are on only while the contact is read.
        door::Door(move || {
            let open = Input::new(spare.d6.reborrow(), Pull::Up);
            let shut = Input::new(spare.d7.reborrow(), Pull::Up);
            node_firmware::wait_us(100);
            [open.is_low(), shut.is_low()]
        })
    })
}
