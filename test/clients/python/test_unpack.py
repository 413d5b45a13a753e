"""An archive from a guest writes nothing outside its folder, whatever it holds."""

import asyncio
import stat

import pytest

from torpor import TorporError
from torpor._tunnel.packets import ProtocolError
from torpor._tunnel.records import RecordReader, encode_record
from torpor._workbench import local_files
from torpor._workbench.file_calls import read_listing
from torpor._workbench.unpack import Unpacker


def file(name, data=b"x", mode=0o644, size=1):
    extent = encode_record({"offset": 0, "length": len(data)}) + data
    return encode_record({"name": name, "mode": stat.S_IFREG | mode, "size": size}) + extent + encode_record({})


def link(name, target):
    return encode_record({"name": name, "mode": stat.S_IFLNK | 0o777, "target": target})


def hard_link(name, original):
    return encode_record({"name": name, "mode": stat.S_IFREG | 0o644, "link": original})


def reader_of(data):
    pieces = (data[at : at + 7] for at in range(0, len(data), 7))
    return RecordReader(lambda: asyncio.sleep(0, next(pieces, b"")))


@pytest.fixture
def unpack(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "outside").write_text("safe")
    yield lambda data: asyncio.run(
        Unpacker(reader_of(data), 10_000, lambda _: asyncio.sleep(0)).unpack_folder(str(tmp_path / "in"))
    )
    assert sorted(each.name for each in tmp_path.iterdir()) == ["in", "outside"]
    assert (tmp_path / "outside").read_text() == "safe"
    assert not list(tmp_path.rglob(".torpor-*"))


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (file("../outside"), "forbidden"),
        (file(""), "forbidden"),
        (link("up", "..") + file("up/outside"), "forbidden"),
        (hard_link("a", "../outside"), "forbidden"),
        (file("a") + link("a", "../outside") + hard_link("b", "a"), "forbidden"),
        (file("a", size=10_001), "too_large"),
        (file("a", size=6000) + hard_link("b", "a"), "too_large"),
        (link("a", "b") * 2000, "too_large"),
    ],
    ids=range(8),
)
def test_a_bad_archive_is_refused(unpack, data, code):
    with pytest.raises(TorporError) as caught:
        unpack(data)
    assert caught.value.code == code


def test_an_absolute_name_is_refused(unpack, tmp_path):
    with pytest.raises(TorporError, match="leads out of the folder"):
        unpack(file(str(tmp_path / "outside")))


@pytest.mark.parametrize("data", [file("a", b"xx"), file("a")[:-5], file("a\0"), link("a", "")], ids=range(4))
def test_a_broken_archive_leaves_no_file(unpack, tmp_path, data):
    with pytest.raises(ProtocolError):
        unpack(data)
    assert not list((tmp_path / "in").iterdir())


def test_a_file_replaces_a_link_and_loses_its_set_id_bits(unpack, tmp_path):
    unpack(link("a", "../outside") + file("a", mode=0o6700))
    assert (tmp_path / "in/a").lstat().st_mode == stat.S_IFREG | 0o700


@pytest.mark.parametrize("name", ["..\\outside", "c:x", "aux.c", "a."])
def test_windows_refuses_names_that_it_would_misread(unpack, monkeypatch, name):
    monkeypatch.setattr(local_files, "IS_WINDOWS", True)
    with pytest.raises(TorporError, match="Windows does not allow"):
        unpack(file(name))


@pytest.mark.parametrize("names", [["../a"], ["/a"], ["a", "a"], ["a", "a/b"]])
def test_a_listing_stays_inside_its_folder(names):
    with pytest.raises(ProtocolError):
        asyncio.run(read_listing(reader_of(b"".join(link(name, "x") for name in names)), "."))
