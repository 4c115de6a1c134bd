"""From what a user names or passes to a configured method."""

import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from mcnet.errors import Refusal, unknown
from mcnet.methods import METHODS, Method
from mcnet.validation import field_types, validated_keywords


def find_method(wanted: str | Method) -> Method:
    """A built-in method by its name, a user's as `module:Class`, or an instance as it is."""
    if isinstance(wanted, Method):
        return wanted
    if ":" not in wanted:
        if wanted not in METHODS:
            raise unknown("method", wanted, METHODS)
        return METHODS[wanted]()
    kind = _imported(wanted)
    try:
        return kind()
    except TypeError as error:
        raise Refusal(f"{wanted}: cannot be made ({error}). Give each of its settings a default.") from None


def _imported(wanted: str) -> type[Method]:
    module_name, _, class_name = wanted.rpartition(":")
    # An installed command does not look in the working directory as `python` does.
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = import_module(module_name)
    except (ImportError, SyntaxError, TypeError, ValueError) as error:
        raise Refusal(
            f"{wanted}: cannot be imported ({error}). Write module:Class, for a module.py in the working directory or "
            "on the PYTHONPATH."
        ) from None
    finally:
        sys.path.remove(str(Path.cwd()))
    found = {}
    for name, value in vars(module).items():
        if isinstance(value, type) and issubclass(value, Method) and value is not Method:
            found[name] = value
    if class_name not in found:
        raise unknown(f"subclass of Method in {module_name}", class_name, found)
    return found[class_name]


def with_settings(method: Method, settings: Mapping[str, Any]) -> Method:
    """A method with some of its fields changed. They are checked against their annotations."""
    values = validated_keywords(type(method), settings, f"setting of {method.name}")
    if is_built_in(method):
        for name, value in values.items():
            least = {int: 1, float: 0}.get(field_types(type(method))[name], -math.inf)
            if isinstance(value, int | float) and value < least:
                raise Refusal(f"Bad value: {name} must be a number from {least} on, not {value}.")
    try:
        return replace(method, **values)
    except ValueError as error:
        raise Refusal(f"Bad setting: {error}.") from None


def is_built_in(method: Method) -> bool:
    """Whether it is one of the package's own, and not a user's subclass of one."""
    return METHODS.get(method.name) is type(method)
