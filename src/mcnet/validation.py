"""One validator, on pydantic, for flags, Python keywords and stored files. pydantic is imported on first use."""

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Any, cast

from mcnet.errors import Refusal, unknown


def rebuilt[T](kind: type[T], content: Any) -> T:
    """The inverse of `dataclasses.asdict` followed by JSON: nested dataclasses and tuples come back."""
    return _adapter(cast(Any, kind)).validate_python(content)


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


@cache
def _strict_adapter(annotation: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)
    # A dataclass on its own takes no configuration.
    return TypeAdapter(tuple[annotation], config=config)


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, and any list as a tuple."""
    if type(value).__module__ == "numpy":
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(_plain, value))
    return value


def validated(name: str, annotation: Any, value: Any) -> Any:
    """A value that a user gave, if it has the annotated type and range.

    Args:
        name: What to call it in a refusal.
        annotation: Its type, perhaps `Annotated` with limits.
        value: It is never converted from text, but a list serves as a tuple and a whole number as a float.
    """
    from pydantic import ValidationError

    try:
        return _strict_adapter(annotation).validate_python((_plain(value),))[0]
    except ValidationError as error:
        details = error.errors()
    first = details[0]
    if first["type"] == "literal_error" and isinstance(first["input"], str):
        choices = first["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        raise unknown(name, first["input"], choices)
    if first["type"] in ("missing", "too_long"):
        expected = "of another length"
    else:
        texts = dict.fromkeys(detail["msg"].removeprefix("Input should be ") for detail in details)
        expected = " or ".join(texts)
    raise Refusal(f"Bad value: {name} must be {expected}, not {value!r:.80}.")


def validated_keywords(kind: type, keywords: Mapping[str, Any], what: str = "setting") -> dict[str, Any]:
    """Keywords checked against the fields of a TypedDict or a dataclass. None stands for a gap, and is dropped."""
    hints = field_types(kind)
    checked = {}
    for name, value in keywords.items():
        if name not in hints:
            raise unknown(what, name, hints)
        if value is not None:
            checked[name] = validated(name, hints[name], value)
    return checked


def field_types(kind: type) -> dict[str, Any]:
    """The annotations of a TypedDict or a dataclass, without its class variables."""
    hints = typing.get_type_hints(kind, include_extras=True)
    return {name: hint for name, hint in hints.items() if typing.get_origin(hint) is not typing.ClassVar}


def subset(kind: type, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `keywords` that are fields of a TypedDict or a dataclass."""
    names = field_types(kind)
    return {name: value for name, value in keywords.items() if name in names}


def checked[**P, T](with_method_settings: bool = False) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Check each call of a public function against its annotations, and spell out its `Unpack`ed keywords.

    Args:
        with_method_settings: Let other keywords through, for the function to check against a method's fields.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        hints = typing.get_type_hints(function, include_extras=True)
        *parameters, rest = inspect.signature(function).parameters.values()
        shared = field_types(typing.get_args(hints.pop(rest.name))[0])
        hints.pop("return")

        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> T:
            for parameter, value in zip(parameters, arguments, strict=False):
                if hints.get(parameter.name, Any) is not Any:
                    validated(parameter.name, hints[parameter.name], value)
            passed = {}
            for name, value in keywords.items():
                if name in shared:
                    if value is not None:
                        passed[name] = validated(name, shared[name], value)
                elif name in hints:
                    passed[name] = value if hints[name] is Any else validated(name, hints[name], value)
                elif with_method_settings:
                    passed[name] = value
                else:
                    raise unknown("option", name, [*hints, *shared])
            return function(*arguments, **passed)

        spelt_out = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint | None)
            for name, hint in shared.items()
        ]
        if with_method_settings:
            spelt_out.append(inspect.Parameter("method_settings", inspect.Parameter.VAR_KEYWORD))
        signature = inspect.signature(function).replace(parameters=[*parameters, *spelt_out])
        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate
