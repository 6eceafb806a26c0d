//! Runs three nodes with the door sensor in the simulator, and prints the summary.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let scenario = lora_icn_sim::Scenario::parse(include_str!("../door.toml"), &[])?;
    let scenario = scenario.with_sensors(|_node| {
        // Each door is in turn shut, open, and cut off by a damaged cable.
        let mut wires = [[false, true], [true, false], [false, false]]
            .iter()
            .cycle();
        door::Door(move || *wires.next().unwrap())
    });
    print!("{}", lora_icn_sim::run(&scenario, |_| {})?);
    Ok(())
}
