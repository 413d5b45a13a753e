"""Keeps UTF-8 characters whole, in output that comes in pieces or that begins in the middle."""

MAX_CONTINUATION_BYTES = 3


class WholeCharacters:
    """Cuts one stream's bytes anew, so that no piece begins or ends inside a character."""

    def __init__(self) -> None:
        self.unfinished = b""
        self._may_drop_bytes = 0

    def restart(self, lead: bytes, is_after_loss: bool) -> None:
        """The stream goes on from another place. If what came before is lost, so is the rest of its last character."""
        self.unfinished = lead[-MAX_CONTINUATION_BYTES:]
        self._may_drop_bytes = MAX_CONTINUATION_BYTES if is_after_loss and not self.unfinished else 0

    def add(self, data: bytes) -> bytes:
        while self._may_drop_bytes and data:
            is_continuation = data[0] & 0xC0 == 0x80
            data, self._may_drop_bytes = (data[1:], self._may_drop_bytes - 1) if is_continuation else (data, 0)
        data = self.unfinished + data
        end = len(data) - unfinished_bytes(data)
        self.unfinished = data[end:]
        return data[:end]

    def end(self) -> bytes:
        """Gives up the bytes of a character that was never finished."""
        rest, self.unfinished = self.unfinished, b""
        return rest


def unfinished_bytes(data: bytes) -> int:
    """Counts the bytes at the end that are the start of an incomplete character."""
    for back, byte in enumerate(reversed(data[-MAX_CONTINUATION_BYTES:]), 1):
        if byte < 0x80:
            break
        if byte >= 0xC0:
            return back if back < (4 if byte >= 0xF0 else 3 if byte >= 0xE0 else 2) else 0
    return 0
