//! Tests commands to nodes, and the fetches that commands start on nodes.

use lora_icn_sim::Summary;
use lora_icn_sim::summary::CommandSummary;

use crate::{assert_nothing_lost, parse, simulate};

const SITE: &str = "duration = '2h'\ndrain = '1h'\nnodes = [{ count = 3 }]";

/// Runs the site with these commands, and checks that every reported outcome is true.
fn run_commands(commands: &str, settings: &[&str]) -> Summary {
    let summary = simulate(&format!("{SITE}\ncommands = [{commands}]"), settings);
    summary.commands.iter().for_each(assert_outcome_is_true);
    summary
}

/// Asserts that the outcome which the operator was told agrees with what the node did, and that the
/// command ran neither twice nor after its lifetime.
fn assert_outcome_is_true(command: &CommandSummary) {
    let runs = match command.status {
        Some("applied" | "failed") => 1..=1,
        Some("unknown") | None => 0..=1,
        _ => 0..=0,
    };
    assert!(runs.contains(&command.ran_s.len()), "{command:#?}");
    let end = command.at_s + command.lifetime_s;
    assert!(command.reached_s.is_none_or(|at| at <= end), "{command:#?}");
}

fn outcome(command: &CommandSummary) -> &str {
    command.outcome.as_deref().unwrap_or("unfinished")
}

/// Asserts that each command's outcome contains the corresponding text.
#[track_caller]
fn assert_outcomes(summary: &Summary, expected: &[&str]) {
    let found = Vec::from_iter(summary.commands.iter().map(outcome));
    let agree = (found.iter().zip(expected)).all(|(found, text)| found.contains(text));
    assert!(agree && found.len() == expected.len(), "{found:#?}");
}

fn methods_run(summary: &Summary) -> usize {
    summary.nodes.iter().map(|it| it.methods_run as usize).sum()
}

#[test]
fn without_loss_a_command_reaches_its_node_within_max_delay() {
    for (mode, max_delay) in [("pull", 8), ("pull", 16), ("push", 31), ("push", 300)] {
        let summary = run_commands(
            "{ at = '30m', every = '317s', nodes = 'n2', call = 'led', argument = 'on' }",
            &[
                &format!("nodes.mode={mode}"),
                "nodes.count=2",
                &format!("nodes.max_delay={max_delay}s"),
            ],
        );
        assert_outcomes(&summary, &["applied"; 18]);
        for it in &summary.commands {
            let delay = it.reached_s.unwrap() - it.at_s;
            assert!(delay <= max_delay.into(), "{delay} s to a {mode} node");
            assert_eq!(it.result_hex, Some(hex::encode("on")));
        }
        assert_nothing_lost(&summary, mode);
    }
}

#[test]
fn a_command_runs_once_despite_loss_caches_and_resets() {
    let faults = "faults=[
        { kind = 'node-off', at = '20m 20s', for = '3s', every = '20m 7s' },
        { kind = 'gateway-off', at = '50m 25s', for = '5s', every = '60m 11s' },
        { kind = 'forwarder-off', at = '20m 1s', for = '2s', every = '10m 3s' }]";
    let mut repeats = 0;
    for seed in 1..=2 {
        let summary = run_commands(
            "{ at = '20m', every = '30m', call = 'led', argument = 'on', lifetime = '1h' }",
            &[
                faults,
                "duration=4h",
                "nodes.interval=15m",
                "nodes.max_delay=60s",
                "radio.loss=0.25",
                "wire.loss=0.1",
                "forwarder.retransmissions=3",
                &format!("seed={seed}"),
            ],
        );
        assert_outcomes(&summary, &["applied"; 24]);
        assert_eq!(methods_run(&summary), 24, "seed {seed}");
        repeats += summary.counters["node"]["repeated_commands"];
    }
    assert!(repeats > 0, "no command came twice, so nothing was shown");
}

