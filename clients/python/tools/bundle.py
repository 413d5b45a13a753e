"""Joins the documents of schemas/json/ into bundles whose definitions have the names that Python should see."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_snake

Schema = dict[str, Any]

FOLDER = Path(__file__).parents[3] / "schemas/json"
CONSTRAINTS = {"pattern", "allOf", "propertyNames", "minLength", "maxLength", "minItems", "maxItems"}
CONSTRAINTS |= {"minimum", "maximum"}
# The keyword arguments of a method: its command, and the fields that the method takes in another way.
METHOD_OPTIONS = {
    "CreateOptions": ("vm.create", {"vm"}),
    "UpdateOptions": ("vm.update", {"vm"}),
    "ForkOptions": ("vm.fork", {"vm", "snapshot"}),
    "BranchOptions": ("vm.fork", {"vm", "snapshot", "count", "names", "deleteAfter", "snapshotTtl"}),
    "PromoteOptions": ("vm.promote", {"vm", "fork"}),
    "RestoreOptions": ("vm.restore", {"vm", "at"}),
    "EvictOptions": ("vm.evict", {"vm"}),
    "SnapshotOptions": ("snapshot.take", {"vm", "snapshot"}),
    "UrlOptions": ("vm.link", {"vm", "port"}),
    "JudgeOptions": ("vm.judge", {"vm"}),
    "SettleOptions": ("effect.settle", {"vm", "key"}),
    "ExecOptions": ("vm.exec", {"vm", "command", "live"}),
    "RunOptions": ("vm.exec", {"vm", "command", "live", "stdin", "encoding", "background"}),
    "PtyOptions": ("vm.exec", {"vm", "command", "live", "stdin", "encoding", "background", "terminal"}),
}


def load(title: str) -> Schema:
    schema: Schema = json.loads((FOLDER / f"{title}.json").read_text("utf-8"))
    return without(schema, {"title", "$schema"})


def titles(prefix: str, suffix: str = "") -> list[str]:
    """The middle part of each document's title that has this prefix and suffix."""
    return sorted(path.stem[len(prefix) :].removesuffix(suffix) for path in FOLDER.glob(f"{prefix}*{suffix}.json"))


def class_name(title: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in re.split(r"[._-]", title))


def constants() -> Schema:
    return {name: schema["const"] for name, schema in load("definitions")["$defs"].items() if "const" in schema}


def readers() -> Schema:
    """What the client reads. Only types are checked, so that a later host may loosen a limit."""
    shared = {name: schema for name, schema in load("definitions")["$defs"].items() if "const" not in schema}
    named = {**shared, "DeadLetter": load("dead-letter"), "CloudEvent": load("event")}
    named |= {f"{class_name(title)}Response": load(f"{title}.response") for title in titles("", ".response")}
    named |= {f"{class_name(title)}Result": load(f"result.{title}")["oneOf"][0] for title in titles("command.")}
    envelope = named["CloudEvent"]
    named["Envelope"] = only_fields(envelope, set(envelope["properties"]) - {"type", "data"})
    named["CloudEvent"] = extending("Envelope", only_fields(envelope, {"type", "data"}))
    for kind in titles("event."):
        fields = {"type": {"const": f"torpor.{kind}"}, "data": load(f"event.{kind}")}
        event = {"type": "object", "properties": fields, "required": ["type", "data"]}
        named[f"{class_name(kind)}Event"] = extending("Envelope", event)
    bundle = with_names(named, shared, lambda schema: without(schema, CONSTRAINTS) if "type" in schema else schema)
    # A later host may give an event a new reason, and `data` must still be read.
    for name in [name for name in bundle if name.endswith("EventData")]:
        bundle[name] = mapped(bundle[name], open_enum) | {"additionalProperties": True}
    bundle["Process"]["properties"]["startedAt"]["format"] = "date-time"
    return bundle


def requests() -> Schema:
    """What the client sends, with the limits that a host would check."""
    named = {f"{class_name(title)}Body": load(f"command.{title}") for title in titles("command.")}
    named |= {
        f"Status{class_name(title)}Body": load(f"status.{title}.request") for title in titles("status.", ".request")
    }
    shared = {"TerminalSize": load("definitions")["$defs"]["TerminalSize"]}
    return with_names({**shared, **named}, shared, checkable)


