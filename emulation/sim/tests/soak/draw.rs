//! Draws a random small site with random faults, commands and updates.
//!
//! The same seed always gives the same scenario. The regression seeds in `main.rs` rely on that, so
//! do not change the order or the ranges of the draws.

use oorandom::Rand32;
use toml::Table;

/// Nodes sample for this many seconds, and every fault, command and update that is drawn starts
/// within them.
pub(crate) const DURATION_S: u32 = 90 * 60;

/// The time of one last command to each node. By then the site has had hours to recover.
pub(crate) const PROBE_S: u32 = DURATION_S + 3 * 3600;

/// The random numbers, and what has been drawn of the site so far.
struct Draw {
    random: Rand32,
    nodes: u32,
    gateways: u32,
    /// The numbers of the nodes that push, counted from 1.
    pushing: Vec<u32>,
}

/// Draws a scenario in which every outage ends, so that only a destroyed or revoked board stays out
/// of reach.
pub(crate) fn schedule(seed: u64) -> Table {
    let mut random = Rand32::new(seed);
    let mut draw = Draw {
        nodes: random.rand_range(1..4),
        gateways: [1, 1, 2][random.rand_range(0..3) as usize],
        pushing: Vec::new(),
        random,
    };
    let mut text = format!("duration = '{DURATION_S}s'\nseed = {seed}\n");
    if draw.gateways == 2 {
        text += "gateways = [{}, { position = '200m' }]\n";
    }
    text += &draw.sometimes(2, |it| format!("radio.loss = '{}%'\n", it.below(21)));
    text += &draw.sometimes(3, |it| format!("wire.loss = '{}%'\n", it.pick(&[1, 5, 30])));
    text += &draw.sometimes(4, |it| {
        format!("wire.delay = '{}ms'\n", it.pick(&[250, 1000, 2500]))
    });
    // With slow flash, power cuts often interrupt writes and erases.
    text += &draw.sometimes(4, |_| "energy.flash_word = '20ms'\n".into());
    let nodes = Vec::from_iter((1..=draw.nodes).map(|number| draw.node(number)));
    let faults = Vec::from_iter((0..1 + draw.below(5)).map(|_| draw.fault()));
    let mut commands = Vec::from_iter((0..draw.below(4)).map(|_| draw.command()));
    // The last command needs about eight downlink slots, or radio loss alone would sometimes stop
    // it. A node that has been set to 15 minutes has fewer slots, so it gets more time.
    let (lifetime, drain) = match commands.iter().any(|it| it.contains("interval=15m")) {
        true => ("135m", "330m"),
        false => ("45m", "4h"),
    };
    text += &format!("drain = '{drain}'\n");
    commands.push(format!(
        "at = '{PROBE_S}s', call = 'led', argument = 'on', lifetime = '{lifetime}'"
    ));
    let updates = draw.pick(&[0, 0, 0, 1, 1, 2]);
    let updates = Vec::from_iter((0..updates).map(|index| draw.update(index)));
    for (list, tables) in [
        ("nodes", nodes),
        ("faults", faults),
        ("commands", commands),
        ("updates", updates),
    ] {
        let tables = Vec::from_iter(tables.iter().map(|keys| format!("{{ {keys} }}")));
        text += &format!("{list} = [{}]\n", tables.join(", "));
    }
    text.parse().expect(&text)
}

impl Draw {
    fn below(&mut self, limit: u32) -> u32 {
        self.random.rand_range(0..limit)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }

    /// Returns the text in one case out of `one_in`, and otherwise an empty string.
    fn sometimes(&mut self, one_in: u32, text: impl FnOnce(&mut Self) -> String) -> String {
        match self.below(one_in) {
            0 => text(self),
            _ => String::new(),
        }
    }

    /// Draws a start time. Half of all times fall near one of two moments, so that events coincide.
    fn time(&mut self) -> String {
        let ms = match self.below(2) {
            0 => self.below(DURATION_S * 1000),
            _ => self.pick(&[20, 45]) * 60_000 + self.pick(&[0, 1, 1, 30]) * self.below(4000),
        };
        format!("at = '{ms}ms'")
    }

    fn some_node(&mut self) -> String {
        format!(", nodes = 'n{}'", 1 + self.below(self.nodes))
    }

    fn some_gateway(&mut self) -> String {
        let index = self.below(self.gateways) as usize;
        format!(", gateways = '{}'", ["gateway", "gateway2"][index])
    }

