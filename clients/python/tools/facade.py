"""Makes the sync client from the source of the async one: the same classes, signatures and docstrings.

Each method passes its arguments to the async method through a `Portal`, and has no logic of its own.
"""

import ast
from pathlib import Path

# The async classes that users hold, by module. A base class that is not among them lends its methods.
CLASSES = {
    "_client": ["Torpor"],
    "_handle": ["VmHandle", "Branch", "Child", "Forked"],
    "_calls/outbound_letters": ["OutboundLetters"],
    "_calls/webhooks": ["Webhooks"],
    "_calls/subscriptions": ["Subscription"],
    "_calls/control": ["Control"],
    "_workbench/commands": ["Commands"],
    "_workbench/command": ["Command"],
    "_workbench/background": ["BackgroundCommand"],
    "_workbench/pty": ["Pty", "Terminal"],
    "_workbench/files": ["Files"],
    "_workbench/watch": ["Watch"],
    "_workbench/forward": ["Forward"],
}
BASES = {"TypedCall": "_generated/typed_call", "StatusMethods": "_client_status"}
NAMES = {name for names in CLASSES.values() for name in names}
SYNC_TYPES = {"AsyncGenerator": "Generator", "AbstractAsyncContextManager": "AbstractContextManager"}
SYNC_METHODS = {"__aenter__": "__enter__", "__aexit__": "__exit__"}
Function = ast.FunctionDef | ast.AsyncFunctionDef


def generate(package: Path) -> str:
    modules = {path: ast.parse((package / f"{path}.py").read_text("utf-8")) for path in [*CLASSES, *BASES.values()]}
    lines = [
        '"""The sync client. tools/facade.py makes it from the async classes of the same names."""',
        "from __future__ import annotations",
        "from collections.abc import Generator",
        "from contextlib import AbstractContextManager",
        "from typing import cast",
        "from torpor._concurrency.portal import Facade",
        *sorted({line for path, module in modules.items() for line in imports_of(path, module)}),
        *(f"from {dotted(path)} import {name} as _{name}" for path, names in CLASSES.items() for name in names),
    ]
    for path, names in CLASSES.items():
        for name in names:
            lines.append(sync_class(find_class(modules[path], name), modules))
    return "\n".join(lines)


def imports_of(path: str, module: ast.Module) -> list[str]:
    """Imports every name that the module has, each on a line of its own. ruff removes those that are not used."""
    lines = []
    for node in module.body:
        if isinstance(node, ast.ImportFrom) and node.module != "__future__":
            lines += [f"from {node.module} import {ast.unparse(name)}" for name in node.names if name.name not in NAMES]
        elif isinstance(node, ast.ClassDef) and node.name not in NAMES:
            lines.append(f"from {dotted(path)} import {node.name}")
        elif isinstance(node, ast.Import):
            lines.append(ast.unparse(node))
    return lines


def sync_class(node: ast.ClassDef, modules: dict[str, ast.Module]) -> str:
    bases = [ast.unparse(base) for base in node.bases]
    lent = [member for base in bases if base in BASES for member in find_class(modules[BASES[base]], base).body]
    parent = next((base for base in bases if base in NAMES), "Facade")
    lines = [f"class {node.name}({parent}, of=_{node.name}):", f'    """{ast.get_docstring(node, clean=False)}"""']
    lines.append(f"    _inner: _{node.name}")
    for member in [*node.body, *lent]:
        if isinstance(member, ast.AnnAssign) and not (name := ast.unparse(member.target)).startswith("_"):
            member = ast.parse(f"@property\ndef {name}(self) -> {ast.unparse(member.annotation)}: ...").body[0]
        if isinstance(member, Function) and (not member.name.startswith("_") or member.name in SYNC_METHODS):
            lines += [f"    {line}" for line in sync_method(member).splitlines()]
    return "\n".join(lines)


def sync_method(method: Function) -> str:
    decorators = [ast.unparse(decorator) for decorator in method.decorator_list]
    returns = ast.unparse(SyncTypes().visit(method.returns)) if method.returns else "None"
    name = SYNC_METHODS.get(method.name, method.name)
    lines = [f"@{decorator}" for decorator in decorators]
    lines.append(f"def {name}({ast.unparse(SyncTypes().visit(method.args))}) -> {returns}:")
    if docstring := ast.get_docstring(method):
        lines.append('    """' + docstring.replace("\n", "\n    ") + '"""')
    if "overload" in decorators:
        return "\n".join([*lines, "    ..."])
    target = f"self._inner.{method.name}"
    if "property" in decorators:
        result = f"self._portal.to_sync({target})"
    else:
        result = f"self._portal.call({', '.join([target, *arguments_of(method.args)])})"
    return "\n".join([*lines, f"    {result}" if returns == "None" else f"    return cast({returns!r}, {result})"])


def arguments_of(parameters: ast.arguments) -> list[str]:
    """Arguments go by name, as the portal chooses a callback's thread by the name of its parameter."""
    named = [f"{each.arg}={each.arg}" for each in [*parameters.args[1:], *parameters.kwonlyargs]]
    rest = [f"*{parameters.vararg.arg}"] if parameters.vararg else []
    return [*rest, *named, *([f"**{parameters.kwarg.arg}"] if parameters.kwarg else [])]


class SyncTypes(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Name(node.value) if isinstance(node.value, str) and node.value in NAMES else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        outer = ast.unparse(node.value)
        if outer in ("Awaitable", "MaybeAwaitable"):
            return node.slice
        if outer == "AsyncGenerator" and isinstance(node.slice, ast.Tuple):
            node.slice.elts.append(ast.Constant(None))
        node.value = ast.Name(SYNC_TYPES.get(outer, outer))
        return node


def find_class(module: ast.Module, name: str) -> ast.ClassDef:
    return next(node for node in module.body if isinstance(node, ast.ClassDef) and node.name == name)


def dotted(path: str) -> str:
    return "torpor." + path.replace("/", ".")
