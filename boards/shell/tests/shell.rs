//! The shell as a user types at it.

use dsme_lora::Placement;
use icn_dsme::{Mode, Profile};
use lora_icn_settings::{GatewaySettings, NodeSettings, Settings, SinkSetting};
use lora_icn_shell::{Action, Firmware, LineEditor, Report, execute};
use micros::Duration;

const CHIP_ID: u64 = 0x1122_3344_00AB_CDEF;

/// The base point of P-256.
const ANCHOR: &str = "036b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296";

struct IdleFirmware;

impl Firmware for IdleFirmware {
    fn status(&mut self, out: &mut Report) {
        out.field("state", "idle");
    }

    fn schedule(&mut self, out: &mut Report) {
        out.millis("slot", Duration::from_micros(480_000));
    }

    fn counters(&mut self, out: &mut Report) {
        out.counters("radio", [("late", 0), ("faults", 2)].into_iter());
    }
}

/// A shell whose saved settings take effect at once.
struct Terminal<S> {
    editor: LineEditor,
    settings: S,
    echo: String,
    reboots: u32,
}

impl<S: Settings> Terminal<S> {
    fn new() -> Self {
        Self {
            editor: LineEditor::default(),
            settings: S::defaults(CHIP_ID),
            echo: String::new(),
            reboots: 0,
        }
    }

    /// Types the bytes and returns the replies.
    fn send(&mut self, bytes: impl AsRef<[u8]>) -> String {
        let mut replies = String::new();
        for &byte in bytes.as_ref() {
            let echo = &mut |text: &str| self.echo.push_str(text);
            let Some(line) = self.editor.push(byte, &mut Report::new(echo)) else {
                continue;
            };
            let reply = &mut |text: &str| replies.push_str(text);
            let out = &mut Report::new(reply);
            match execute(line, &self.settings, CHIP_ID, &mut IdleFirmware, out) {
                Action::None => {}
                Action::Save(settings) => self.settings = settings,
                Action::Reboot => self.reboots += 1,
            }
        }
        replies
    }

    /// Checks that each line is refused with a message that contains the remedy, and changes nothing.
    fn assert_refuses(&mut self, cases: &[(&str, &str)]) {
        let before = self.send("settings\n");
        for (line, remedy) in cases {
            let reply = self.send(format!("{line}\n"));
            assert!(
                reply.starts_with("error: ") && reply.contains(remedy),
                "{line}: {reply}"
            );
            assert_eq!(self.send("settings\n"), before, "{line}");
        }
    }
}

type Node = Terminal<NodeSettings>;
type Gateway = Terminal<GatewaySettings>;

#[test]
fn a_new_board_is_named_after_its_chip() {
    assert_eq!(
        Node::new().send("settings\r"),
        "site: lora\nname: n-00abcdef\nanchor: none\nprofile: default\nsf: 7\n\
         mode: push\ninterval: 1m\nmax_delay: auto\n"
    );
    assert_eq!(
        Gateway::new().send("settings\r"),
        "site: lora\nname: gw-00abcdef\nanchor: none\nprofile: default\nsf: 7\n\
         schedule: auto\nsink: auto\npan: auto\nbeacon_slot: alone\nchannel_offset: 0\n"
    );
}

#[test]
fn every_node_setting_can_be_changed_and_restored() {
    let mut node = Node::new();
    let replies = node.send(
        "set site Farm\nset name Barn.2\nset profile paper\nset sf 9\n\
         set mode pull\nset interval 90m\nset max_delay 8s\n",
    );
    assert_eq!(replies, "");
    let (settings, common) = (&node.settings, node.settings.common());
    assert_eq!(
        (common.site().as_str(), common.name().as_str()),
        ("Farm", "Barn.2")
    );
    assert_eq!(
        (common.profile(), common.spreading_factor()),
        (Profile::PAPER, 9)
    );
    assert_eq!(settings.mode(), Mode::Pull);
    assert_eq!(settings.interval(), Duration::from_secs(5_400));
    assert_eq!(settings.max_delay(), Some(Duration::from_secs(8)));
    node.send("defaults\n");
    assert_eq!(node.settings, NodeSettings::defaults(CHIP_ID));
}

