"""From names and flags to one method and one recipe."""

import math
import typing
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, Literal

from mcnet.errors import Refusal, unknown
from mcnet.methods import METHODS, Method, default_method
from mcnet.training.recipe import RECIPES, Recipe


def resolve(method: str | Method | None, recipe: str, flags: Mapping[str, Any]) -> tuple[Method, Recipe]:
    """The recipe first, then the authors' changes if it is `authors`, then the flags."""
    method = method or default_method(recipe)
    if isinstance(method, str):
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        method = METHODS[method]()
    if recipe not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)
    changes = dict(method.authors) if recipe == "authors" else {}
    if flags.get("minutes") is not None:
        changes["steps"] = None
    changes |= {name: tuple(value) if isinstance(value, list) else value for name, value in flags.items()}
    known = [field.name for target in (method, RECIPES[recipe]) for field in fields(target)]
    for name in changes.keys() - set(known):
        raise unknown(f"setting of {method.name}", name, known)
    return _changed(method, changes), _changed(RECIPES[recipe], changes)


def _changed(target: Any, changes: Mapping[str, Any]) -> Any:
    own = {field.name: changes[field.name] for field in fields(target) if field.name in changes}
    types = {field.name: field.type for field in fields(target)}
    for name, value in own.items():
        if typing.get_origin(types[name]) is Literal and value not in typing.get_args(types[name]):
            raise unknown(name, str(value), typing.get_args(types[name]))
        if types[name] in (int, float) and not (
            isinstance(value, int | float) and (types[name] is int) <= value < math.inf
        ):
            raise Refusal(f"Bad setting: {name} must be a number from {int(types[name] is int)} on, not {value}.")
    try:
        return replace(target, **own)
    except ValueError as error:
        raise Refusal(f"Bad setting: {error}.") from None
