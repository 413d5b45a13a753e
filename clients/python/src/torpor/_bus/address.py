"""Finds the URL of the bus, and parses it."""

import asyncio
import os
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from torpor._errors import TorporError
from torpor._values.model import Model
from torpor._values.parsing import MIB, parse_stored

POLL_SECONDS = 0.1
# A first start builds the guest's image, which takes minutes.
WAIT_MINUTES = 10
# The server of `torpor up` does not start with less.
MIN_FREE_BYTES = 16 * MIB


class BusFile(Model):
    url: str


@dataclass
class Address:
    servers: list[str] = field(default_factory=list)
    """Each is `host:port`, without credentials, so it can be shown."""
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    needs_tls: bool = False


def torpor_home() -> Path:
    data_home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(os.environ.get("TORPOR_HOME") or Path(data_home) / "torpor").absolute()


def explicit_url(url: str | None) -> str | None:
    """The argument, else `NATS_URL`. None means the bus of `torpor up`."""
    return (url or "").strip() or os.environ.get("NATS_URL", "").strip() or None


async def private_url() -> str:
    """The URL of the bus of `torpor up`. Waits for it if it is starting."""
    home = torpor_home()
    deadline = time.monotonic() + WAIT_MINUTES * 60
    while is_starting(home):
        if time.monotonic() > deadline:
            message = f'"torpor up" is not ready after {WAIT_MINUTES} minutes. Its output says what it is doing.'
            raise TorporError("bus_unavailable", message)
        await asyncio.sleep(POLL_SECONDS)
    file = home / "bus.json"
    try:
        return parse_stored(BusFile, file.read_bytes(), f"file {file}").url
    except FileNotFoundError:
        remedy = f"If it is running, set TORPOR_HOME to its folder, as it is not in {home}."
        message = f'No bus was found. Start one with "torpor up", or set NATS_URL. {remedy}'
    except OSError as error:
        message = f'Cannot read {file} ({error.strerror}). Run as the user of "torpor up", or set NATS_URL.'
    raise TorporError("bus_unavailable", message)


def is_starting(home: Path) -> bool:
    """While `torpor up` starts, a file names its process by id and start time, because ids are reused."""
    try:
        pid, start_time = (home / "up.starting").read_text().split()
        fields = Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()
    except (OSError, ValueError):
        return False
    return fields[0] != "Z" and fields[19] == start_time


def is_home_full() -> bool:
    return shutil.disk_usage(torpor_home()).free < MIN_FREE_BYTES


def parse_address(urls: str) -> Address:
    """Reads a comma-separated list of `nats://user:password@host:port`."""
    address = Address()
    for text in map(str.strip, urls.split(",")):
        try:
            url = urlsplit(text if "://" in text else f"nats://{text}")
            if url.scheme not in ("nats", "tls") or not url.hostname or " " in url.hostname:
                raise ValueError
            host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
            address.servers.append(f"{host}:{url.port or 4222}")
        except ValueError:
            message = "The address of the bus is not valid. Write it as nats://user:password@host:4222."
            raise TorporError("invalid_request", message) from None
        address.needs_tls |= url.scheme == "tls"
        if url.username:
            address.user, address.password = unquote(url.username), unquote(url.password or "") or None
    return address