#[test]
fn the_anchor_is_a_key_in_either_case_or_none() {
    let mut node = Node::new();
    node.send(format!("set anchor {}\n", ANCHOR.to_uppercase()));
    assert_eq!(node.settings.common().anchor(), ANCHOR.parse().ok());
    assert!(
        node.send("settings\n")
            .contains(&format!("anchor: {ANCHOR}\n"))
    );
    node.send("set anchor none\n");
    assert_eq!(node.settings.common().anchor(), None);
}

#[test]
fn the_sink_is_the_sites_default_a_given_name_or_none() {
    let mut gateway = Gateway::new();
    let named = SinkSetting::Named("/Lab/v=2/sink".parse().unwrap());
    for (value, sink) in [
        ("/Lab/v=2/sink", named),
        ("NONE", SinkSetting::None),
        ("auto", SinkSetting::Site),
    ] {
        gateway.send(format!("set sink {value}\n"));
        assert_eq!(gateway.settings.sink(), sink);
    }
}

#[test]
fn a_beacon_slot_is_accepted_only_if_the_schedule_has_enough_superframes() {
    let mut gateway = Gateway::new();
    let replies = gateway.send("set pan 0x1A2B\nset beacon_slot 3 / 4\nset channel_offset 14\n");
    assert_eq!(replies, "");
    assert_eq!(gateway.settings.pan_id(), 6699);
    assert_eq!(Some(gateway.settings.placement()), Placement::new(3, 4, 14));
    gateway.assert_refuses(&[
        ("set beacon_slot 3/5", "a superframe for each gateway"),
        ("set schedule 3 4 4", "a superframe for each gateway"),
    ]);
    gateway.send("set pan auto\nset beacon_slot alone\nset channel_offset 0\n");
    assert_eq!(gateway.settings, GatewaySettings::defaults(CHIP_ID));
}

#[test]
fn timing_set_over_the_air_shows_in_the_settings() {
    let mut node = Node::new();
    let seconds = Duration::from_secs;
    node.settings.set_timing(seconds(300), Some(seconds(16)));
    assert!(
        node.send("settings\n")
            .ends_with("interval: 5m\nmax_delay: 16s\n")
    );
}

#[test]
fn a_line_means_the_same_however_it_is_typed() {
    for typed in [
        "set interval 5m\r",
        "set interval 300s\r\n",
        "\n\n  SET\tInterval   5 MIN  \n",
        "set interval=5m\n",
        "set interval: 5m\n",
        "set intx\x7ferval 6\x085m\r",
        "set \x1b[A\x1bOP\x1b[1;5Dinterval 5m\r",
        "reboot\x03set interval 5m\r",
    ] {
        let mut node = Node::new();
        assert_eq!(node.send(typed), "", "{typed:?}");
        assert_eq!(
            node.settings.interval(),
            Duration::from_secs(300),
            "{typed:?}"
        );
        assert_eq!(node.reboots, 0);
    }
}

#[test]
fn typing_is_echoed_and_cr_lf_ends_one_line() {
    let mut node = Node::new();
    node.send("\x7frebooz\x7ft\r\n");
    assert_eq!(
        (node.echo.as_str(), node.reboots),
        ("rebooz\x08 \x08t\n", 1)
    );
}

#[test]
fn reports_come_from_the_firmware() {
    assert_eq!(
        Node::new().send("status\nschedule\ncounters\n"),
        "state: idle\nslot: 480 ms\nradio.late: 0\nradio.faults: 2\n"
    );
}

