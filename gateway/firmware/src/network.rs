//! Starts the gateway core and its MAC from the stored settings, with their tables in statics.

use dsme_lora::{
    Coordinator, CoordinatorConfig, CoordinatorTables, DeviceEntry, QueuedFrame, ScheduleError,
};
use heapless::Vec;
use icn_dsme::ResetCause;
use lora_icn_board::radio::{MacMutex, Radio};
use lora_icn_board::{Keys, clock};
use lora_icn_gateway::{
    DOWNLINK_FRAMES, Gateway, MAX_NODES, Memory, Platform as _, Settings, SetupError,
};
use lora_icn_keystore::KeyError;
use lora_icn_settings::store::StoreError;
use lora_icn_settings::{GatewaySettings, SinkSetting};
use static_cell::{ConstStaticCell, StaticCell};

use crate::capture::{CapturingMac, CapturingMacHandle};
use crate::platform::GatewayPlatform;

/// Why the gateway could not start. The shell shows it as `stopped: ...`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    Key(KeyError),
    #[error(transparent)]
    Settings(StoreError),
    #[error(transparent)]
    Schedule(ScheduleError),
    #[error(transparent)]
    Setup(SetupError),
}

/// The running network stack: the gateway core and the MAC below it.
pub(crate) struct Network {
    pub(crate) gateway: &'static mut Gateway<'static>,
    pub(crate) mac: CapturingMacHandle,
    /// The settings that the gateway was started with. The stored ones may have changed since.
    pub(crate) settings: GatewaySettings,
}

impl Network {
    /// Starts the gateway core, which reads its journal, and then the MAC and the radio task.
    pub(crate) fn start(
        settings: &GatewaySettings,
        keys: &Keys,
        reset_cause: ResetCause,
        radio: Radio,
        platform: &mut GatewayPlatform,
    ) -> Result<Self, StartError> {
        let config = CoordinatorConfig {
            pan_id: settings.pan_id(),
            address: keys.public().identity().address(),
            schedule: settings.schedule().map_err(StartError::Schedule)?,
            placement: settings.placement(),
            params: settings.common().profile().mac,
            epoch: platform.random() as u16,
            seed: platform.random(),
            secret: (u128::from(platform.random()) << 64 | u128::from(platform.random()))
                .to_le_bytes(),
            aes: platform.crypto().aes(),
        };
        Ok(Self {
            gateway: start_gateway(settings, keys, reset_cause, platform)
                .map_err(StartError::Setup)?,
            mac: CapturingMacHandle::new(radio.start(start_mac(config))),
            settings: settings.clone(),
        })
    }
}

// These two functions are not inlined, so that their large values are never on the stack together.

#[inline(never)]
fn start_gateway(
    stored: &GatewaySettings,
    keys: &Keys,
    reset_cause: ResetCause,
    platform: &mut GatewayPlatform,
) -> Result<&'static mut Gateway<'static>, SetupError> {
    static MEMORY: ConstStaticCell<Memory> = ConstStaticCell::new(Memory::EMPTY);
    static GATEWAY: StaticCell<Gateway> = StaticCell::new();
    let common = stored.common();
    let mut settings = Settings::new(common.site().clone(), common.name().clone());
    settings.profile = common.profile();
    settings.credentials = keys.credentials(common.anchor());
    match stored.sink() {
        SinkSetting::Site => {}
        SinkSetting::None => settings.sink = None,
        SinkSetting::Named(name) => settings.sink = Some(name),
    }
    let (tables, storage) = (MEMORY.take().tables(), GATEWAY.uninit());
    Gateway::new(settings, tables, reset_cause, platform, clock::now())
        .map(|gateway| storage.write(gateway))
}

#[inline(never)]
fn start_mac(config: CoordinatorConfig) -> &'static MacMutex<CapturingMac> {
    static DEVICES: ConstStaticCell<[DeviceEntry; MAX_NODES]> =
        ConstStaticCell::new([DeviceEntry::EMPTY; _]);
    // The queue is filled at run time. An empty entry is not all zeros, so a constant array of them
    // would take as much ROM as RAM.
    static QUEUE: ConstStaticCell<Vec<QueuedFrame, DOWNLINK_FRAMES>> =
        ConstStaticCell::new(Vec::new());
    static MAC: StaticCell<MacMutex<CapturingMac>> = StaticCell::new();
    let queue = QUEUE.take();
    queue.extend(core::iter::repeat_n(QueuedFrame::EMPTY, DOWNLINK_FRAMES));
    let tables = CoordinatorTables {
        devices: DEVICES.take().as_mut_slice().into(),
        queue: queue.as_mut_slice().into(),
    };
    MAC.init_with(|| {
        MacMutex::new(CapturingMac::new(Coordinator::new(
            config,
            tables,
            clock::now(),
        )))
    })
}
