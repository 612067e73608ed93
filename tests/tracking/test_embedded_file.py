"""`mlflow.db` after a move, a bad copy or an upgrade of MLflow."""

import gzip
import sqlite3
from contextlib import closing
from importlib import resources
from pathlib import Path

import pytest
from support.commands import mlflow_runs
from support.tracking import NOTE, by_name, made_up, sync

from tal_study.cli import main
from tal_study.data.cache import cache_home
from tal_study.tracking.sqlite import sqlite_uri

DATABASE = Path("out/mlflow.db")


@pytest.fixture
def noted(embedded):
    made_up()
    sync()
    client, runs = mlflow_runs("out")
    for run in runs:
        client.set_tag(run.info.run_id, NOTE, "mine")


def notes(path="out"):
    return [run.data.tags.get(NOTE) for run in by_name(path=path).values()]


def execute(statement, database=DATABASE):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_a_moved_folder_keeps_its_artifacts_and_the_users_notes(noted):
    moved = Path("out").rename("at home? 100% #2")
    assert sync(moved) == [] and notes(moved) == ["mine"] * 6
    client, (run, *_) = mlflow_runs(moved)
    assert '"done"' in Path(client.download_artifacts(run.info.run_id, "result.json", ".")).read_text()
    assert not Path("out").exists()


def test_an_empty_file_is_rebuilt():
    made_up()
    DATABASE.touch()
    assert sync() == [] and len(by_name()) == 6


@pytest.mark.parametrize("share", [0.5, 1])
def test_the_caches_empty_store_holds_nothing_of_another_study_and_may_be_damaged(share):
    made_up(out="first")
    sync("first")
    (spare,) = cache_home().glob("mlflow-*")
    whole = spare.read_bytes()
    spare.write_bytes(whole[: int(len(whole) * share)])
    made_up(seeds=[0])
    assert sync() == [] and execute("SELECT count(*) FROM runs") == [(6,)]
    assert gzip.decompress(spare.read_bytes()).startswith(b"SQLite")


def test_an_earlier_copy_that_is_put_back_catches_up(noted):
    earlier = DATABASE.read_bytes()
    made_up(seeds=[0, 1, 2])
    sync()
    DATABASE.write_bytes(earlier)
    assert sync() == [] and sorted(notes(), key=bool) == [None] * 3 + ["mine"] * 6


@pytest.mark.parametrize("kept", [10, 100_000])
def test_a_damaged_file_is_left_alone_and_the_advice_says_what_it_holds(noted, kept, capsys):
    damaged = DATABASE.read_bytes()[:kept]
    DATABASE.write_bytes(damaged)
    assert main(["ui", "out", "--no-browser"]) == 2
    for message in (capsys.readouterr().err, sync()[0]):
        assert "only copy of notes" in message and "move it aside" in message and "delete" not in message
    assert DATABASE.read_bytes() == damaged


def test_an_older_schema_is_backed_up_and_migrated(noted):
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(resources.files("mlflow.store") / "db_migrations"))
    config.set_main_option("sqlalchemy.url", sqlite_uri(DATABASE.resolve()).replace("%", "%%"))
    newest = execute("SELECT * FROM alembic_version")
    command.downgrade(config, "-1")
    older = DATABASE.read_bytes()
    (message,) = sync()
    (backup,) = Path("out").glob("mlflow-*.db")
    assert backup.name in message and backup.read_bytes() == older
    assert execute("SELECT * FROM alembic_version") == newest != execute("SELECT * FROM alembic_version", backup)
    assert notes() == ["mine"] * 6 and sync() == []


def test_a_later_schema_is_left_alone(noted, capsys):
    execute("UPDATE alembic_version SET version_num = 'yet to come'")
    before = DATABASE.read_bytes()
    assert main(["ui", "out", "--no-browser"]) == 2
    assert "Upgrade MLflow" in capsys.readouterr().err and "Upgrade MLflow" in sync()[0]
    assert DATABASE.read_bytes() == before
