import contextlib
import json
import sqlite3

import pytest
from collector.gateway import Gateway


@pytest.fixture
def gateway():
    with contextlib.closing(Gateway()) as gateway:
        yield gateway


@pytest.fixture
def db(tmp_path):
    return tmp_path / "readings.db"


@pytest.fixture
def collect(start, gateway, db):
    """collect(...) starts the collector on `db`, connected to `gateway`."""
    return lambda *args, **options: start(
        "collect", "--via", gateway.uri, "--db", db, *args, **options
    )


@pytest.fixture
def sql(db):
    """sql(query) gives the rows that another program's SQLite finds in `db`."""

    def run(query):
        with contextlib.closing(sqlite3.connect(db, timeout=60)) as connection, connection:
            return connection.execute(query).fetchall()

    return run


@pytest.fixture
def exported(lora_icn, db):
    """exported(...) gives the objects of `lora-icn export`."""

    def run(*args):
        result = lora_icn("export", "--db", db, "--format", "jsonl", *args)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run


@pytest.fixture
def status(lora_icn, db):
    return lambda: json.loads(lora_icn("status", "--db", db, "--json").stdout)
