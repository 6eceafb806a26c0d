//! Tests nodes that replay a CSV file, in the forms in which users save such files.

use lora_icn_sim::{Scenario, run};

use crate::files;

const SCENARIO: &str = "
    duration = '30m'
    [[nodes]]
    interval = '4m'
    payload = 2
    values = 'values.csv'
    column = 'Temp (C)'
";

fn load(csv: impl AsRef<[u8]>, settings: &[&str]) -> Result<Scenario, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("values.csv"), csv).unwrap();
    let path = folder.path().join("site.toml");
    std::fs::write(&path, SCENARIO).unwrap();
    let settings = Vec::from_iter(settings.iter().map(ToString::to_string));
    Scenario::load(&path, &settings).map_err(|error| error.to_string())
}

/// Runs the scenario, and returns the first four values that arrive, or the error.
fn replay(csv: impl AsRef<[u8]>, settings: &[&str]) -> Result<Vec<i16>, String> {
    let scenario = load(csv, settings)?;
    let [_, rows, _] = files(&run(&scenario, |_| {}).unwrap());
    let rows = String::from_utf8(rows).unwrap();
    let values = rows
        .lines()
        .skip(1)
        .map(|row| row.split(',').nth(4).unwrap());
    let values = values.filter_map(|it| u16::from_str_radix(it, 16).ok());
    Ok(values.map(|it| it as i16).take(4).collect())
}

const CLEAN: &str = "time,Temp (C)\n1,21.5\n2,\n3,-0.25\n4,0\n";

