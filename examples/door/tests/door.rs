//! Runs the door sensor in the simulator.

use door::Door;
use lora_icn_sim::{Scenario, run};

/// `n1` is shut, `n2` is open, and the cable of `n3` is cut.
#[test]
fn each_door_reports_its_state_and_a_cut_cable_gives_no_reading() {
    for mode in ["nodes.mode=push", "nodes.mode=pull"] {
        let scenario = Scenario::parse(include_str!("../door.toml"), &[mode.into()]).unwrap();
        let scenario = scenario.with_sensors(|node| {
            let wires = [node == "n2", node == "n1"];
            Door(move || wires)
        });
        let report = run(&scenario, |_| {}).unwrap();
        let mut rows = Vec::new();
        report.write_readings(&mut rows).unwrap();
        let rows = String::from_utf8(rows).unwrap();
        let values = |node| {
            let prefix = format!("/lora/{node}/door/");
            let rows = rows.lines().filter(|row| row.starts_with(&prefix));
            let values = rows.map(|row| row.split(',').nth(4).unwrap());
            Vec::from_iter(values.filter(|value| !value.is_empty()))
        };
        assert!(values("n1").len() > 100 && values("n1").iter().all(|&it| it == "00"));
        assert!(values("n2").len() > 100 && values("n2").iter().all(|&it| it == "01"));
        assert_eq!(values("n3"), [""; 0]);
        assert!(report.summary.counters["node"]["sensor_failures"] > 100);
    }
}