#[test]
fn a_power_cut_at_any_step_of_a_command_never_runs_it_twice() {
    let command = "{ at = '20m', nodes = 'n1', call = 'led' }";
    let short = ["duration=25m", "drain=15m", "nodes.count=1"];
    let reached = run_commands(command, &short).commands[0].reached_s.unwrap();
    let mut interrupted = 0;
    for after_us in (0..4000).step_by(250).chain([100_000, 5_000_000]) {
        let at = (reached * 1e6) as u64 + after_us;
        let fault = format!("faults=[{{ kind = 'node-off', at = '{at}us', for = '1s' }}]");
        let summary = run_commands(command, &[&short[..], &[&fault]].concat());
        let runs = methods_run(&summary);
        if outcome(&summary.commands[0]) == "applied" {
            assert_eq!(runs, 1, "{fault}");
        } else {
            assert_outcomes(&summary, &["restarted while it ran"]);
            assert!(runs <= 1, "{fault}");
            interrupted += 1;
        }
    }
    assert!(interrupted > 0, "no cut fell between the two records");
}

#[test]
fn a_new_interval_takes_effect_and_outlasts_power_cuts() {
    let summary = run_commands(
        "{ at = '20m', nodes = 'n1', set = 'interval=10m' },
         { at = '25m', nodes = 'n1', set = 'max_delay=31s' },
         { at = '100m', nodes = 'n1', call = 'led' }",
        &["faults=[{ kind = 'node-off', at = '41m', for = '1s' },
                   { kind = 'gateway-replace', at = '60m' }]"],
    );
    assert_outcomes(&summary, &["applied"; 3]);
    let (node, last) = (&summary.nodes[0], &summary.commands[2]);
    let before = (summary.commands[0].reached_s.unwrap() - node.joined_s.unwrap()) / 60.0;
    assert_eq!(node.produced, before as u64 + 2 + 7);
    assert!(last.reached_s.unwrap() - last.at_s <= 31.0);
    assert_nothing_lost(&summary, "a new interval");
}

#[test]
fn a_setting_that_cannot_be_carried_is_refused_and_changes_nothing() {
    let settings = ["nodes.payload=40", "nodes.count=1"];
    let summary = run_commands(
        "{ at = '20m', set = 'interval=2s' }, { at = '25m', set = 'max_delay=1s' }",
        &settings,
    );
    assert_outcomes(&summary, &["duty limit", "no slots are free"]);
    assert_eq!(summary.counters["node"]["commands"], 0);
    assert_eq!(summary.produced, simulate(SITE, &settings).produced);
}

#[test]
fn a_node_goes_back_if_others_have_taken_the_slots_for_its_setting() {
    let summary = run_commands(
        "{ at = '60m', set = 'interval=31s' }",
        &[
            "nodes=[{ count = 12, interval = '10m', payload = 60 }]",
            "schedule={ so = 5, mo = 5, bo = 5 }",
            "duration=4h",
        ],
    );
    let went_back = |it: &CommandSummary| outcome(it).contains("went back");
    assert!(summary.commands.iter().any(went_back));
    assert!(
        summary
            .commands
            .iter()
            .all(|it| matches!(it.status, Some("applied" | "refused")))
    );
    assert!(summary.nodes.iter().all(|node| node.refusal.is_none()));
    assert_nothing_lost(&summary, "too many new intervals");
}

#[test]
fn a_node_refuses_an_unknown_method_and_a_bad_argument() {
    let summary = run_commands(
        "{ at = '20m', nodes = 'n1', call = 'dance' },
         { at = '20m', nodes = 'n2', call = 'led', argument = 'blue' },
         { at = '20m', nodes = 'n3', call = 'fetched' }",
        &["duration=30m", "drain=0"],
    );
    assert_outcomes(&summary, &["no such method", "that argument", "failed"]);
}

