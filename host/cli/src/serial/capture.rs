//! Writes the file of `bridge --capture` from the copies that a gateway sends of its radio's
//! frames.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ethos::capture::{CapturedFrame, GatewayTime, Message};
use lora_icn_capture::{Record, Writer};
use micros::Duration;
use tracing::{info, warn};

use crate::process::{bad_input, unix_time};

/// How often the capture request is repeated, since the line may damage it.
pub(crate) const REQUEST_INTERVAL: std::time::Duration = std::time::Duration::from_secs(2);
/// The number of unanswered requests in a row at which the user is warned.
const MAX_UNANSWERED: u64 = 4;

/// One boot of the gateway. Its clock is compared with ours only once per boot, so that the
/// intervals between frames are free of the serial line's delays.
struct GatewayBoot {
    epoch: u16,
    /// Our time since 1970 at which the gateway's clock was at zero.
    zero: Duration,
    /// The serial number of the last copy, by which missing copies are counted.
    serial: Option<u16>,
}

/// Writes a gateway's frames to a capture file.
pub(crate) struct CaptureRecorder {
    path: PathBuf,
    /// The open file, or `None` once a write has failed. The bridge then continues without
    /// capturing.
    file: Option<Writer<BufWriter<File>>>,
    boot: Option<GatewayBoot>,
    frames: u64,
    /// How many copies never arrived, as the gaps in their serial numbers show.
    missed: u64,
    /// How many capture requests have been sent since the gateway's last capture message.
    unanswered: u64,
}

impl CaptureRecorder {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let begin = || {
            let mut file = Writer::new(BufWriter::new(File::create(path)?))?;
            file.flush().map(|()| file)
        };
        let file = begin().map_err(|error: io::Error| {
            bad_input(format!(
                "cannot write {}: {error}; give --capture a file in a folder that you can write to",
                path.display()
            ))
        })?;
        Ok(Self {
            path: path.into(),
            file: Some(file),
            boot: None,
            frames: 0,
            missed: 0,
            unanswered: 0,
        })
    }

    /// Counts a capture request, and warns if too many in a row have gone unanswered.
    pub(crate) fn count_request(&mut self) {
        self.unanswered += 1;
        if self.unanswered == MAX_UNANSWERED {
            warn!(
                "the gateway sends nothing for --capture. Type `status` to see whether it has \
                 stopped; if not, give it this release with `lora-icn flash gateway`"
            );
        }
    }

    /// Handles a capture message from the gateway.
    pub(crate) fn handle_message(&mut self, message: &[u8]) {
        match Message::parse(message) {
            Some(Message::Clock(now)) => _ = self.boot_at(now),
            Some(Message::Frame(copy)) => self.record(copy),
            Some(Message::Request) | None => return,
        }
        self.unanswered = 0;
    }

    /// Returns the boot that `time` belongs to, which is a new one if the epoch has changed.
    fn boot_at(&mut self, time: GatewayTime) -> &mut GatewayBoot {
        self.boot.take_if(|start| start.epoch != time.epoch);
        self.boot.get_or_insert_with(|| {
            info!("capturing to {}", self.path.display());
            GatewayBoot {
                epoch: time.epoch,
                zero: unix_time() - Duration::from_micros(time.at.as_micros()),
                serial: None,
            }
        })
    }

    fn record(&mut self, copy: CapturedFrame<'_>) {
        let start = self.boot_at(copy.start);
        let last = start.serial.replace(copy.serial);
        let record = Record {
            start: start.zero + Duration::from_micros(copy.start.at.as_micros()),
            frequency_hz: copy.frequency_hz,
            rssi_dbm: copy.rssi_dbm,
            frame: copy.frame,
        };
        let step = last.map_or(1, |last| copy.serial.wrapping_sub(last));
        self.missed += u64::from(step.saturating_sub(1));
        let Some(file) = &mut self.file else { return };
        // Each frame is flushed, so that the file can be read while it grows.
        match file.write(record).and_then(|()| file.flush()) {
            Ok(()) => self.frames += 1,
            Err(error) => {
                let path = self.path.display();
                warn!(
                    "cannot write {path}: {error}; the capture ends here, and the bridge goes on"
                );
                self.file = None;
            }
        }
    }

    /// Logs the totals. It fails if the capture is incomplete because of a write error.
    pub(crate) fn finish(self) -> Result<()> {
        info!(
            "captured {} frames, and missed {}",
            self.frames, self.missed
        );
        if self.file.is_none() {
            let path = self.path.display();
            bail!("{path} is incomplete; give --capture a file on a disk with room");
        }
        Ok(())
    }
}
