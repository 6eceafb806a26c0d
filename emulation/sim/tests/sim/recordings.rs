//! Nodes that replay a CSV file.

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

/// The values that arrive, or the error.
fn replay(csv: impl AsRef<[u8]>, settings: &[&str]) -> Result<Vec<i16>, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("values.csv"), csv).unwrap();
    let path = folder.path().join("site.toml");
    std::fs::write(&path, SCENARIO).unwrap();
    let settings = Vec::from_iter(settings.iter().map(ToString::to_string));
    let scenario = Scenario::load(&path, &settings).map_err(|error| error.to_string())?;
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
fn values_arrive_in_order_and_a_gap_is_no_zero() {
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
fn a_doubtful_file_is_refused_with_the_cause() {
    for (csv, message) in [
        ("t;Temp (C)\n1;1.234\n2;5\n", "\"1.234\" in row 2 may have"),
        ("t,Temp (C)\n1,\"1,234\"\n", "set decimal ="),
        ("t,Temp (C)\n1,21,5\n", "row 2 does not fit the headings"),
        ("Temp (C),t\n1,\"a\n2,b\n", "close each quote"),
        ("t;Temp (C)\n1;21.5\n2;21,5\n", "row 3 has \"21,5\""),
        ("t,Temp (C)\n\n1,21.5 C\n", "row 3 has \"21.5 C\""),
        ("t,Temp (C)\n1,400.25\n", "raise `payload`"),
        ("t,Temp (C)\n1,\n", "has no numbers"),
        ("Temp (C),temp c\n1,2\n", "two columns"),
        ("t,Temp (F)\n1,2\n", "did you mean column = \"Temp (F)\"?"),
        ("t,rain\n1,2\n", "one of \"t\", \"rain\""),
        ("", "no row has headings"),
    ] {
        let error = replay(csv, &[]).unwrap_err();
        assert!(error.contains(message), "{csv:?}: {error}");
    }
    let doubtful = "t;Temp (C)\n1;1.234\n";
    assert_eq!(replay(doubtful, &["nodes.decimal=,"]).unwrap()[0], 1234);
    assert!(replay(CLEAN, &["nodes.values=absent.csv"]).is_err());
}
