//! Tests of nodes whose name, streams or formats change while readings are still undelivered.

use icn_dsme::{Format, Kind, Mode};
use journal::{Journal, Position};
use lora_icn_node::{Settings, Status};

use crate::bench::{Board, Site, key_of, node};
use crate::is_consecutive;
use crate::security::node_list;

const TEMP: &str = "/lora/n1/temp";

fn push(name: &str, streams: &[&str]) -> Settings {
    node(name, Mode::Push, streams, 1)
}

impl Site {
    pub(crate) fn status_of(&mut self, board: u64) -> Status {
        self.station(board).node.as_ref().unwrap().status()
    }

    /// Board 1 samples for half an hour, and the gateway takes none of its readings. Returns the
    /// next number of each stream.
    fn build_backlog(&mut self) -> [u32; 3] {
        let operations = std::mem::replace(&mut self.board.operations_left, 0);
        let was_collecting = std::mem::replace(&mut self.collecting, false);
        self.run(1800);
        (self.board.operations_left, self.collecting) = (operations, was_collecting);
        self.reboot();
        assert!(self.status_of(1).backlog > 20);
        self.status_of(1).next.unwrap()
    }

    /// Asserts that board 1 sends nothing more under previous declarations, even after a restart.
    fn assert_settled(&mut self, settings: Settings) {
        let before = self.formats.len() - self.numbers_of_current(&settings);
        self.switch_on(1, settings.clone());
        self.run(1200);
        assert_eq!(
            self.formats.len() - self.numbers_of_current(&settings),
            before + 1
        );
        assert!(self.status_of(1).backlog <= settings.streams.len() as u32);
    }

    fn numbers_of_current(&self, settings: &Settings) -> usize {
        let name =
            |stream: &lora_icn_node::Stream| format!("/lora/{}/{}", settings.name, stream.name);
        let streams = settings.streams.iter().map(name);
        streams.map(|stream| self.numbers(&stream).len()).sum()
    }
}

#[test]
fn unsent_readings_arrive_under_each_name_that_the_node_has_had() {
    let mut site = Site::standard();
    let mut sampled = Vec::new();
    for (name, stream) in [
        ("n1", "temp"),
        ("n2", "temp"),
        ("n2", "wind"),
        ("n1", "temp"),
    ] {
        site.switch_on(1, push(name, &[stream]));
        site.run(300);
        sampled.push(site.build_backlog()[0]);
    }
    site.switch_on(1, push("n3", &["temp"]));
    site.run(4000);
    assert_eq!(site.numbers(TEMP), Vec::from_iter(0..sampled[3]));
    assert_eq!(site.numbers("/lora/n2/temp"), Vec::from_iter(0..sampled[1]));
    let wind = Vec::from_iter(sampled[1]..sampled[2]);
    assert_eq!(site.numbers("/lora/n2/wind"), wind);
    assert!(is_consecutive(&site.numbers("/lora/n3/temp"), 0, 55));
    assert!(
        !site.routes.contains(&"/lora/n1".into()),
        "{:?}",
        site.routes
    );
    site.assert_settled(push("n3", &["temp"]));
}

#[test]
fn a_gateway_that_is_destroyed_after_the_change_takes_no_reading_with_it() {
    for (name, scale) in [("n2", 0), ("n1", -1)] {
        let mut site = Site::standard();
        site.switch_on(1, push("n1", &["temp"]));
        site.run(600);
        site.collecting = false;
        site.run(1200);
        let sampled = site.status_of(1).next.unwrap()[0];
        site.station(1).board.format.scale = scale;
        site.switch_on(1, push(name, &["temp"]));
        site.run(1800);
        assert!(site.status_of(1).backlog <= 1);
        site.replace_gateway();
        site.collecting = true;
        site.run(3600);
        assert!(
            is_consecutive(&site.numbers(TEMP), 0, sampled as usize),
            "{name}"
        );
        for number in site.numbers(TEMP) {
            let found = site.formats[&format!("{TEMP}/{number}")].unwrap().scale;
            assert_eq!(found, if number < sampled { 0 } else { scale });
        }
        assert_eq!(site.inventories["n1"].lost().count(), 0);
    }
}

#[test]
fn one_of_three_streams_changes_while_the_others_go_on() {
    let mut site = Site::standard();
    site.switch_on(1, push("n1", &["temp", "wind", "rain"]));
    site.run(300);
    let sampled = site.build_backlog();
    let changed = push("n1", &["rain", "gust"]);
    site.switch_on(1, changed.clone());
    site.run(3000);
    assert_eq!(site.numbers(TEMP), Vec::from_iter(0..sampled[0]));
    assert_eq!(site.numbers("/lora/n1/wind"), Vec::from_iter(0..sampled[1]));
    assert!(is_consecutive(&site.numbers("/lora/n1/rain"), 0, 75));
    site.assert_settled(changed);
}

