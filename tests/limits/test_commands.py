"""The limits on the files that commands read, and on what they print."""

import json

import pytest

from support.limits import capped_tidings, covers
from support.server import MIB, lines
from support.subscriptions import Subscription


def sparse(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


@covers("A structured CloudEvent, or one event in a file")
def test_an_event_in_a_file_is_bounded_and_the_rest_is_read(tmp_path):
    path = tmp_path / "events.jsonl"
    envelope = '{"specversion":"1.0","data":{"n":1}}'
    path.write_text("\n".join(envelope.ljust(size) for size in (0, 24 * MIB + 1, 0)))
    done = capped_tidings("match", "--count", "n = 1", path)
    assert (done.returncode, done.stdout) == (2, "2\n")
    assert "line 2" in done.stderr
    assert "limit of 24 MiB" in done.stderr


@covers("A TOML file, for `apply` or `--config`")
@pytest.mark.parametrize("command", ["apply", "serve"])
def test_a_toml_file_is_bounded(server, tmp_path, command):
    path = sparse(tmp_path / "large.toml", b"#", 64 * MIB + 1)
    arguments = {
        "apply": ["--server", server.address, path],
        "serve": ["--listen", "127.0.0.1:0", "--data", tmp_path / "unused", "--config", path],
    }
    done = capped_tidings(command, *arguments[command])
    assert (done.returncode, "limit of 64 MiB" in done.stderr) == (2, True), done.stderr


@covers("A file that is one JSON array")
def test_a_file_that_is_one_array_is_bounded(tmp_path):
    path = sparse(tmp_path / "events.json", b"[\n", 1024 * MIB + 1)
    # It is read whole, into a buffer that doubles.
    done = capped_tidings("match", "n = 1", path, memory_mib=5 * 1024)
    assert (done.returncode, "limit of 1024 MiB" in done.stderr) == (2, True), done.stderr


@covers("Events that `match` sorts for a pattern")
def test_an_event_that_is_further_out_of_order_than_is_sorted_is_counted(tmp_path):
    path = tmp_path / "events.jsonl"
    with path.open("w") as file:
        for at in [*range(1, 34), 0]:
            file.write(f'{{"at":{at},"n":1,"pad":"{"x" * 8 * MIB * bool(at)}"}}\n')
    done = capped_tidings("match", "--time", "at", "CHANGED n", path)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert "did not see 1 event" in done.stderr
    assert "only 256 MiB are sorted" in done.stderr


@covers("Faults that are reported for one file")
def test_only_so_many_broken_lines_are_reported(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text("broken\n" * 150 + lines([{"n": 1}]))
    done = capped_tidings("match", "--count", "n = 1", path)
    *reports, last = done.stderr.splitlines()
    assert (done.returncode, done.stdout, len(reports)) == (2, "1\n", 100)
    assert "more lines are broken" in last


@covers("Faults that are reported for one file")
def test_only_so_many_faults_in_toml_are_reported(server, tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text("".join(f'[channels.c{n}]\nretention = "soon"\n' for n in range(23)))
    done = capped_tidings("apply", "--server", server.address, path)
    *reports, last = done.stderr.splitlines()
    assert (done.returncode, len(reports), last.endswith("and 3 more")) == (2, 20, True)


@covers("What `why` shows of a field")
def test_why_shows_only_the_start_of_an_array_or_a_text(tmp_path):
    path = tmp_path / "event.json"
    path.write_text(json.dumps({"list": list(range(11)), "text": "x" * 81}))
    shown = capped_tidings("why", "list = 99 OR text = 'y'", path).stdout
    assert "[0, 1, 2, 3, 4, 5, 6, 7, and 3 more]" in shown
    assert f"'{'x' * 80}…'" in shown


@covers("The last column of a `list`")
def test_a_long_cell_is_cut(server):
    where = f"text = '{'x' * 92}'"
    Subscription(server, where=where)
    arguments = ["subscriptions", "list", "--server", server.address]
    cell = capped_tidings(*arguments).stdout.splitlines()[1].split("  ")[-1].strip()
    assert (len(cell) <= 101, cell[:99], cell[-1]) == (True, where[:99], "…")
    assert json.loads(capped_tidings(*arguments, "--json").stdout)["where"] == where
