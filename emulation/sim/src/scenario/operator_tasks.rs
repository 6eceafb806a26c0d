//! The lists `[[commands]]` and `[[updates]]`: what the site's operator sends to nodes, and when.

use control::image::{Header, STOCK_BOARD, STOCK_PRODUCT};
use icn_dsme::Label;
use lora_icn_client::NodeCommand;
use micros::{Duration, Instant};
use serde::Deserialize;

use super::error::{ScenarioError, for_each_table, required};
use super::names::NodeNames;
use super::syntax::{Int, Keyword, MAX_U32, Name, OneOrMany, SECOND, Syntax, Text, Time, TimeFrom};

/// The most commands of a scenario, counted over all tables, repeats and nodes.
const MAX_COMMANDS: usize = 100_000;

const MAX_SEQUENCE: i128 = i64::MAX as i128;

/// The smallest update, which still holds an image's marker, version and checksum.
const MIN_SIZE: i128 = 64;
const MAX_SIZE: i128 = control::MAX_OBJECT as i128;

/// The smallest image that also holds the names of its product and board.
const MIN_NAMED_SIZE: u32 = Header::LEN as u32 + 32;

/// `[[commands]]`: a command to some nodes, which may be repeated. It needs `set` or `call`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CommandTable {
    /// When the operator gives the command. Required.
    #[serde(with = "Time")]
    at: Option<Duration>,
    /// Repeats the command at this interval until `duration`.
    #[serde(with = "TimeFrom::<SECOND>")]
    every: Option<Duration>,
    /// The nodes that get the command. The default is all.
    nodes: Option<NodeNames>,
    /// The remote settings to change, such as `interval=5m`.
    #[serde(with = "OneOrMany::<Text>")]
    set: Option<Vec<String>>,
    /// The method to call.
    #[serde(with = "Text")]
    call: Option<String>,
    /// The argument of that method.
    #[serde(with = "Text")]
    argument: String,
    /// How long the command stays valid. The default follows from the node's `max_delay`.
    #[serde(with = "TimeFrom::<SECOND>")]
    lifetime: Option<Duration>,
    /// The command's sequence number. The default is the operator's clock in milliseconds.
    #[serde(with = "Int::<u64, 1, MAX_SEQUENCE>")]
    sequence: Option<u64>,
    /// The operator presses Ctrl-C this long after giving the command.
    #[serde(with = "Time")]
    withdraw_after: Option<Duration>,
}

/// One command to one node.
#[derive(Clone, Debug)]
pub(crate) struct CommandSpec {
    pub at: Instant,
    pub node: usize,
    pub command: NodeCommand,
    pub lifetime: Option<Duration>,
    pub sequence: Option<u64>,
    /// When the operator presses Ctrl-C, or [`Instant::NEVER`].
    pub withdraw_at: Instant,
}

/// Returns a command for each node and repeat of each table, sorted by time.
pub(super) fn resolve_commands(
    tables: &[CommandTable],
    duration: Duration,
    node_count: usize,
) -> Result<Vec<CommandSpec>, ScenarioError> {
    let mut commands = Vec::new();
    for_each_table("commands", tables, |table| {
        table.expand(duration, node_count, &mut commands)
    })?;
    commands.sort_by_key(|command| command.at);
    Ok(commands)
}

impl CommandTable {
    /// Appends a command for each of the table's nodes and repeats.
    fn expand(
        &self,
        duration: Duration,
        node_count: usize,
        commands: &mut Vec<CommandSpec>,
    ) -> Result<(), ScenarioError> {
        let first = required(self.at, "at", "1h")?;
        let nodes = match &self.nodes {
            Some(names) => names.resolve(node_count)?,
            None => (0..node_count).collect(),
        };
        let command = self.encode_command()?;
        let next = |at: &Duration| Some(*at + self.every?).filter(|&at| at < duration);
        for at in std::iter::successors(Some(first), next) {
            if commands.len() + nodes.len().max(1) > MAX_COMMANDS {
                let cause = format!("this makes over {MAX_COMMANDS} commands");
                return Err(ScenarioError::new("every", cause, "repeat it less often"));
            }
            let at = Instant::ZERO + at;
            commands.extend(nodes.iter().map(|&node| {
                CommandSpec {
                    at,
                    node,
                    command: command.clone(),
                    lifetime: self.lifetime,
                    sequence: self.sequence,
                    withdraw_at: self
                        .withdraw_after
                        .map_or(Instant::NEVER, |after| at + after),
                }
            }));
        }
        Ok(())
    }