#[test]
fn long_readings_of_a_previous_name_go_in_fragments() {
    let (mut site, name) = (Site::standard(), "a".repeat(32));
    let long = |name: &str| {
        let mut settings = node(name, Mode::Push, &["photo"], 1024);
        settings.streams[0].interval = micros::Duration::from_secs(1200);
        settings
    };
    site.switch_on(1, long(&name));
    site.run(300);
    site.board.operations_left = 0;
    site.collecting = false;
    site.run(3700);
    (site.board.operations_left, site.collecting) = (usize::MAX, true);
    site.reboot();
    site.switch_on(1, long("n2"));
    site.run(3 * 3600);
    assert_eq!(site.numbers(&format!("/lora/{name}/photo")), [0, 1, 2]);
}

#[test]
fn a_previous_name_needs_the_sites_list_and_leaves_its_next_board_alone() {
    let mut site = Site::secured(&node_list(&[(1, "n1", true)]));
    site.switch_on(1, push("n1", &["temp"]));
    site.run(600);
    let sampled = site.build_backlog()[0];

    // This list does not say that the board was ever n1.
    site.install(&node_list(&[(1, "n2", true)])).unwrap();
    site.switch_on(1, push("n2", &["temp"]));
    site.run(1800);
    assert!(site.numbers(TEMP).len() < 15 && site.numbers("/lora/n2/temp").len() > 15);
    let node = site.station(1).node.as_ref().unwrap();
    assert!(node.counters().refused_former_names > 0 && node.status().backlog > 20);

    let mut list = node_list(&[(1, "n1", true)]);
    let entry = list.remove(&key_of(1).1.identity()).unwrap();
    list.admit("n2".parse().unwrap(), entry).unwrap();
    let spare = node_list(&[(2, "n1", false)]).remove(&key_of(2).1.identity());
    list.admit("n1".parse().unwrap(), spare.unwrap()).unwrap();
    site.install(&list).unwrap();
    site.switch_on(2, push("n1", &["temp"]));
    site.run(3600);
    let numbers = site.numbers(TEMP);
    let (old, new) = numbers.split_at(sampled as usize);
    assert!(is_consecutive(old, 0, 30) && is_consecutive(new, new[0], 50) && new[0] > 1_000_000);
    assert_eq!(site.gateway.counters().expired, 0);
}

#[test]
fn a_node_that_signs_also_signs_the_readings_of_a_previous_format() {
    let mut site = Site::secured(&node_list(&[(1, "n1", true)]));
    site.switch_on(1, push("n1", &["temp"]));
    site.run(600);
    let sampled = site.build_backlog()[0];
    site.station(1).board.format = Format::new(Kind::Signed, -1, "K");
    site.switch_on(1, push("n1", &["temp"]));
    site.run(3 * 3600);
    assert!(is_consecutive(
        &site.numbers(TEMP),
        0,
        sampled as usize + 60
    ));
    assert_eq!(site.gateway.counters().unsigned_readings, 0);
}

/// Rewrites a log as the first release has it: its checkpoints end before the optional fields, of
/// which the declaration is the first here, and there are no boot records.
fn strip_to_hashes(board: &mut Board) {
    let records = Journal::<0>::mount(board)
        .unwrap()
        .records(board, Position::START);
    let records = Vec::from_iter(records.filter(|record| record.kind() < 2).map(|record| {
        let mut payload = record.read(board, &mut [0; 2048]).unwrap().to_vec();
        if record.kind() == 1 {
            let site = payload.windows(5).position(|it| it == b"\x04lora");
            payload.truncate(site.unwrap() - 2);
        }
        (record.kind(), payload, record.is_marked(board))
    }));
    board.erase();
    let mut journal = Journal::<2048>::mount(board).unwrap();
    for (kind, payload, is_marked) in records {
        journal.append(kind, &[&payload], is_marked).unwrap();
        while let Some(op) = journal.flash_op() {
            board.apply(op);
            journal.flash_done();
            journal.verify(board);
        }
    }
}

#[test]
fn a_log_that_holds_only_hashes_is_taken_over_even_with_a_new_name_or_format() {
    for (name, scale) in [("n1", 0), ("n1", -1), ("n2", 0)] {
        let mut site = Site::standard();
        site.switch_on(1, push("n1", &["temp"]));
        site.run(300);
        let sampled = site.build_backlog()[0];
        strip_to_hashes(&mut site.station(1).board);
        site.station(1).board.format.scale = scale;
        site.switch_on(1, push(name, &["temp"]));
        site.run(1800);
        assert!(
            is_consecutive(&site.numbers(TEMP), 0, sampled as usize),
            "{name} {scale}"
        );
        for number in site.numbers(TEMP) {
            let found = site.formats[&format!("{TEMP}/{number}")].unwrap().scale;
            assert_eq!(found, if number < sampled { 0 } else { scale });
        }
    }
}
