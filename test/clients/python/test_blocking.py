"""What only Python has: threads, Ctrl-C, cancellation and file objects. python.long.js gives it a bus and a host."""

import asyncio
import io
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import torpor

MARKED = "echo $$ >/tmp/pid; echo begun; exec sleep 600"


@pytest.fixture(scope="module")
def client():
    with torpor.connect() as connected:
        connected.create("box", keepalive=timedelta(hours=1), cwd=Path("/tmp"), checkpoint="never")
        yield connected


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_killed(client):
    return client.exec("box", "kill -0 $(cat /tmp/pid)").exit_code != 0


def interrupt(statement):
    """Runs a statement in a program of its own, and presses Ctrl-C once that has printed "begun"."""
    start = f"import torpor; client = torpor.connect(); vm = client.vm('box'); MARKED = {MARKED!r}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", f"{start}\n{statement}"], text=True, **pipes) as program:
        try:
            assert program.stdout.readline() == "begun\n"
            program.send_signal(signal.SIGINT)
            assert program.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
        finally:
            program.kill()


def test_many_threads_share_a_client(client):
    def round_trip(number):
        client.vm("box").files.write(f"n{number}", str(number))
        return int(client.vm("box").files.read(f"n{number}"))

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(round_trip, range(64))) == list(range(64))


def test_the_sync_client_works_inside_a_running_loop(client):
    async def cell():
        with torpor.connect() as inner:
            return inner.get("box").keepalive

    assert asyncio.run(cell()) == "1h"


def test_a_listener_runs_on_the_waiting_thread_and_may_call_the_client(client):
    heard = []
    client.vm("box").commands.run(
        "pwd", on_stdout=lambda text: heard.append((text, threading.get_ident(), client.get("box").name))
    )
    assert heard == [("/tmp\n", threading.get_ident(), "box")]


def test_a_listener_that_raises_kills_its_command(client):
    with pytest.raises(ZeroDivisionError):
        client.vm("box").commands.run(MARKED, on_stdout=lambda _: 1 / 0)
    assert is_killed(client)


def test_an_async_listener_is_refused_by_the_sync_client(client):
    with pytest.raises(torpor.TorporError, match=r"use torpor\.aio"):
        client.vm("box").commands.run("true", on_stdout=asyncio.sleep)


@pytest.mark.parametrize("statement", ["vm.commands.run(MARKED, on_stdout=print)", "client.exec_live('box', MARKED)"])
def test_ctrl_c_kills_the_command(client, statement):
    interrupt(statement)
    until(lambda: is_killed(client))


@pytest.mark.parametrize("call", ["commands.run(MARKED, on_stdout=hang)", "files.upload(LARGE, 'x', on_progress=hang)"])
def test_ctrl_c_reaches_a_listener_that_hangs(client, call, tmp_path):
    # A small file would be sent whole before the first report of progress, and so could arrive in spite of Ctrl-C.
    (large := tmp_path / "large").write_bytes(os.urandom(3 << 20))
    hang = "def hang(_): print('begun'); threading.Event().wait()"
    interrupt(f"import threading\nLARGE = {str(large)!r}\n{hang}\nvm.{call}")
    assert not client.vm("box").files.exists("x")


def test_ctrl_c_rolls_an_attempt_back(client):
    interrupt("with vm.attempt(): vm.files.write('undone', ''); vm.commands.run(MARKED, on_stdout=print)")
    assert not client.vm("box").files.exists("undone")


def test_ctrl_c_deletes_the_branches_of_a_race(client):
    interrupt("vm.race(count=1, run=lambda branch: branch.commands.run(MARKED, on_stdout=print), score='true')")
    assert [vm.name for vm in client.list()] == ["box"]


def test_ctrl_c_ends_a_loop_over_events(client):
    interrupt("for _ in client.events(last=1, follow=True): print('begun')")


def test_cancelling_a_task_kills_its_command(client):
    async def main():
        async with torpor.aio.connect() as inner:
            begun = asyncio.Event()
            running = asyncio.create_task(inner.vm("box").commands.run(MARKED, on_stdout=lambda _: begun.set()))
            await begun.wait()
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
            assert is_killed(client)

    asyncio.run(main())


def test_files_and_iterators_are_input_and_output(client):
    files, data = client.vm("box").files, os.urandom(600_000)
    files.write(Path("a"), io.BytesIO(data))
    files.write("b", files.read("a", format="stream"))
    assert files.read("b", format="bytes") == data
    with pytest.raises(ZeroDivisionError):
        files.write("b", (bytes(1 // count) for count in (1, 0)))
    assert files.get_info("b").size == len(data)
    text = io.StringIO()
    client.exec_live("box", "cat", stdin=io.StringIO("é\n"), stdout=text)
    assert text.getvalue() == "é\n"


def test_a_dropped_stream_lets_the_vm_sleep(client):
    client.vm("box").files.read("/dev/zero", format="stream")
    assert client.evict("box", wait="30s").state == "hibernated"


def test_a_forked_process_is_told_to_connect_again(client):
    program = """if True:
        import os, torpor
        client = torpor.connect()
        if os.fork() == 0:
            try:
                client.list()
            except torpor.TorporError as error:
                print(error, torpor.connect().get("box").name, flush=True)
            os._exit(0)
        os.wait()
    """
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60).stdout
    assert said.endswith("Connect after the fork. box\n")
