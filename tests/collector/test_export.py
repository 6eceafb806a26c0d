import csv
import io
import json
import re

import pytest
from collector.gateway import node_health, reading
from support import ROOT

MARCH = 1_740_787_200_000  # 2025-03-01
HOUR = 3_600_000


@pytest.fixture(autouse=True)
def readings(collect, gateway):
    collect()
    gateway.push(
        *(
            reading(f"/lora/{node}/temp/{n}", -150 * n, MARCH + 12 * HOUR * n)
            for n in (3, 0, 2, 1)
            for node in ("n2", "n1")
        ),
        reading("/lora/n3/note/0", '=HYPERLINK("x"),\n"y"', unit="@unit"),
        node_health("/lora/n1/health/0", temp=(0, 4), supply_mv=2950),
    )


def test_readings_are_chosen_by_node_stream_and_time(exported):
    def names(*args):
        return [row["name"].removeprefix("/lora/") for row in exported(*args)]

    assert names()[:5] == ["n1/temp/0", "n1/temp/1", "n1/temp/2", "n1/temp/3", "n2/temp/0"]
    day = ["--from", "2025-03-01", "--to", "2025-03-02"]
    assert names("--node", "/lora/n2", *day) == ["n2/temp/0", "n2/temp/1"]
    assert names("--node", "n1,n2", "--from", "2025-03-02T13:00+01:00") == [
        "n1/temp/3",
        "n2/temp/3",
    ]
    for offset in "+0100", "+01", " +01:00":
        assert names("--node", "n1", "--to", f"2025-03-01 13:00{offset}") == ["n1/temp/0"]
    for ago in "-6h", "6h ago", "now-6h":
        assert names("--from", ago, "--to", "now") == ["n3/note/0"]
    assert names("--from", "6h") == names("--stream", "note") == ["n3/note/0"]
    [health] = exported("--stream", "health")
    assert health["value"]["supply_mv"] == 2950


def test_csv_has_the_same_fields_as_json_and_no_formula(lora_icn, db, exported, tmp_path):
    rows = list(csv.DictReader(io.StringIO(lora_icn("export", "--db", db).stdout)))
    assert list(rows[0]) == list(exported()[0])
    assert (rows[1]["value"], rows[1]["unit"], rows[1]["raw"]) == ("-1.5", "°C", "0xff6a")
    assert (rows[-1]["value"], rows[-1]["unit"]) == ('\'=HYPERLINK("x"),\n"y"', "'@unit")

    lora_icn("export", "--db", db, "--bom", "--out", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbfname,site,")
    lora_icn("export", "--db", db, "--out", tmp_path / "a.JSONL")
    assert (tmp_path / "a.JSONL").read_text().startswith('{"name":')


def test_a_mistake_gets_its_remedy_and_writes_nothing(lora_icn, db, exported, tmp_path):
    for args, remedy in [
        (["--db", db, "--node", "n9", "--out", tmp_path / "new"], "`lora-icn status` lists"),
        (["--db", db, "--stream", "Temp"], 'no stream "Temp"'),
        (["--db", db, "--from", "01/03/2025"], "write a day (2026-03-01)"),
        (["--db", db, "--from", "2025-03-01", "--to", "2025-03-01"], "give the next as --to"),
        (["--db", db, "--out", db], "choose another name"),
        (["--db", tmp_path], "name another file"),
        (["--db", tmp_path / "new"], "makes one"),
    ]:
        result = lora_icn("export", *args)
        assert (result.returncode, result.stdout) == (2, "")
        assert remedy in result.stderr
    assert not (tmp_path / "new").exists()
    assert len(exported()) == 9


def test_the_manuals_query_and_backup_work_while_the_collector_runs(
    sql, exported, lora_icn, tmp_path
):
    page = (ROOT / "docs/reference/collector.md").read_text()
    query = re.search(r"```sql\n(.*?)```", page, re.DOTALL)[1]
    query = query.replace("$__from", str(MARCH + HOUR)).replace("$__to", str(MARCH + 13 * HOUR))
    noon = (MARCH + 12 * HOUR) // 1000
    assert sorted(sql(query)) == [(noon, "n1", -1.5), (noon, "n2", -1.5)]
    assert not [step for step in sql(f"EXPLAIN QUERY PLAN {query}") if "SCAN samples" in step[3]]

    sql(f"VACUUM INTO '{tmp_path}/backup.db'")
    copy = lora_icn("export", "--db", tmp_path / "backup.db", "--format", "jsonl").stdout
    assert [json.loads(line) for line in copy.splitlines()] == exported()
