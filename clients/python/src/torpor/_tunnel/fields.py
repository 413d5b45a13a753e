"""Named values, as a tunnel's requests and results carry them. They are not JSON, because a file's name is bytes."""

import re
from collections.abc import Mapping, Sequence

from torpor._tunnel.packets import ProtocolError
from torpor._values.names import to_utf8

Value = str | int | bytes
FieldsInput = Mapping[str, Value | Sequence[Value] | None]
"""A list repeats its key. True is sent as "1". False and None are left out."""
SAFE_INTEGER = 2**53 - 1


def encode_fields(fields: FieldsInput) -> bytes:
    pieces = []
    for key, given in fields.items():
        if given is None or given is False:
            continue
        for value in [given] if isinstance(given, Value) else given:
            data = value if isinstance(value, bytes) else to_utf8(value if isinstance(value, str) else f"{value:d}")
            pieces += [bytes([len(key)]), key.encode(), len(data).to_bytes(4, "little"), data]
    return b"".join(pieces)


class Fields:
    """What a guest sent. It is not trusted, so each value is checked as it is read."""

    def __init__(self, data: bytes) -> None:
        self.values: dict[str, list[bytes]] = {}
        at = 0
        while at < len(data):
            key_end = at + 1 + data[at]
            start = key_end + 4
            end = start + int.from_bytes(data[key_end:start], "little")
            if end > len(data):
                raise ProtocolError("a field is cut short")
            self.values.setdefault(data[at + 1 : key_end].decode("latin-1"), []).append(data[start:end])
            at = end

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def data(self, key: str, default: bytes | None = None) -> bytes:
        found = self.values.get(key, [] if default is None else [default])
        if len(found) != 1:
            raise wrong_field(key)
        return found[0]

    def text(self, key: str, pattern: str = "(?s).*") -> str:
        if not re.fullmatch(pattern, text := self.data(key).decode(errors="replace")):
            raise wrong_field(key)
        return text

    def path(self, key: str, default: bytes | None = None) -> str:
        """Each byte that is not part of a character stands as a lone surrogate, so every name survives as text."""
        return self.data(key, default).decode(errors="surrogateescape")

    def number(self, key: str, default: int | None = None, least: int = 0, most: int = SAFE_INTEGER) -> int:
        if default is not None and key not in self:
            return default
        if not least <= (number := int(self.text(key, "-?[0-9]{1,21}"))) <= most:
            raise wrong_field(key)
        return number


def wrong_field(key: str) -> ProtocolError:
    return ProtocolError(f'the field "{key}" is missing or wrong')
