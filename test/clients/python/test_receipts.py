"""A write counts as stored only once its receipt has a sequence."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from torpor import TorporError
from torpor._bus.dial import ServerInfo
from torpor._bus.jetstream import submit


def submit_to_server_that_answers(*answers):
    """Returns the message id of each try."""
    ids = []

    async def request(_subject, _data, headers):
        ids.append(headers["Nats-Msg-Id"])
        return SimpleNamespace(data=json.dumps(answers[len(ids) - 1]).encode())

    bus = SimpleNamespace(request=request, nats=SimpleNamespace(info=ServerInfo(cluster="c")))
    asyncio.run(submit(bus, "vm.inbox.a", b"", {}, signed=False))
    return ids


def test_a_write_is_repeated_under_one_id_until_it_has_a_sequence():
    in_flight = {"error": {"code": 409, "err_code": 10158}}
    ids = submit_to_server_that_answers({"seq": 0, "duplicate": True}, in_flight, {"seq": 7, "duplicate": True})
    assert (len(ids), len(set(ids))) == (3, 1)


@pytest.mark.parametrize(
    ("description", "code"), [("no space left on device", "disk_full"), ("maximum bytes exceeded", "queue_full")]
)
def test_a_full_disk_is_told_from_a_full_stream(description, code):
    with pytest.raises(TorporError) as caught:
        submit_to_server_that_answers({"seq": 0, "error": {"code": 503, "err_code": 10077, "description": description}})
    assert (caught.value.code, caught.value.retryable) == (code, True)
