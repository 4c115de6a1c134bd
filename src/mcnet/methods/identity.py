"""A digest of a user's method, so that results from before an edit are never passed off as new.

It covers the method's class and all of the user's own that the class refers to. The rest of its file does not count,
since that is often the script that starts the runs.
"""

import ast
import inspect
import sys
import sysconfig
from types import CodeType, FunctionType, ModuleType
from typing import Any

from mcnet.methods import Method
from mcnet.methods.choosing import is_built_in
from mcnet.storage.files import digest

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (bool, int, float, str, bytes, type(None))


def code_digest(method: Method) -> str | None:
    """None for a built-in method."""
    if is_built_in(method):
        return None
    return digest(_Walk(type(method).__module__).describe(type(method)))


class _Walk:
    """Describes classes and functions by their bytecode, which also works in a notebook and ignores comments."""

    def __init__(self, home: str) -> None:
        self._package = home.partition(".")[0]
        self._seen: set[int] = set()

    def describe(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """As JSON. Of a module, only the members in `names` count."""
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, dict):
            return [[str(key), self.describe(item)] for key, item in value.items()]
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, self.describe(value.co_consts)]
        if isinstance(value, staticmethod | classmethod | property):
            return self.describe(value.fget if isinstance(value, property) else value.__func__)
        if isinstance(value, ModuleType):
            return self._module(value, names)
        if not isinstance(value, type | FunctionType):
            return self.describe(value.__wrapped__) if hasattr(value, "__wrapped__") else type(value).__name__
        value = inspect.unwrap(value)
        if id(value) in self._seen or not self._is_the_users(value.__module__):
            return value.__name__
        self._seen.add(id(value))
        return self._class(value) if isinstance(value, type) else self._function(value)

    def _is_the_users(self, module_name: str) -> bool:
        package = module_name.partition(".")[0]
        if package == "mcnet" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(module_name), "__file__", None) or ""
        return package == self._package or not file.startswith(_INSTALLED)

    def _module(self, module: ModuleType, names: tuple[str, ...]) -> Any:
        if not self._is_the_users(module.__name__):
            return module.__name__
        members = {name: vars(module)[name] for name in names if name in vars(module)}
        others = tuple(name for name in names if name not in members)
        return [self.describe(member, others) for member in members.values()]

    def _class(self, kind: type) -> Any:
        members = {}
        for name, member in vars(kind).items():
            # What dataclass generates follows from the fields, which are recorded as settings.
            is_written = isinstance(member, FunctionType) and member.__code__.co_filename != "<string>"
            # Annotations do nothing, and their function holds the class's line number.
            if name != "__annotate_func__" and (is_written or not name.startswith("__")):
                members[name] = member
        return [self.describe(kind.__bases__), self.describe(members)]

    def _function(self, function: FunctionType) -> Any:
        names = _names_in(function.__code__)
        parts = [self.describe([function.__code__, function.__defaults__, function.__kwdefaults__])]
        parts += [self.describe(cell.cell_contents) for cell in function.__closure__ or ()]
        for name in names:
            if name not in function.__globals__:
                continue
            value = function.__globals__[name]
            written = _assignments(function, name)
            # A variable, unlike a constant, may change as the program runs, so it counts as it was written.
            if written and not (name.isupper() or callable(value)):
                parts.append(written)
            else:
                parts.append([written, self.describe(value, names)])
        return parts


def _names_in(code: CodeType) -> tuple[str, ...]:
    names = code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _names_in(constant)
    return names


def _assignments(function: FunctionType, name: str) -> list[str]:
    """The statements at the top of a function's file that assign to a name; none if there is no file."""
    try:
        statements = ast.parse("".join(inspect.findsource(function)[0])).body
    except OSError, SyntaxError:
        return []
    found = []
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            stored = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            if any(node.id == name and isinstance(node.ctx, ast.Store) for node in stored):
                found.append(ast.unparse(statement))
    return found