    fn node(&mut self, number: u32) -> String {
        let mut keys = format!("interval = '{}m'", self.pick(&[2, 5, 5, 10]));
        match self.below(4) {
            0 => keys += ", mode = 'pull'",
            _ => self.pushing.push(number),
        }
        keys += &self.sometimes(6, |_| ", sign = 'node'".into());
        keys += &self.sometimes(8, |it| format!(", payload = {}", it.pick(&[40, 120])));
        keys += &self.sometimes(4, |_| ", jitter = '30s'".into());
        keys + &self.sometimes(4, |_| ", max_delay = '62s'".into())
    }

    /// Draws how long a fault lasts, and whether it repeats.
    fn span(&mut self) -> String {
        let longest_ms = self.pick(&[1_000, 60_000, 600_000, 2_400_000]);
        let keys = format!(", for = '{}ms'", self.below(longest_ms));
        let again = 2 * longest_ms + 300_000;
        keys + &self.sometimes(4, |it| {
            format!(", every = '{}ms'", again + it.below(1_500_000))
        })
    }

    fn fault(&mut self) -> String {
        let (kind, keys) = match self.below(21) {
            0..3 => (
                "gateway-off",
                self.span() + &self.sometimes(2, Self::some_gateway),
            ),
            3..5 => (
                "gateway-replace",
                self.span() + &self.sometimes(2, Self::some_gateway),
            ),
            5..7 => (
                "node-off",
                self.span() + &self.sometimes(2, Self::some_node),
            ),
            7 => {
                // A restart loop.
                let every = self.pick(&[3, 20, 90]);
                (
                    "node-off",
                    format!(", for = '1s', every = '{every}s'") + &self.some_node(),
                )
            }
            8..10 => (
                "node-replace",
                self.span() + &self.sometimes(2, Self::some_node),
            ),
            10 => ("wire-down", self.span()),
            11 => ("jam", self.span()),
            12 => ("forwarder-off", self.span()),
            13 => ("sink-off", self.span()),
            14..16 => {
                let by = self.pick(&["1d", "-1d", "90s", "-90s", "300d", "-300d"]);
                let host = self.pick(&["collector", "operator"]);
                let back = self.sometimes(2, Self::span);
                (
                    "clock-step",
                    format!(", by = '{by}', host = '{host}'{back}"),
                )
            }
            16..18 if !self.pushing.is_empty() => ("node-rename", self.renaming()),
            16..19 => ("flash-bit", self.flash_bit()),
            19 if self.gateways == 2 => ("revoke", ", gateways = 'gateway'".into()),
            19 => ("gateway-off", self.span()),
            _ => ("revoke", self.some_node()),
        };
        format!("kind = '{kind}', {}{keys}", self.time())
    }

    /// Draws a rename: a new name, the original name again, another stream name or another format.
    fn renaming(&mut self) -> String {
        let change = self.pick(&[
            ", name = '*-new'",
            ", name = '*-new'",
            ", name = '*'",
            ", stream = 'level'",
            ", stream = 'temp'",
            ", unit = 'K'",
            ", scale = -1",
        ]);
        let node = self.pick(&self.pushing.clone());
        format!("{change}, nodes = 'n{node}'")
    }

    fn flash_bit(&mut self) -> String {
        let board = self.pick(&[Self::some_node, Self::some_gateway]);
        board(self) + &self.sometimes(2, |it| format!(", every = '{}m'", 3 + it.below(20)))
    }

    fn command(&mut self) -> String {
        let order = match self.below(5) {
            0 => format!("set = 'interval={}m'", self.pick(&[3, 15])),
            // The second name makes the command too long for a slot.
            1 => "call = 'fetch', argument = '/lora/n1/temp/latest'".into(),
            2 => "call = 'fetch', argument = '/lora/a-name-that-is-too-long-for-one-slot/0'".into(),
            _ => "call = 'led', argument = 'on'".into(),
        };
        let mut keys = format!("{}, {order}", self.time());
        keys += &self.sometimes(2, Self::some_node);
        keys += &self.sometimes(3, |it| {
            format!(", lifetime = '{}s'", it.pick(&[20, 300, 3600]))
        });
        keys += &self.sometimes(5, |it| format!(", withdraw_after = '{}s'", it.below(200)));
        keys + &self.sometimes(8, |it| {
            let sequence = it.pick(&[1, i64::MAX - 1000]) + i64::from(it.below(1000));
            format!(", sequence = {sequence}")
        })
    }

    fn update(&mut self, index: u32) -> String {
        let (kind, size) = (self.pick(&["firmware", "file"]), 200 + self.below(3000));
        let keys = format!(
            "{}, kind = '{kind}', size = {size}, version = {}",
            self.time(),
            2 + index
        );
        keys + &self.sometimes(2, Self::some_node)
    }
}