#[test]
fn an_expired_command_never_runs_and_says_so_only_when_that_is_sure() {
    let slow = ["nodes.count=1", "nodes.max_delay=20m"];
    let command =
        |lifetime: &str| format!("{{ at = '30m', call = 'led', lifetime = '{lifetime}' }}");
    let summary = run_commands(&command("5s"), &slow);
    assert_outcomes(&summary, &["will not run"]);
    assert_eq!(summary.counters["gateway"]["expired_calls"], 1);
    assert_eq!(methods_run(&summary), 0);

    let with = |lifetime: &str, fault: String| {
        let fault = format!("faults=[{{ {fault} }}]");
        run_commands(&command(lifetime), &[slow[0], slow[1], &fault])
    };
    let summary = with("10m", "kind = 'gateway-off', at = '29m'".into());
    assert_outcomes(&summary, &["no gateway answered"]);

    // The gateway sends the command and restarts, while the caller sleeps until its final query.
    let reached = run_commands(&command("1h"), &slow).commands[0].reached_s;
    let ms = (reached.unwrap() * 1e3) as u64;
    let summary = with(
        &format!("{}ms", ms - 1_800_000 + 20_000),
        format!("kind = 'gateway-off', at = '{}ms', for = '1s'", ms + 10),
    );
    assert_eq!(methods_run(&summary), 1);
    assert_outcomes(&summary, &["applied"]);
}

#[test]
fn the_outcome_is_unknown_only_if_the_node_never_answers_again() {
    let command = "{ at = '20m', call = 'led' }";
    let short = ["duration=90m", "drain=0", "nodes.count=1"];
    let reached = run_commands(command, &short).commands[0].reached_s.unwrap();
    for (after_s, outage, status) in [
        (-0.5, ", for = '10m'", "expired"),
        (0.5, ", for = '10m'", "applied"),
        (-0.5, "", "unknown"),
        (0.5, "", "unknown"),
    ] {
        let at = ((reached + after_s) * 1e3) as u64;
        let fault = format!("faults=[{{ kind = 'node-off', at = '{at}ms'{outage} }}]");
        let summary = run_commands(command, &[&short[..], &[&fault]].concat());
        assert_eq!(summary.commands[0].status, Some(status), "{fault}");
    }
}

#[test]
fn a_setting_for_sixty_nodes_is_reported_as_applied() {
    let summary = run_commands(
        "{ at = '40m', set = 'interval=30m' }",
        &[
            "nodes=[{ count = 60, interval = '15m' }]",
            "duration=100m",
            "drain=0",
        ],
    );
    assert_outcomes(&summary, &["applied"; 60]);
}

#[test]
#[ignore = "long"]
fn the_default_lifetime_suffices_for_a_setting_to_every_node() {
    for (count, interval, loss) in [(60, "60s", 0.0), (60, "15m", 0.1), (300, "15m", 0.0)] {
        let summary = run_commands(
            "{ at = '3h', set = 'interval=30m' }",
            &[
                &format!("nodes=[{{ count = {count}, interval = '{interval}' }}]"),
                &format!("radio.loss={loss}"),
                "duration=8h",
            ],
        );
        assert_outcomes(&summary, &vec!["applied"; count]);
    }
}

#[test]
fn overlapping_commands_for_one_node_run_in_the_order_given() {
    let commands = (0..20).map(|turn| format!("{{ at = '{}s', call = 'led' }},", 1200 + 5 * turn));
    let summary = run_commands(
        &String::from_iter(commands),
        &[
            "nodes.count=1",
            "radio.loss=0.1",
            "wire.loss=0.05",
            "drain=0",
        ],
    );
    assert_outcomes(&summary, &["applied"; 20]);
    assert!(summary.commands.is_sorted_by_key(|it| it.ran_s[0]));
}

#[test]
fn commands_keep_their_order_when_the_gateway_is_replaced() {
    let command = |turn| {
        format!(
            "{{ at = '{}s', call = 'led', lifetime = '1h' }},",
            1200 + 3 * turn
        )
    };
    let summary = run_commands(
        &String::from_iter((0..8).map(command)),
        &[
            "nodes.count=1",
            "duration=1h",
            "drain=0",
            "faults=[{ kind = 'gateway-replace', at = '20m 10s' }]",
        ],
    );
    assert_outcomes(&summary, &["applied"; 8]);
    assert!(summary.commands.is_sorted_by_key(|it| it.ran_s[0]));
}

