//! Tests that a node in a restart loop, or with bad settings, does not fill or wear its flash.

use icn_dsme::{Format, Kind, Mode, ResetCause};
use journal::flash::Flash;
use lora_icn_node::{Node, Settings, SetupError};
use micros::Instant;

use crate::bench::{Board, Site, node};
use crate::is_consecutive;

const TEMP: &str = "/lora/n1/temp";

fn n1() -> Settings {
    node("n1", Mode::Push, &["temp"], 1)
}

fn contents(board: &Board) -> Vec<u8> {
    let mut bytes = vec![0; 8 * 4096];
    board.read(0, &mut bytes);
    bytes
}

/// Returns a site whose node has 30 readings that no gateway has acknowledged.
fn site_with_backlog() -> Site {
    let mut site = Site::standard();
    site.switch_on(1, n1());
    site.run(600);
    (site.board.operations_left, site.collecting) = (0, false);
    site.run(1800);
    site
}

fn assert_all_arrive(mut site: Site) {
    let sampled = site.status_of(1).next.unwrap()[0];
    (site.board.operations_left, site.collecting) = (usize::MAX, true);
    site.reboot();
    site.run(2 * 3600);
    assert!(is_consecutive(
        &site.numbers(TEMP),
        0,
        sampled as usize + 60
    ));
}

#[test]
fn a_restart_loop_soon_writes_nothing_at_all() {
    let mut site = site_with_backlog();
    let restart = |site: &mut Site, times| {
        for _ in 0..times {
            site.switch_on(1, n1());
            site.run(1);
        }
    };
    restart(&mut site, 10);
    assert_eq!(site.status_of(1).boot, 10);
    let before = contents(&site.station(1).board);
    restart(&mut site, 3000);
    assert!(contents(&site.station(1).board) == before);
    assert_all_arrive(site);
}

#[test]
fn restarts_after_each_reading_take_no_room_and_each_has_its_own_number() {
    let mut site = site_with_backlog();
    // The log has room for about 1,100 readings, and would have for 200 with a checkpoint each.
    for boot in 2..900 {
        site.switch_on(1, n1());
        assert_eq!(site.status_of(1).boot, boot);
        site.run(61);
    }
    assert_all_arrive(site);
}

#[test]
fn restarts_after_each_registration_do_not_fill_the_log_with_reports() {
    let mut site = site_with_backlog();
    site.board.operations_left = usize::MAX;
    site.reboot();
    for _ in 0..600 {
        site.switch_on(1, n1());
        while !site.status_of(1).registered {
            site.run(1);
        }
    }
    assert_all_arrive(site);
}

#[test]
fn a_unit_that_is_too_long_is_refused() {
    let start = |unit| {
        let (mut board, mut settings) = (Board::blank(8, 1), n1());
        settings.profile.secured = false;
        board.format = Format::new(Kind::Signed, 0, unit);
        Node::new(settings, ResetCause::PowerOn, &mut board, Instant::ZERO).err()
    };
    assert_eq!(start("twelve bytes"), None);
    assert_eq!(start("µmol/(m²·s)"), Some(SetupError::Unit));
}
