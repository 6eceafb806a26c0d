//! Reloads a site's `trust.toml` when it changes while the collector runs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use lora_icn_collector::{Collector, DeviceList};
use lora_icn_site::TrustFile;
use tokio::sync::watch;
use tracing::{info, warn};

/// How often the file is read. A change takes effect only when two reads in a row agree, so that a
/// half-written file is not used.
const INTERVAL: Duration = Duration::from_millis(500);

/// Watches one `--trust` folder, and publishes the last valid contents of its `trust.toml`.
pub(crate) struct TrustWatcher {
    dir: PathBuf,
    current: watch::Sender<TrustFile>,
    /// The bytes that were last parsed, or `None` if the file could not be read.
    parsed: Option<Vec<u8>>,
}

impl TrustWatcher {
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        Ok(Self {
            dir: dir.into(),
            parsed: read_bytes(dir),
            current: watch::Sender::new(read(dir)?),
        })
    }

    pub(crate) fn current(&self) -> TrustFile {
        self.current.borrow().clone()
    }

    /// Returns a receiver of the current contents and of each change.
    pub(crate) fn subscribe(&self) -> watch::Receiver<TrustFile> {
        self.current.subscribe()
    }

    /// Polls the file, applies each change, and releases the quarantined readings that the new
    /// rules allow. Returns only with an error, as when the file is replaced by another site's.
    pub(crate) async fn run(mut self, collector: Collector) -> Result<()> {
        let mut previous = self.parsed.clone();
        loop {
            collector.review_quarantine().await?;
            tokio::time::sleep(INTERVAL).await;
            let now = read_bytes(&self.dir);
            if now == previous && now != self.parsed {
                self.parsed.clone_from(&now);
                self.reload(&collector).await?;
            }
            previous = now;
        }
    }

    async fn reload(&self, collector: &Collector) -> Result<()> {
        let (dir, old) = (self.dir.display(), self.current());
        match read(&self.dir) {
            Err(error) => warn!("{error}. Until it is valid, its last contents stay in force"),
            Ok(new) if (new.site(), new.trust().anchor) != (old.site(), old.trust().anchor) => {
                bail!(
                    "the trust.toml in {dir} is now another site's; put the right file back, or \
                     start the collector again for that site"
                )
            }
            Ok(new) => {
                // The collector is updated first, because the links apply the new rules as soon as
                // they receive them.
                apply(&new, collector).await;
                self.current.send_replace(new);
                info!("read the changed trust.toml in {dir}");
            }
        }
        Ok(())
    }
}

/// Gives the collector a site's trust rules and its list of devices.
pub(crate) async fn apply(file: &TrustFile, collector: &Collector) {
    collector.set_trust(file.site(), file.trust()).await;
    let list = file.devices().map(|(gateways, nodes)| DeviceList {
        gateways,
        nodes: nodes
            .into_iter()
            .map(|(name, identity)| (name, identity.address()))
            .collect(),
    });
    collector.set_device_list(file.site(), list).await;
}

fn read_bytes(dir: &Path) -> Option<Vec<u8>> {
    std::fs::read(TrustFile::path(dir)).ok()
}

/// Reads the file, and checks that it has the sink key, which a collector needs.
fn read(dir: &Path) -> Result<TrustFile> {
    let file = TrustFile::read(dir)?;
    file.sink_key()?;
    Ok(file)
}