#[test]
fn a_bad_line_changes_nothing_and_names_the_remedy() {
    Node::new().assert_refuses(&[
        ("stats", "help"),
        ("reboot later", "help"),
        ("averyveryverylongcommand", "help"),
        ("set colour red", "help"),
        ("set sink /a", "help"),
        ("set name", "1 to 32"),
        ("set name two words", "letters"),
        ("set name caf\u{e9}", "letters"),
        (&format!("set name {}", "n".repeat(33)), "1 to 32"),
        (
            &format!("set name n1{}x", " ".repeat(500)),
            "120 characters",
        ),
        ("set mode both", "push or pull"),
        ("set profile fast", "default or paper"),
        (&format!("set anchor {}", &ANCHOR[..64]), "66 hexadecimal"),
        (&format!("set anchor 04{}", &ANCHOR[2..]), "02 or 03"),
        ("set anchor", "66 hexadecimal"),
        ("set sf 6", "7 to 12"),
        ("set sf 263", "7 to 12"),
        ("set interval 60", "unit"),
        ("set interval 1.5h", "whole number"),
        ("set interval 500ms", "1s to 30d"),
        ("set interval 0s", "1s to 30d"),
        ("set interval 4294967295d", "1s to 30d"),
        ("set max_delay -1s", "1s to 30d"),
    ]);
    let mut gateway = Gateway::new();
    gateway.send("set schedule 2 5 5\n");
    gateway.assert_refuses(&[
        ("set mode pull", "help"),
        ("set schedule 3 5", "SO MO BO"),
        ("set schedule 3 5 5 please", "SO MO BO"),
        ("set schedule 5 3 5", "SO <= MO <= BO"),
        ("set schedule 255 255 255", "SO <= MO <= BO"),
        ("set sf 12", "set schedule auto"),
        ("set pan 0xffff", "0 to 65534"),
        ("set pan 1a2b", "0 to 65534"),
        ("set beacon_slot 1", "SLOT/GATEWAYS"),
        ("set beacon_slot 2/2", "SLOT/GATEWAYS"),
        ("set beacon_slot 0/9", "at most 8"),
        ("set channel_offset 15", "0 to 14"),
        ("set sink sink", "/lab/sink"),
        ("set sink /", "/lab/sink"),
        (&format!("set sink /{}", "s".repeat(95)), "96 bytes"),
    ]);
}

#[test]
fn help_has_an_example_that_works_for_every_setting() {
    fn check<S: Settings>() {
        let help = Terminal::<S>::new().send("help\n");
        for setting in Terminal::<S>::new().send("settings\n").lines() {
            let start = format!("set {} ", setting.split(':').next().unwrap());
            let line = help
                .lines()
                .find(|line| line.starts_with(&start))
                .expect(setting);
            let example = line.split("  ").next().unwrap();
            assert_eq!(Terminal::<S>::new().send(format!("{example}\n")), "");
        }
    }
    check::<NodeSettings>();
    check::<GatewaySettings>();
}

#[test]
fn whatever_is_typed_the_listed_settings_read_back_the_same() {
    fn check<S: Settings + PartialEq + std::fmt::Debug>(seed: u64) {
        let words: Vec<_> =
            "name,sf,schedule,sink,pan,beacon_slot,1/2,interval,max_delay,auto,/a%20b,3,5,9,2 4 5,7h,=,\x1b"
                .split(',')
                .collect();
        let mut random = oorandom::Rand32::new(seed);
        let mut terminal = Terminal::<S>::new();
        for _ in 0..3_000 {
            terminal.send("set");
            for _ in 0..random.rand_range(1..4) {
                match words.get(random.rand_range(0..20) as usize) {
                    Some(word) => terminal.send(format!(" {word}")),
                    None => terminal.send(random.rand_u32().to_le_bytes()),
                };
            }
            terminal.send("\n");
        }
        assert_ne!(terminal.settings, S::defaults(CHIP_ID));
        assert_eq!(terminal.settings.check_consistency(), Ok(()));
        let mut copy = S::defaults(0);
        for line in terminal.send("settings\n").lines() {
            let (key, value) = line.split_once(": ").unwrap();
            copy.set(key, value).unwrap();
        }
        assert_eq!(copy, terminal.settings);
    }
    for seed in 0..10 {
        check::<NodeSettings>(seed);
        check::<GatewaySettings>(seed);
    }
}
