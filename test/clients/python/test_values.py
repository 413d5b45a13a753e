"""Durations, errors, YAML and merges of text, where Python has libraries or types of its own."""

import asyncio
import json
import math
import os
import pickle
import random
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import torpor
from torpor._branching.merge.lines import merge_text
from torpor._bus.address import Address, private_url
from torpor._bus.credentials import Access
from torpor._calls.commands import check
from torpor._templates.yaml_file import YamlFile
from torpor._values.duration import duration_ms, duration_text, to_time
from torpor._values.parsing import encode_body


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        ("1h30m", 5_400_000),
        ("30 s", 30_000),
        ("1.1h", 3_960_000),
        ("2 weeks and 1 day", 1_296_000_000),
        (" Never", math.inf),
        (timedelta(microseconds=1), 1),
    ],
)
def test_a_duration_is_taken_as_people_write_it(duration, expected):
    assert duration_ms(duration, "wait") == expected


@pytest.mark.parametrize("duration", [30, "30", "1M", "1m1h", "1y", "1,5s", timedelta(seconds=-1)])
def test_an_unclear_duration_is_refused(duration):
    with pytest.raises(torpor.TorporError, match="Invalid wait: use a duration"):
        duration_ms(duration, "wait")


def test_times():
    assert duration_text(timedelta(hours=1.5)) == "90m"
    assert to_time("2026-03-01", "at") == to_time("2026-03-01T01:00+01:00", "at")
    with pytest.raises(torpor.TorporError, match="with a zone"):
        to_time(datetime(2026, 3, 1), "at")


def test_an_error_survives_pickling():
    error = torpor.CommandExitError(torpor.CommandResult(3, None, False, False, "out", "", False))
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_an_identity_comes_whole_from_one_place():
    environment = {"NATS_USER": "ambient", "NATS_PASSWORD": "a"}
    assert Access(Address(), {}, environment).inbox_prefix == "_INBOX.ambient"
    access = Access(Address(user="token"), {}, environment)
    assert (access.token, access.user, access.password) == ("token", None, None)


def test_connecting_waits_while_torpor_up_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("TORPOR_HOME", str(tmp_path))
    start_time = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]
    (tmp_path / "up.starting").write_text(f"{os.getpid()} {start_time}\n")

    async def main():
        finding = asyncio.create_task(private_url())
        await asyncio.sleep(0)
        (tmp_path / "bus.json").write_text('{"format": 1, "url": "nats://new"}')
        (tmp_path / "up.starting").unlink()
        return await finding

    assert asyncio.run(main()) == "nats://new"


def read_yaml(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text, "utf-8")
    return YamlFile(tmp_path / "a.yaml").value


def test_yaml_keeps_values_as_typed(tmp_path):
    assert read_yaml(tmp_path, "a: &a {x: 007, y: no}\nb: {y: 1.10, <<: *a}")["b"] == {"x": "007", "y": "1.10"}
    assert read_yaml(tmp_path, '{\n\t"a": [1]\n}') == {"a": ["1"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 8000, "nested deeper"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "more values"),
        ("x" * 600_000, "over the limit of 512 KiB"),
        ("a: *b", "alias that cannot be resolved"),
        ("```yaml\na: 1\n```", "Line 1 .* Markdown code fence"),
        ("a: 1\n  b: secret", "not valid YAML at line 2"),
    ],
    ids=range(6),
)
def test_bad_yaml_is_refused_quickly(tmp_path, text, message):
    with pytest.raises(torpor.TorporError, match=message) as caught:
        read_yaml(tmp_path, text)
    assert "secret" not in str(caught.value)


def test_edits_to_different_lines_merge_and_keep_their_bytes():
    rng = random.Random(1)
    for _ in range(200):
        base = [b"%d\xe8\r\n" % number for number in range(20)]
        edits = {at: rng.choice([b"", b"new\n", b"two\nlines\n"]) for at in rng.sample(range(0, 20, 2), 4)}
        sides = [dict(list(edits.items())[:2]), dict(list(edits.items())[2:]), edits]
        ours, theirs, both = (b"".join(side.get(at, line) for at, line in enumerate(base)) for side in sides)
        assert merge_text(b"".join(base), ours, theirs) == (both, True)


def test_a_merge_that_would_take_minutes_is_given_up():
    assert merge_text(b"a\n" * 9000, b"b\n" + b"a\n" * 9000, b"a\n" * 9001) is None


def test_a_nested_option_is_sent_under_its_names_on_the_bus_and_only_as_given():
    body = check("vm.update", {"vm": "a", "agents": {"max_children": 3}, "env": {"my_name": "x"}})
    assert json.loads(encode_body(body, "body")) == {"vm": "a", "agents": {"maxChildren": 3}, "env": {"my_name": "x"}}
