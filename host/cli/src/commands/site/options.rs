//! The options that the subcommands of `site` share, and the steps that go with them.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use lora_icn_site::{Signer, Site, SiteFolder, read_site};
use tracing::warn;

use crate::faces::{DEFAULT_URI, Uri};
use crate::site::{self, GatewayTransport};

/// Returns the parser of `--sign`.
pub(super) fn signer() -> impl TypedValueParser<Value = Signer> {
    PossibleValuesParser::new(["gateway", "node"]).map(|word| match word.as_str() {
        "node" => Signer::Node,
        _ => Signer::Gateway,
    })
}

/// The `--dir` option.
#[derive(clap::Args)]
pub(super) struct Dir {
    /// The site's folder
    #[arg(long, value_name = "DIR")]
    pub(super) dir: PathBuf,
}

impl Dir {
    /// Opens and locks the folder, in order to change it.
    pub(super) fn open(&self) -> Result<SiteFolder> {
        SiteFolder::open(&self.dir)
    }

    /// Returns the folder's path, quoted for a command line that is suggested to the user.
    pub(super) fn quoted(&self) -> String {
        let dir = self.dir.to_string_lossy();
        shlex::try_quote(&dir).map_or_else(|_| dir.to_string(), Into::into)
    }

    /// Reads the site without locking its folder.
    pub(super) fn read(&self) -> Result<Site> {
        read_site(&self.dir)
    }
}

/// The `--via` option.
#[derive(clap::Args)]
pub(super) struct Via {
    /// A forwarder or bridge that leads to gateways; may be repeated
    #[arg(long, value_name = "URI", default_value = DEFAULT_URI)]
    pub(super) via: Vec<Uri>,
}

/// The options that choose whether and how a change is sent to the gateways.
#[derive(clap::Args)]
pub(super) struct Delivery {
    #[command(flatten)]
    pub(super) via: Via,
    /// Only change the folder, and leave the gateways to a later `sync`
    #[arg(long, conflicts_with = "via")]
    pub(super) offline: bool,
}

impl Delivery {
    /// Returns these options as flags, for a command line that is suggested to the user.
    pub(super) fn flags(&self) -> String {
        if self.offline {
            return " --offline".into();
        }
        let uris = self.via.via.iter().map(Uri::to_string);
        String::from_iter(
            uris.map(|uri| format!(" --via {}", shlex::try_quote(&uri).unwrap_or_default())),
        )
    }

    /// Synchronises the gateways unless `--offline` is given, and returns the transport that was
    /// used.
    pub(super) async fn deliver(
        &self,
        folder: &mut SiteFolder,
    ) -> Result<Option<GatewayTransport>> {
        match self.offline {
            true => Ok(None),
            false => sync(folder, &self.via.via).await,
        }
    }

    /// Like [`Self::deliver`], but a failure is only a warning. This suits changes that may safely
    /// arrive late.
    pub(super) async fn deliver_or_warn(
        &self,
        folder: &mut SiteFolder,
    ) -> Option<GatewayTransport> {
        self.deliver(folder).await.unwrap_or_else(|error| {
            warn!("{error:#}. The folder has the change: run `lora-icn site sync` later");
            None
        })
    }

    /// Like [`Self::deliver_or_warn`], and then warns of nodes whose own name differs from the node
    /// list's. This suits changes that are made without the boards at hand.
    pub(super) async fn deliver_and_check_names(&self, folder: &mut SiteFolder) {
        if let Some(transport) = &mut self.deliver_or_warn(folder).await {
            site::warn_of_misnamed(&folder.site, transport).await;
        }
    }
}

/// Synchronises all of the site's gateways. Returns the transport to them, or `None` if the site
/// has no gateway.
pub(super) async fn sync(folder: &mut SiteFolder, via: &[Uri]) -> Result<Option<GatewayTransport>> {
    let gateways = Vec::from_iter(folder.site.gateways.keys().cloned());
    if gateways.is_empty() {
        warn!("the site has no gateway yet; `lora-icn site certify` gives one the access list");
        return folder.save().map(|()| None);
    }
    let mut transport = GatewayTransport::connect(via).await?;
    site::sync(folder, &mut transport, &gateways).await?;
    Ok(Some(transport))
}