#[test]
fn values_arrive_in_order_and_a_failed_sample_is_not_a_zero() {
    for setting in ["seed=1", "nodes.mode=pull", "network=lorawan"] {
        assert_eq!(replay(CLEAN, &[setting]).unwrap(), [2150, -25, 0, 2150]);
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_same_values() {
    let utf_16 = format!("\u{feff}{CLEAN}");
    let utf_16 = Vec::from_iter(utf_16.encode_utf16().flat_map(u16::to_le_bytes));
    let texts = [
        "\u{feff}TIME;TEMP [c]\r\n1;21,5\r\n2;#N/A\r\n;\r\n3;-0,25\r\n4;0\r\nTotal;21,25\r\n",
        "Temp (C),,\n\n,time,temp c\n,1,\"21.50\"\n,2,NaN\n,time,temp c\n,3, −0.25\n,4,0.0\n",
        "# logger 7\rtemp_c\tnote\r2.15E+01\ta, b\r\tlost\r-.25\r+0\r",
        "Temp (C)\n21,5\nNA\n\n-0,25\n0\n",
    ];
    for csv in texts.map(str::as_bytes).into_iter().chain([&utf_16[..]]) {
        let text = String::from_utf8_lossy(csv);
        assert_eq!(replay(csv, &[]), Ok(vec![2150, -25, 0, 2150]), "{text}");
    }
}

#[test]
fn units_and_remarks_are_neither_values_nor_failed_samples() {
    let four_samples = ["nodes.interval=6m"];
    for (csv, values) in [
        ("t,Temp (C)\nTS,°C\n,Avg\n1,1\n2,2\n", &[1, 2, 1, 2][..]),
        ("t,Temp (C)\ns,-\n1,1\n2,2\nEnd of file\n", &[1, 2, 1, 2]),
        ("t,Temp (C)\n1,1\n2,2\n3\n", &[1, 2, 1]),
        ("Temp (C)\nNA\n1\n2\n", &[1, 2]),
    ] {
        assert_eq!(replay(csv, &four_samples).unwrap(), values, "{csv}");
    }
}

#[test]
fn an_ambiguous_file_is_refused_with_the_cause() {
    for (csv, message) in [
        ("t;Temp (C)\n1;1.234\n2;5\n", "\"1.234\" in row 2 may have"),
        ("t,Temp (C)\n1,\"1,234\"\n", "set decimal ="),
        ("t,Temp (C)\n1,21,5\n", "row 2 does not fit the headings"),
        ("Temp (C),t\n1,\"a\n2,b\n", "close each quote"),
        ("t;Temp (C)\n1;21.5\n2;21,5\n", "row 3 has \"21,5\""),
        ("t,Temp (C)\n1,1\n\n2,warm\n", "row 4 has \"warm\""),
        ("t,Temp (C)\n1,900 W\n2,1.2 kW\n", "with another unit"),
        ("t,Temp (C)\n1,400.25\n", "set payload = 3"),
        ("t,Temp (C)\n1,\n", "has no numbers"),
        ("Temp (C),Temp (C)\n1,2\n", "two columns"),
        ("t,Temp (F)\n1,2\n", "did you mean column = \"Temp (F)\"?"),
        ("t,rain\n1,2\n", "one of \"t\", \"rain\""),
        ("", "no row has headings"),
    ] {
        let error = replay(csv, &[]).unwrap_err();
        assert!(error.contains(message), "{csv:?}: {error}");
    }
    let ambiguous = "t;Temp (C)\n1;1.234\n";
    assert_eq!(replay(ambiguous, &["nodes.decimal=,"]).unwrap()[0], 1234);
    assert!(replay(CLEAN, &["nodes.values=absent.csv"]).is_err());
}

/// Returns the first samples of a column as numbers. `None` is a sample that failed.
fn samples(csv: &[u8], settings: &[&str], count: usize) -> Vec<Option<f64>> {
    let scenario = load(csv, &[&["nodes.payload=4"], settings].concat()).unwrap();
    let mut sensor = scenario.sensor(0);
    let divisor = 10f64.powi(-i32::from(sensor.format().scale));
    let mut sample = || {
        let mut value = [0; 4];
        sensor.sample(&mut value).ok()?;
        Some(f64::from(i32::from_be_bytes(value)) / divisor)
    };
    (0..count).map(|_| sample()).collect()
}

/// Files in the forms of Home Assistant, ThingSpeak, Grafana, Campbell and HOBO loggers and
/// spreadsheets, each with the heading to replay. Each has 21.5, a failed sample and -3.25.
const EXPORTS: [(&str, &str); 9] = [
    (
        "entity_id,state,last_changed\nsensor.bme280,19,2026-03-01T10:00:00.000Z\n\
         sensor.shed,21.5,2026-03-01T10:00:00.000Z\nsensor.shed,unavailable,2026-03-01T10:05:00.000Z\n\
         sensor.shed,-3.25,2026-03-01T10:10:00.000Z\n",
        "sensor.shed",
    ),
    (
        "created_at,entry_id,field1,field2\n2026-03-01 10:00:00 UTC,1,21.50000,40\n\
         2026-03-01 10:05:00 UTC,2,nan,41\n2026-03-01 10:10:00 UTC,3,\"-3.25\r\n\",42\n",
        "field1",
    ),
    (
        "sep=,\r\n\"Time\",\"shed {host=\"\"a\"\"}\"\r\n2026-03-01 10:00:00,21.5 °C\r\n\
         2026-03-01 10:05:00,undefined\r\n2026-03-01 10:10:00,-3.25 °C\r\n",
        "shed {host=\"a\"}",
    ),
    (
        "\"TOA5\",\"Shed\",\"CR300\",\"A1\",\"CR300.Std\",\"CPU:shed.CR300\",\"B2\",\"Table1\"\r\n\
         \"TIMESTAMP\",\"RECORD\",\"AirTC_Avg\"\r\n\"TS\",\"RN\",\"Deg C\"\r\n\"\",\"\",\"Avg\"\r\n\
         \"2026-03-01 10:00:00\",0,21.5\r\n\"2026-03-01 10:05:00\",1,\"NAN\"\r\n\
         \"2026-03-01 10:10:00\",2,-3.25\r\n",
        "AirTC_Avg",
    ),
    (
        "\"Plot Title: 20481234\"\r\n\"#\",\"Date Time, GMT+01:00\",\
         \"Temp, °C (LGR S/N: 20481234, SEN S/N: 20481234)\",\"Stopped (LGR S/N: 20481234)\"\r\n\
         1,03/01/26 10:00:00 AM,21.500,\r\n2,03/01/26 10:05:00 AM,,\r\n\
         3,03/01/26 10:10:00 AM,-3.250,\r\n4,03/01/26 10:11:07 AM,,Logged\r\n",
        "Temp, °C (LGR S/N: 20481234, SEN S/N: 20481234)",
    ),
    (
        "Zeit;Außentemperatur °C\r\n01.03.2026 10:00;21,5\r\n01.03.2026 10:05;#WERT!\r\n\
         01.03.2026 10:10;-3,25\r\nMittelwert;9,125\r\nErstellt am 2.3.2026;\r\n",
        "Außentemperatur °C",
    ),
    (
        "Heure;Température\n10:00;21,5\n10:05;#DIV/0!\n10:10;-3,25\n;\n3 lignes;\nExporté par;LibreOffice\n",
        "Température",
    ),
    ("Level\n21.5\n#DIV/0!\n-3.25\nEnd of data\n", "Level"),
    (
        "Level,Note\n21.5,a\nErr:502,b\n-3.25,c\n,checked\nNo more rows,\n",
        "Level",
    ),
];

#[test]
fn exports_of_the_usual_sources_are_read_as_they_are_meant() {
    for (text, heading) in EXPORTS {
        let column = format!("nodes.column={}", toml::Value::from(heading));
        let (latin_1, ..) = encoding_rs::WINDOWS_1252.encode(text);
        for csv in [text.as_bytes(), &latin_1] {
            let values = [Some(21.5), None, Some(-3.25), Some(21.5)];
            assert_eq!(samples(csv, &[&column], 4), values, "{text}");
        }
    }
}

#[test]
fn every_column_that_an_error_suggests_can_be_pasted() {
    for (text, heading) in EXPORTS {
        let misspelt = format!("{}x", &heading[..heading.len() - 1]);
        for wrong in [misspelt.as_str(), "nothing"] {
            let column = format!("nodes.column={}", toml::Value::from(wrong));
            let error = load(text, &[&column]).unwrap_err();
            let offered = (error.split_once("did you mean column = "))
                .or(error.split_once("to one of "))
                .map(|(_, offered)| offered.trim_end_matches('?'));
            let offered: toml::Value = format!("[{}]", offered.expect(&error)).parse().unwrap();
            let offered = offered.as_array().unwrap();
            assert!(offered.contains(&heading.into()), "{error}");
            for name in offered {
                load(text, &[&format!("nodes.column={name}")]).expect(&error);
            }
        }
    }
    let error = load(EXPORTS[0].0, &["nodes.column=state"]).unwrap_err();
    assert!(
        error.ends_with("one of \"sensor.bme280\", \"sensor.shed\""),
        "{error}"
    );
}

#[test]
fn a_loggers_floats_fit_the_default_payload_and_rounding_is_reported() {
    let floats = b"Temp (C)\n1204.31005859375\n0.10000000149011612\n";
    assert_eq!(samples(floats, &[], 2), [1204.31, 0.1].map(Some));
    let mixed = b"Temp (C)\n1204.31005859375\n-0.000250001\n";
    assert_eq!(samples(mixed, &[], 2), [1204.31, -0.00025].map(Some));
    let report = run(&load(mixed, &["nodes.payload=4"]).unwrap(), |_| {}).unwrap();
    assert!(
        report.to_string().contains("rounded to 6 decimals"),
        "{report}"
    );
}

#[test]
fn a_word_beside_a_value_does_not_hide_it() {
    for csv in [
        "note,time,Temp (C)\n,10:00,1\n,10:05,2\ndoor open,10:10,3\n",
        "place,Temp (C)\nPlot 1,1\nPlot 2,2\nBarn,3\n",
        "place,Temp (C)\n1,1\nBarn,2\n3,3\n",
    ] {
        assert_eq!(samples(csv.as_bytes(), &[], 3), [1.0, 2.0, 3.0].map(Some));
    }
}

#[test]
fn a_switchs_states_are_ones_and_zeros() {
    assert_eq!(
        samples(b"Temp (C)\non\nOFF\n", &[], 3),
        [1.0, 0.0, 1.0].map(Some)
    );
}

#[test]
fn a_scenario_in_latin_1_is_refused_unless_only_its_comments_show_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("site.toml");
    std::fs::write(&path, b"# 20 \xb0C\nduration = '1h'\nnodes = [{}]").unwrap();
    assert!(Scenario::load(&path, &[]).is_ok());
    std::fs::write(
        &path,
        b"# 20 \xb0C\nduration = '1h'\nnodes = [{ unit = '\xb0C' }]",
    )
    .unwrap();
    let error = Scenario::load(&path, &[]).unwrap_err().to_string();
    assert!(
        error.contains("line 3") && error.contains("save the file as UTF-8"),
        "{error}"
    );
}