    /// Encodes the table's settings or method call, as `lora-icn set` and `lora-icn call` do.
    fn encode_command(&self) -> Result<NodeCommand, ScenarioError> {
        let (key, command) = match (&self.set, &self.call) {
            (Some(settings), None) => ("set", NodeCommand::set(settings)),
            (None, Some(method)) => (
                "call",
                NodeCommand::call(method, self.argument.clone().into()),
            ),
            _ => {
                let cause = "give either `set` or `call`";
                return Err(ScenarioError::new("call", cause, "as in call = \"led\""));
            }
        };
        command.map_err(|error| {
            let error = error.to_string();
            let (cause, remedy) = error.rsplit_once(": ").unwrap_or((&error, "change it"));
            ScenarioError::new(key, cause, remedy)
        })
    }
}

/// `[[updates]]`: a firmware image or a file of random bytes that the operator sends to nodes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct UpdateTable {
    /// The earliest time at which the update starts. Required.
    #[serde(with = "Time")]
    at: Option<Duration>,
    /// Whether the update is firmware or a file.
    #[serde(with = "Keyword::<UpdateKind>")]
    kind: UpdateKind,
    /// The size in bytes. The default is 128 KiB.
    #[serde(with = "Int::<u32, MIN_SIZE, MAX_SIZE>")]
    size: Option<u32>,
    /// The version. The default is 2, since nodes start with version 1.
    #[serde(with = "Int::<u32, 0, MAX_U32>")]
    version: Option<u32>,
    /// The nodes that get the update. The default is the whole site.
    nodes: Option<NodeNames>,
    /// The product that the image is built for. The default is [`STOCK_PRODUCT`].
    #[serde(with = "Name")]
    product: Option<Label>,
    /// The board that the image is built for. The default is [`STOCK_BOARD`].
    #[serde(with = "Name")]
    board: Option<Label>,
    /// A defect that nodes must detect.
    #[serde(with = "Keyword::<UpdateFlaw>")]
    flaw: Option<UpdateFlaw>,
}

/// The values of the key `kind` of an update.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum UpdateKind {
    #[default]
    Firmware,
    File,
}

/// A deliberate defect in an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum UpdateFlaw {
    /// Another key than the site's has signed the manifest.
    Signature,
    /// A byte was changed after the manifest was signed.
    Content,
}

/// One firmware image or file that the operator sends.
#[derive(Clone, Debug)]
pub(crate) struct UpdateSpec {
    pub at: Instant,
    pub is_firmware: bool,
    pub size: u32,
    pub version: u32,
    /// The names in an image's header, or `None` if the image is too small to hold them.
    pub product_and_board: Option<[Label; 2]>,
    /// The recipients. An empty list stands for all nodes that are registered at the time.
    pub nodes: Vec<usize>,
    pub flaw: Option<UpdateFlaw>,
}

/// Returns the updates, sorted by time.
pub(super) fn resolve_updates(
    tables: &[UpdateTable],
    node_count: usize,
) -> Result<Vec<UpdateSpec>, ScenarioError> {
    let mut updates = Vec::new();
    for_each_table("updates", tables, |table| {
        updates.push(table.resolve(node_count)?);
        Ok(())
    })?;
    updates.sort_by_key(|update| update.at);
    Ok(updates)
}

impl UpdateTable {
    fn resolve(&self, node_count: usize) -> Result<UpdateSpec, ScenarioError> {
        let at = Instant::ZERO + required(self.at, "at", "1h")?;
        let nodes = self.nodes.as_ref().map(|names| names.resolve(node_count));
        let nodes = nodes.transpose()?.unwrap_or_default();
        let size = self.size.unwrap_or(128 * 1024);
        if size < MIN_NAMED_SIZE && (self.product.is_some() || self.board.is_some()) {
            let remedy = format!("give at least {MIN_NAMED_SIZE}");
            return Err(ScenarioError::new(
                "size",
                "the image's names do not fit",
                remedy,
            ));
        }
        Ok(UpdateSpec {
            at,
            is_firmware: self.kind == UpdateKind::Firmware,
            size,
            version: self.version.unwrap_or(2),
            product_and_board: (size >= MIN_NAMED_SIZE)
                .then(|| product_and_board(&self.product, &self.board)),
            nodes,
            flaw: self.flaw,
        })
    }
}

/// Returns the names of an image's product and board, with the stock name for one that is not given.
pub(super) fn product_and_board(product: &Option<Label>, board: &Option<Label>) -> [Label; 2] {
    [(product, STOCK_PRODUCT), (board, STOCK_BOARD)].map(|(given, stock)| {
        (given.clone()).unwrap_or_else(|| stock.parse().expect("the stock names are labels"))
    })
}