#[test]
fn neither_a_wrong_clock_nor_a_wrong_number_locks_a_node() {
    for (host, by) in [
        ("operator", "1d"),
        ("operator", "-1d"),
        ("collector", "1d"),
        ("collector", "-1d"),
    ] {
        let step = format!("kind = 'clock-step', host = '{host}', by = '{by}'");
        let summary = run_commands(
            "{ at = '15m', every = '15m', call = 'led' },
             { at = '20m', call = 'led', sequence = 9000000000000000000 },
             { at = '50m', call = 'led', sequence = 1 },
             { at = '55m', call = 'led', sequence = 9000000000000000000 }",
            &[
                "nodes.count=1",
                "duration=70m",
                "drain=0",
                &format!("faults=[{{ {step}, at = '16m', for = '20m' }}]"),
            ],
        );
        assert_outcomes(&summary, &["applied"; 7]);
        assert_eq!(methods_run(&summary), 6);
    }
}

#[test]
fn the_default_lifetime_follows_max_delay_so_that_no_valve_opens_long_after() {
    let summary = run_commands(
        "{ at = '20m', call = 'led', argument = 'on' }",
        &[
            "nodes=[{ mode = 'pull', max_delay = '10s' }, { count = 2, max_delay = '15m' }]",
            "faults=[{ kind = 'node-off', nodes = ['n1', 'n2'], at = '19m', for = '20m' }]",
        ],
    );
    let [valve, slow, healthy] = &summary.commands[..] else {
        panic!("{:?}", summary.commands);
    };
    for (command, max_s) in [(valve, 300.0), (slow, 18.0 * 60.0)] {
        assert!(
            command.lifetime_s < max_s && command.ran_s.is_empty(),
            "{command:?}"
        );
    }
    assert_eq!(healthy.status, Some("applied"));
}

#[test]
fn the_default_lifetime_suffices_for_a_call_to_sixty_nodes() {
    let summary = run_commands(
        "{ at = '40m', call = 'led', argument = 'on' }",
        &[
            "nodes=[{ count = 60, interval = '15m' }]",
            "duration=80m",
            "drain=0",
        ],
    );
    assert_outcomes(&summary, &["applied"; 60]);
}

#[test]
fn a_withdrawal_reports_whether_it_was_in_time() {
    let settings = [
        "nodes.count=1",
        "nodes.max_delay=5m",
        "duration=1h",
        "drain=0",
    ];
    let run = |more: &str, fault: &str| {
        let faults = format!("faults=[{fault}]");
        let settings = [&settings[..], &[&faults]].concat();
        run_commands(&format!("{{ at = '20m', call = 'led'{more} }}"), &settings)
            .commands
            .remove(0)
    };
    let slot_ms = ((run("", "").reached_s.unwrap() - 1200.0) * 1e3) as u64;
    let after = |ms| format!(", withdraw_after = '{ms}ms'");
    for ms in [0, 1000, slot_ms - 500] {
        let command = run(&after(ms), "");
        assert_eq!(command.status, Some("withdrawn"), "after {ms} ms");
    }
    assert_eq!(run(&after(slot_ms), "").status, Some("applied"));
    let cut_off = run(&after(2000), "{ kind = 'forwarder-off', at = '20m 1s' }");
    assert!(
        outcome(&cut_off).contains("no gateway confirmed"),
        "{cut_off:?}"
    );
}

#[test]
fn commands_get_through_a_slow_or_lossy_uplink() {
    let long = "y".repeat(100);
    for wire in ["wire.delay=2500ms", "wire.loss=0.3"] {
        let summary = run_commands(
            &format!(
                "{{ at = '20m', call = 'led' }},
                 {{ at = '30m', nodes = 'n1', call = 'fetch', argument = '/{long}' }}"
            ),
            &[wire, "duration=50m", "drain=0"],
        );
        assert_outcomes(&summary, &["applied"; 4]);
    }
}

