"""The base classes of the generated models. Python's names are in snake case, and those on the bus in camel case."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


def wire_name(name: str) -> str:
    return to_camel(name.removesuffix("_"))


class Model(BaseModel):
    """Something that Torpor answered. The fields of a later release are ignored."""

    model_config = ConfigDict(alias_generator=wire_name, validate_by_name=True, frozen=True, defer_build=True)


class Body(BaseModel):
    """A request. Its fields have Python's names, so a name in camel case is refused like any misspelt one."""

    model_config = ConfigDict(defer_build=True)