def keywords() -> Schema:
    """The same requests as Python's callers write them: in snake case, and with Python's own types."""
    text = {"type": "string"}
    request = {
        "id": text | {"description": "Makes the request safe to repeat: the same id gets the first outcome."},
        "wait": python_type("Duration") | {"description": 'How long to wait for the outcome, or "never".'},
        "traceparent": text | {"description": "A W3C trace context, which is copied to the outcome and the events."},
    }
    shared = {"TerminalSize": load("definitions")["$defs"]["TerminalSize"]}
    named = {**shared, "RequestOptions": {"type": "object", "properties": request}}
    named |= {f"{class_name(title)}Body": load(f"command.{title}") for title in titles("command.")}
    for name, (subject, left_out) in METHOD_OPTIONS.items():
        body = load(f"command.{subject}")
        fields = only_fields(body, set(body["properties"]) - left_out)
        named[name] = fields if name == "BranchOptions" else extending("RequestOptions", fields)
    return with_names(named, shared, as_python)


def checkable(schema: Schema) -> Schema:
    """Of several patterns the first is kept, and the host checks the rest. pydantic's engine has no `\\0`."""
    schema = {**schema.get("allOf", [{}])[0], **without(schema, {"allOf"})}
    if "pattern" in schema:
        schema["pattern"] = as_rust_pattern(schema["pattern"])
    return {**schema, "type": ["integer", "number"]} if schema.get("type") == "number" else schema


def as_rust_pattern(pattern: str) -> str:
    return pattern.replace("\\0", "\\x00")


def as_python(schema: Schema) -> Schema:
    description = {key: schema[key] for key in schema.keys() & {"description"}}
    if "[wdhmsWDHMS]" in schema.get("pattern", ""):
        return python_type("Duration") | description
    if "type" not in schema:
        return schema
    schema = without(schema, CONSTRAINTS | {"format"})
    if "properties" in schema:
        schema = without(schema, {"additionalProperties"})
        schema["properties"] = {python_key(key): field for key, field in schema["properties"].items()}
        schema["required"] = [python_key(key) for key in schema.get("required", [])]
    return schema


def python_key(key: str) -> str:
    return "from_" if key == "from" else to_snake(key)


def python_type(name: str) -> Schema:
    return {"type": "string", "customTypePath": f"torpor._values.duration.{name}"}


def open_enum(schema: Schema) -> Schema:
    if schema.get("type") != "string" or not schema.keys() & {"enum", "const"}:
        return schema
    known = ", ".join(f'"{value}"' for value in schema.get("enum") or [schema["const"]])
    return {"type": "string", "description": f"{schema.get('description', '')} So far one of: {known}.".strip()}


def with_names(named: Schema, shared: Schema, rewrite: Callable[[Schema], Schema]) -> Schema:
    """Replaces each copy of a shared value by a reference, and names any other inner object after its place."""
    bundle: Schema = {}

    def visit(schema: Schema, name: str, is_root: bool = False) -> Schema:
        description = {key: schema[key] for key in schema.keys() & {"description"}}
        for known, value in shared.items():
            if not is_root and without(schema, {"description"}) == without(value, {"description"}):
                return reference(known) | description
        if "allOf" in schema and "type" not in schema:
            return {"allOf": [visit(part, name, is_root=True) for part in schema["allOf"]]}
        schema = rewrite(with_children(schema, lambda child, step: visit(child, name + step)))
        if is_root or "properties" not in schema:
            return schema
        bundle[name] = schema
        return reference(name) | description

    for name, schema in named.items():
        bundle[name] = visit(schema, name, is_root=True)
    return bundle


def mapped(schema: Schema, rewrite: Callable[[Schema], Schema]) -> Schema:
    return rewrite(with_children(schema, lambda child, _: mapped(child, rewrite)))


def with_children(schema: Schema, visit: Callable[[Schema, str], Schema]) -> Schema:
    """`visit` gets each schema directly inside this one, and what its place adds to a class's name."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {key: visit(field, class_name(key)) for key, field in schema["properties"].items()}
    for key in ("items", "additionalProperties", "propertyNames"):
        if isinstance(schema.get(key), dict) and schema[key]:
            schema[key] = visit(schema[key], "")
    for key in schema.keys() & {"anyOf", "oneOf"}:
        schema[key] = [visit(variant, variant_name(variant)) for variant in schema[key]]
    return schema


def variant_name(variant: Schema) -> str:
    return {True: "Success", False: "Failure", None: ""}[variant.get("properties", {}).get("ok", {}).get("const")]


def only_fields(schema: Schema, keys: set[str]) -> Schema:
    properties = {key: field for key, field in schema["properties"].items() if key in keys}
    return {**schema, "properties": properties, "required": [key for key in schema.get("required", []) if key in keys]}


def extending(base: str, schema: Schema) -> Schema:
    return {"allOf": [reference(base), schema]}


def reference(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def without(schema: Schema, keys: set[str]) -> Schema:
    return {key: value for key, value in schema.items() if key not in keys}