#[test]
fn a_dead_nodes_command_does_not_delay_that_of_a_node_which_shares_its_slot() {
    let call = "call = 'fetch', argument = '/lora/a-name-that-is-too-long-for-one-slot/0'";
    let healthy = format!("{{ at = '61m', nodes = 'n3', {call} }}");
    let settings = [
        "nodes.interval=15m",
        "faults=[{ kind = 'node-off', nodes = 'n1', at = '59m' }]",
    ];
    let alone = run_commands(&healthy, &settings);
    let both = run_commands(
        &format!("{{ at = '60m', nodes = 'n1', {call} }}, {healthy}"),
        &settings,
    );
    assert_outcomes(&both, &["will not run", "applied"]);
    let (alone, both) = (alone.commands[0].ran_s[0], both.commands[1].ran_s[0]);
    assert!(
        (both - alone).abs() < 5.0,
        "at {both} s in place of {alone} s"
    );
}

#[test]
fn commands_for_dead_nodes_are_evicted_from_a_full_table() {
    let long = "z".repeat(512);
    let dead = Vec::from_iter((1..=12).map(|number| format!("n{number}")));
    let flood = (0..6).map(|turn| {
        format!("{{ at = '20m {turn}s', nodes = {dead:?}, call = 'a', argument = '{long}' }},")
    });
    let summary = run_commands(
        &format!(
            "{} {{ at = '23m', nodes = 'n13', call = 'a', argument = '{long}' }}",
            String::from_iter(flood)
        ),
        &[
            "nodes.count=13",
            "duration=26m",
            "drain=0",
            &format!("faults=[{{ kind = 'node-off', at = '19m', nodes = {dead:?} }}]"),
        ],
    );
    let healthy = summary.commands.last().unwrap();
    assert!(summary.counters["gateway"]["displaced_calls"] > 0);
    assert!(
        healthy
            .reached_s
            .is_some_and(|at| at - healthy.at_s < 60.0 + 35.0),
        "{healthy:?}"
    );
}

#[test]
fn a_command_for_a_replaced_board_is_not_signed_for_its_successor() {
    let summary = run_commands(
        "{ at = '20m', call = 'led', lifetime = '1h' }, { at = '60m', call = 'led' }",
        &[
            "nodes.count=1",
            "nodes.max_delay=30m",
            "faults=[{ kind = 'node-replace', at = '20m 1s' }]",
        ],
    );
    assert!(summary.commands[0].finished_s.is_some() && summary.commands[0].ran_s.is_empty());
    assert_eq!(summary.commands[1].status, Some("applied"));
}

#[test]
fn long_arguments_are_fetched_reflexively_and_arrive_whole() {
    let name = format!("/content/n1/{}/7", "x".repeat(100));
    let summary = run_commands(
        &format!(
            "{{ at = '20m', call = 'led', argument = '{}' }},
             {{ at = '60m', nodes = 'n1', call = 'fetch', argument = '{name}' }}",
            "y".repeat(512)
        ),
        &["radio.loss=0.1"],
    );
    let refused = "that argument";
    assert_outcomes(&summary, &[refused, refused, refused, "applied"]);
    assert!(summary.counters["gateway"]["deferred_calls"] >= 4);
    assert_eq!(methods_run(&summary), 4);
    assert_eq!(summary.fetches[0].name, Some(name));
}

