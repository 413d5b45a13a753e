"""Reads a file that a person wrote, in YAML or JSON. An error names the place, and quotes none of the text."""

import re
from pathlib import Path

import yaml

from torpor._errors import TorporError
from torpor._generated.contract import LIMITS
from torpor._values.parsing import decode_text

PASTE_MISTAKES = {
    r"^```": "a Markdown code fence. Remove the lines that start with ```",
    r"^[ -]*(\w[\w.-]*:)?[\xa0\u1680\u2000-\u200a\u202f\u205f\u3000]": (
        "a no-break or wide space where YAML needs a plain one. Type it again"
    ),
}


class YamlFile:
    """Every value is the text that was typed, so that 1.10 and 007 stay as they are. A host reads the numbers.

    It is built from the parser's events, so that the limits apply before a deep or repeating document is expanded.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            data = file.read(LIMITS.settings_bytes + 1)
        if len(data) > LIMITS.settings_bytes:
            problem = f"{path} is over the limit of {LIMITS.settings_bytes // 1024} KiB for a file of settings."
            raise TorporError("too_large", f"{problem} Check the path, and keep large content in files of its own.")
        self._text = decode_text(data, str(path))
        self._events = (each for each in yaml.parse(self._text, yaml.CBaseLoader) if not is_frame(each))
        self._anchors: dict[str, tuple[object, int, int]] = {}
        self._lines: dict[str, int] = {}
        self._values = self._marks = self._deepest = 0
        try:
            self.value = self._build(first, ()) if (first := next(self._events, None)) else {}
            if second := next(self._events, None):
                raise self._invalid(second.start_mark, "multiple docs")
        except yaml.YAMLError as error:
            # The parser reads ahead, and so can meet its own, higher limit first.
            if "nesting depth" in str(error):
                self._count(0, LIMITS.depth + 1)
            raise self._invalid(
                getattr(error, "problem_mark", None), getattr(error, "problem", "bad character")
            ) from None

    def explain(self, problem: str) -> TorporError:
        """The error for a fault in the content, with the line of the first field that `problem` quotes."""
        field = next((name for name in re.findall(r'"([^"]+)"', problem) if name in self._lines), None)
        place = f"{self.path}, line {self._lines[field]}" if field else self.path
        return self._paste_mistake() or TorporError("invalid_request", f"Invalid {place}: {problem}")

    def _build(self, event: yaml.Event, place: tuple[str, ...]) -> object:
        anchor: str | None = getattr(event, "anchor", None)
        self._marks += anchor is not None
        if isinstance(event, yaml.AliasEvent):
            if anchor is None or anchor not in self._anchors:
                problem = f"{self.path} has an alias that cannot be resolved."
                raise TorporError("invalid_request", f'{problem} Quote any value that starts with "*".')
            value, values, depth = self._anchors[anchor]
            self._count(values, len(place) + depth)
            return value
        values_before, deepest_before, self._deepest = self._values, self._deepest, 0
        self._count(1, len(place))
        if isinstance(event, yaml.ScalarEvent):
            value = event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            items: list[object] = []
            value = items
            while not isinstance(inner := next(self._events), yaml.SequenceEndEvent):
                items.append(self._build(inner, (*place, str(len(items)))))
        else:
            value = self._build_mapping(place)
        if anchor is not None:
            self._anchors[anchor] = (value, self._values - values_before, self._deepest - len(place))
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _build_mapping(self, place: tuple[str, ...]) -> dict[str, object]:
        own: dict[str, object] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key := self._build(event, (*place, "")), str) or key in own:
                raise self._invalid(event.start_mark, "duplicate key" if isinstance(key, str) else "a key must be text")
            self._values -= 1
            self._lines[".".join((*place, key))] = event.start_mark.line + 1 if event.start_mark else 1
            own[key] = self._build(next(self._events), (*place, key))
        merged = own.pop("<<", [])
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, dict):
                raise self._invalid(event.start_mark, 'only a map can be merged with "<<"')
            own |= {key: value for key, value in source.items() if key not in own}
        return own

    def _count(self, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > LIMITS.depth:
            excess = f"is nested deeper than the limit of {LIMITS.depth} levels, so flatten it"
        elif self._marks > LIMITS.yaml_aliases:
            excess = f"has more anchors and aliases than the limit of {LIMITS.yaml_aliases}, so write some values out"
        elif self._values > LIMITS.values:
            excess = f"has more values than the limit of {LIMITS.values}, so make it smaller"
        else:
            return
        raise TorporError("too_large", f"{self.path} {excess}.")

    def _invalid(self, mark: object, kind: str) -> TorporError:
        place = f"line {getattr(mark, 'line', 0) + 1}, column {getattr(mark, 'column', 0) + 1}"
        message = f"{self.path} is not valid YAML at {place} ({kind}). Check the indents and quotes there."
        return self._paste_mistake() or TorporError("invalid_request", message)

    def _paste_mistake(self) -> TorporError | None:
        """A text that was pasted from a web page or a chat fails in ways that YAML's own error does not show."""
        for pattern, fault in PASTE_MISTAKES.items():
            if found := re.search(pattern, self._text, re.MULTILINE):
                line = self._text.count("\n", 0, found.start()) + 1
                return TorporError("invalid_request", f"Line {line} of {self.path} has {fault}.")
        return None


def is_frame(event: yaml.Event) -> bool:
    return isinstance(
        event, yaml.StreamStartEvent | yaml.StreamEndEvent | yaml.DocumentStartEvent | yaml.DocumentEndEvent
    )
