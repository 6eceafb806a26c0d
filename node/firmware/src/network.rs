//! Starts the node core and its MAC from the stored settings.

use dsme_lora::{Device, DeviceConfig};
use icn_dsme::ResetCause;
use lora_icn_board::radio::{MacHandle, MacMutex, Radio};
use lora_icn_board::{Keys, clock};
use lora_icn_keystore::KeyError;
use lora_icn_node::{Node, Platform as _, Settings, SetupError, Stream};
use lora_icn_settings::store::StoreError;
use lora_icn_settings::{NodeSettings, REGION};
use static_cell::StaticCell;

use crate::platform::NodePlatform;

/// Why the node could not start. The shell shows it as `stopped: ...`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    Key(KeyError),
    #[error(transparent)]
    Settings(StoreError),
    #[error(transparent)]
    Setup(SetupError),
}

/// The running network stack: the node core and the MAC below it.
pub(crate) struct Network {
    pub(crate) node: &'static mut Node,
    pub(crate) mac: MacHandle<Device>,
    /// The settings that the node was started with. The stored ones may have changed since.
    pub(crate) settings: NodeSettings,
    /// The name of the sensor's stream.
    pub(crate) stream: &'static str,
}

impl Network {
    /// Starts the node core, which reads its log, and then the MAC and the radio task.
    pub(crate) fn start(
        settings: &NodeSettings,
        keys: &Keys,
        reset_cause: ResetCause,
        radio: Radio,
        platform: &mut NodePlatform,
    ) -> Result<Self, StartError> {
        let node = start_node(settings, keys, reset_cause, platform).map_err(StartError::Setup)?;
        Ok(Self {
            node,
            mac: radio.start(start_mac(settings, keys, platform)),
            settings: settings.clone(),
            stream: platform.attached.stream,
        })
    }
}

// These two functions are not inlined, so that their large values are never on the stack together.

#[inline(never)]
fn start_node(
    stored: &NodeSettings,
    keys: &Keys,
    reset_cause: ResetCause,
    platform: &mut NodePlatform,
) -> Result<&'static mut Node, SetupError> {
    static NODE: StaticCell<Result<Node, SetupError>> = StaticCell::new();
    let (common, attached) = (stored.common(), &platform.attached);
    let name = attached.stream.parse().or(Err(SetupError::Streams))?;
    let stream = Stream::new(name, stored.mode(), stored.interval(), attached.value_size);
    let mut settings = Settings::new(common.site().clone(), common.name().clone());
    settings.profile = common.profile();
    settings.credentials = keys.credentials(common.anchor());
    settings.max_delay = stored.max_delay();
    settings.streams.push(stream).or(Err(SetupError::Streams))?;
    let node = NODE.init_with(|| Node::new(settings, reset_cause, platform, clock::now()));
    node.as_mut().map_err(|error| *error)
}

#[inline(never)]
fn start_mac(
    stored: &NodeSettings,
    keys: &Keys,
    platform: &mut NodePlatform,
) -> &'static MacMutex<Device> {
    static MAC: StaticCell<MacMutex<Device>> = StaticCell::new();
    let profile = stored.common().profile();
    let config = DeviceConfig {
        address: keys.public().identity().address(),
        spreading_factor: stored.common().spreading_factor(),
        params: profile.mac,
        seed: platform.random(),
        secured: profile.secured,
        aes: platform.crypto().aes(),
    };
    MAC.init_with(|| MacMutex::new(Device::in_region(config, REGION, clock::now())))
}