#[test]
fn commands_for_dead_nodes_do_not_keep_others_waiting_for_their_lifetime() {
    let dead = Vec::from_iter((1..=18).map(|number| format!("n{number}")));
    let long = "z".repeat(100);
    let summary = run_commands(
        &format!(
            "{{ at = '30m', nodes = 'n1', call = 'led', argument = '{long}' }},
             {{ at = '30m 5s', nodes = {:?}, call = 'led' }},
             {{ at = '31m', nodes = 'n19', call = 'led', lifetime = '20m' }},
             {{ at = '31m', nodes = 'n20', call = 'a', argument = '{long}', lifetime = '20m' }}",
            &dead[1..]
        ),
        &[
            "nodes.count=20",
            "nodes.interval=10m",
            "nodes.max_delay=60s",
            "duration=52m",
            "drain=0",
            &format!("faults=[{{ kind = 'node-off', at = '29m', nodes = {dead:?} }}]"),
        ],
    );
    assert_eq!(outcome(&summary.commands[18]), "applied");
    assert!(outcome(&summary.commands[19]).contains("no such method"));
}

#[test]
fn a_node_fetches_from_the_internet_and_from_nodes_of_any_gateway() {
    let names = [
        "/content/n1/5",
        "/lora/n2/temp/3",
        "/lora/n3/temp/3",
        "/lora/n3/temp/latest",
        "/lora/n4/temp/latest",
        "/lora/n9/temp/0",
    ];
    let commands = (2..).zip(names).map(|(turn, name)| {
        format!(
            "{{ at = '{}m', nodes = 'n1', call = 'fetch', argument = '{name}' }},",
            15 * turn
        )
    });
    let text = format!(
        "duration = '2h'
         radio.loss = 0.1
         gateways = [{{}}, {{ position = '50km' }}]
         nodes = [{{ count = 2 }}, {{ near = 'gateway2' }}, {{ near = 'gateway2', mode = 'pull' }}]
         commands = [{}]",
        String::from_iter(commands)
    );
    let report = crate::report(&text, &[]);
    let (readings, summary) = (crate::readings_csv(&report), &report.summary);
    let gateways = summary
        .nodes
        .iter()
        .map(|it| it.gateway.as_deref().unwrap());
    assert!(gateways.eq(["gateway", "gateway", "gateway2", "gateway2"]));
    let [internet, fetched @ .., missing] = &summary.fetches[..] else {
        panic!("{:?}", summary.fetches);
    };
    assert_eq!(internet.name.as_deref(), Some(names[0]));
    assert_eq!((fetched.len(), &missing.name), (4, &None));
    for (fetch, asked) in fetched.iter().zip(&names[1..]) {
        let name = fetch.name.as_deref().expect(asked);
        assert!(name.starts_with(asked.trim_end_matches("latest")), "{name}");
        let row = readings
            .lines()
            .find(|row| row.starts_with(&format!("{name},")));
        let row = Vec::from_iter(row.unwrap().split(','));
        assert_eq!(Some(row[3]), fetch.content_hex.as_deref());
        let age = fetch.at_s - row[1].parse::<f64>().unwrap();
        assert!(name == *asked || age < 300.0, "{name} is {age} s old");
    }
}

#[test]
fn bad_commands_and_gateways_are_refused_with_a_remedy() {
    for (setting, text) in [
        ("commands=[{ at = '1m' }]", "call = \"led\""),
        (
            "commands=[{ at = '1m', set = 'colour=red' }]",
            "interval=5m",
        ),
        ("commands=[{ at = '1m', set = 'interval=0s' }]", "as in 5m"),
        ("commands=[{ at = '1m', set = [] }]", "interval=5m"),
        ("commands=[{ at = '1m', call = 'a', nodes = 'n4' }]", "n3"),
        ("updates=[{ at = '1m', size = 200000 }]", "196608"),
        ("gateways=[{ pan = 1 }, { pan = 1 }]", "give each its own"),
        ("nodes.near=gateway2", "\"gateway\""),
    ] {
        let error = parse(SITE, &[setting]).expect_err(setting).to_string();
        assert!(error.contains(text), "{error}");
    }
    let open = parse(SITE, &["profile=paper", "updates.0.at=1m"]).unwrap_err();
    assert!(open.to_string().contains("site's key"), "{open}");
}
