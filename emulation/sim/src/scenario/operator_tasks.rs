//! `[[commands]]` and `[[updates]]`: what the operator sends to nodes, and when.

use control::image::{Header, STOCK_BOARD, STOCK_PRODUCT};
use icn_dsme::Label;
use lora_icn_client::NodeCommand;
use micros::{Duration, Instant};

use super::error::problem;
use super::keys::Keys;
use super::values::{at_least, choice, duration, label, node_list, one_or_many, text, whole};

/// Over all tables, repeats and nodes.
const MAX_COMMANDS: usize = 100_000;

/// An image's marker, version and checksum must fit.
const SMALLEST: u32 = 64;

/// The same for an image that names its product and board.
const SMALLEST_NAMED: u32 = Header::LEN as u32 + 32;

#[derive(Clone, Debug)]
pub struct CommandSpec {
    pub at: Instant,
    pub node: usize,
    pub order: NodeCommand,
    pub lifetime: Option<Duration>,
    pub sequence: Option<u64>,
    /// When the operator presses Ctrl-C, or never.
    pub withdraw_at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateFlaw {
    /// Another key has signed the manifest.
    Signature,
    /// A byte was changed after the manifest was signed.
    Content,
}

#[derive(Clone, Debug)]
pub struct UpdateSpec {
    pub at: Instant,
    pub is_firmware: bool,
    pub size: u32,
    pub version: u32,
    /// An image's product and board. They are the stock ones unless given, or none if the image
    /// is too small to hold them.
    pub product_and_board: Option<[Label; 2]>,
    /// Empty: all that are registered then.
    pub nodes: Vec<usize>,
    pub flaw: Option<UpdateFlaw>,
}

/// In the order of their times.
pub fn commands(keys: &mut Keys, length: Duration, node_count: usize) -> Vec<CommandSpec> {
    let mut commands = Vec::new();
    keys.list("commands", |keys| {
        let at = keys.require("at", "1h", duration).unwrap_or_default();
        let every = keys.get("every", at_least(Duration::from_secs(1)));
        let nodes = keys.get("nodes", node_list(node_count));
        let nodes = nodes.unwrap_or_else(|| (0..node_count).collect());
        let lifetime = keys.get("lifetime", at_least(Duration::from_secs(1)));
        let sequence = keys.get("sequence", whole(1..=i64::MAX as u64));
        let withdraw_after = keys.get("withdraw_after", duration);
        let word = |value: &_| Ok(text(value));
        let argument = keys.get("argument", word).unwrap_or_default();
        let (key, order) = match (keys.get("set", one_or_many(word)), keys.get("call", word)) {
            (Some(settings), None) => ("set", NodeCommand::set(&settings)),
            (None, Some(method)) => ("call", NodeCommand::call(&method, argument.into())),
            _ => (
                "call",
                Err("give either `set` or `call`: as in call = \"led\"".into()),
            ),
        };
        let order = match order {
            Ok(order) => order,
            Err(error) => {
                let (cause, remedy) = error.rsplit_once(": ").unwrap_or((&error, "change it"));
                return keys.refuse(key, problem(cause, remedy));
            }
        };
        let next = |at: &Duration| every.map(|every| *at + every).filter(|&at| at < length);
        for at in std::iter::successors(Some(at), next) {
            if commands.len() + nodes.len().max(1) > MAX_COMMANDS {
                let cause = format!("this makes over {MAX_COMMANDS} commands");
                return keys.refuse("every", problem(cause, "repeat it less often"));
            }
            commands.extend(nodes.iter().map(|&node| CommandSpec {
                at: Instant::ZERO + at,
                node,
                order: order.clone(),
                lifetime,
                sequence,
                withdraw_at:
                    withdraw_after.map_or(Instant::NEVER, |after| Instant::ZERO + at + after),
            }));
        }
    });
    commands.sort_by_key(|command| command.at);
    commands
}

/// In the order of their times.
pub fn updates(keys: &mut Keys, node_count: usize) -> Vec<UpdateSpec> {
    let flaws = [("signature", UpdateFlaw::Signature), ("content", UpdateFlaw::Content)];
    let spec = |keys: &mut Keys| UpdateSpec {
        at: Instant::ZERO + keys.require("at", "1h", duration).unwrap_or_default(),
        is_firmware: (keys.get("kind", choice(&[("firmware", true), ("file", false)])))
            .unwrap_or(true),
        size: (keys.get("size", whole(SMALLEST..=control::MAX_OBJECT))).unwrap_or(128 * 1024),
        version: keys.get("version", whole(0..=u32::MAX)).unwrap_or(2),
        nodes: keys.get("nodes", node_list(node_count)).unwrap_or_default(),
        product_and_board: image_names(keys),
        flaw: keys.get("flaw", choice(&flaws)),
    };
    let mut updates = keys.list("updates", |keys| {
        let mut update = spec(keys);
        if update.product_and_board.is_some() && update.size < SMALLEST_NAMED {
            let remedy = format!("give at least {SMALLEST_NAMED}");
            keys.refuse("size", problem("the image's names do not fit", remedy));
        } else if update.size >= SMALLEST_NAMED {
            update.product_and_board.get_or_insert_with(stock_names);
        }
        update
    });
    updates.sort_by_key(|update| update.at);
    updates
}

fn stock_names() -> [Label; 2] {
    [STOCK_PRODUCT, STOCK_BOARD].map(|name| name.parse().expect("the stock names are labels"))
}

/// `product` and `board`, if either is given. The other is then the stock one.
pub fn image_names(keys: &mut Keys) -> Option<[Label; 2]> {
    let [stock_product, stock_board] = stock_names();
    match (keys.get("product", label), keys.get("board", label)) {
        (None, None) => None,
        (product, board) => Some([
            product.unwrap_or(stock_product),
            board.unwrap_or(stock_board),
        ]),
    }
}
