"""Turns a dataclass of options into the keywords of a public function, and checks their types."""

import inspect
import os
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import wraps
from numbers import Real
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from actdet.errors import ArgumentError
from actdet.inputs import Array, DataFrame
from actdet.timeline import Timeline

Keywords = ParamSpec("Keywords")
Options = TypeVar("Options")
Result = TypeVar("Result")

_TYPE_NAMES: dict[Any, tuple[str, str]] = {  # one, and several
    NoneType: ("None", "None"),
    bool: ("True or False", "booleans"),
    int: ("a whole number", "whole numbers"),
    float: ("a number", "numbers"),
    str: ("a string", "strings"),
    object: ("any value", "values"),
    os.PathLike: ("a path", "paths"),
    Array: ("an array", "arrays"),
    DataFrame: ("a pandas DataFrame", "DataFrames"),
    Timeline: ("a Timeline", "Timelines"),
}


@dataclass(frozen=True)
class Option:
    """Annotates a field. Unless `flags` are given, the field `a_b` is the option `--a-b`."""

    metavar: str
    help: str
    flags: tuple[str, ...] = ()


class Argument(Option):
    """An option that the command line takes by its position."""


@dataclass(frozen=True)
class Declaration:
    name: str
    type: Any
    default: Any  # MISSING if a value is required
    option: Option
    group: type


def declarations(options: Any) -> Iterator[Declaration]:
    """The fields of a dataclass of options: first its own, and then those of each base class."""
    by_name = {field.name: field for field in fields(options)}
    for group in options.__mro__:
        for name in inspect.get_annotations(group):
            if field := by_name.pop(name, None):
                annotation, option = get_args(field.type)
                yield Declaration(name, annotation, field.default, option, group)


def takes(
    options: Callable[Keywords, Options],
) -> Callable[[Callable[[Options], Result]], Callable[Keywords, Result]]:
    """Lets a function of one `options` object be called with that dataclass's fields instead."""
    declared = {item.name: item for item in declarations(options)}
    parameters = [
        parameter.replace(annotation=declared[name].type)
        for name, parameter in inspect.signature(options).parameters.items()
    ]

    def decorate(function: Callable[[Options], Result]) -> Callable[Keywords, Result]:
        signature = inspect.signature(function).replace(parameters=parameters)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Result:
            try:
                _check_names(kwargs, declared)
                given = signature.bind(*args, **kwargs)
                for name, value in given.arguments.items():
                    given.arguments[name] = _checked(value, declared[name])
            except TypeError as error:
                raise ArgumentError(f"{function.__name__}(): {error}.") from None
            return function(options(*given.args, **given.kwargs))

        vars(call)["__signature__"] = signature
        call.__annotations__ = {name: item.type for name, item in declared.items()}
        call.__annotations__["return"] = signature.return_annotation
        call.__doc__ = f"{inspect.getdoc(function)}\n\nArguments:\n{_documented(declared.values())}"
        return call

    return decorate


def alternatives(annotation: Any) -> dict[Any, tuple[Any, ...]]:
    """The classes that an annotation allows, each with its arguments, such as `list: (str,)`."""
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return {get_origin(member) or member: get_args(member) for member in members}


def _documented(declared: Iterable[Declaration]) -> str:
    lines = (f"{item.name}: {item.option.help}" for item in declared)
    return "\n".join(
        textwrap.fill(line, 88, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines
    )


def _check_names(given: Iterable[str], known: Mapping[str, Declaration]) -> None:
    for name in given:
        if name not in known:
            near = get_close_matches(name, known, 1)
            advice = f"The nearest is {near[0]!r}" if near else f"It takes {', '.join(known)}"
            raise TypeError(f"there is no keyword {name!r}. {advice}")


def _checked(value: Any, declared: Declaration) -> Any:
    try:
        return _converted(value, declared.type)
    except TypeError:
        wanted = _described(declared.type)
        raise TypeError(f"{declared.name} takes {wanted}, but got {_type_of(value)}") from None


def _converted(value: Any, annotation: Any) -> Any:
    """The value as the first type that fits. Scalars of NumPy become plain, and iterables lists."""
    value = value.item() if isinstance(value, np.generic) else value
    kinds = alternatives(annotation)
    if os.PathLike in kinds and isinstance(value, str) and not value:
        raise TypeError  # as from an unset shell variable, which must not pass for the default
    for kind, arguments in kinds.items():
        with suppress(TypeError):
            if kind is Mapping:
                if isinstance(value, Mapping):
                    keys, values = arguments
                    return {_converted(k, keys): _converted(v, values) for k, v in value.items()}
            elif arguments and issubclass(kind, Iterable):
                if _is_list(value):
                    return [_converted(item, arguments[0]) for item in value]
            elif kind in (int, float) and isinstance(value, bool):
                continue
            elif isinstance(value, kind):
                return value
            elif kind is float and isinstance(value, Real):
                return value if isinstance(value, int) else float(value)
    raise TypeError


def _is_list(value: Any) -> bool:
    """An array counts only if it has one dimension and is not empty."""
    if isinstance(value, Array):
        return len(shape := np.shape(value)) == 1 and shape[0] > 0
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _described(annotation: Any, plural: bool = False) -> str:
    kinds, names = alternatives(annotation), []
    for kind, arguments in kinds.items():
        if kind is Mapping:
            names.append(f"a dict from strings to {_described(arguments[1], plural=True)}")
        elif kind not in _TYPE_NAMES:
            names.append(f"a list of {_described(arguments[0], plural=True)}")
        elif kind is not str or os.PathLike not in kinds:
            names.append(_TYPE_NAMES[kind][plural])
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _type_of(value: Any) -> str:
    if value is None or isinstance(value, str | Real):
        return f"{value!r:.40}"
    items = [*value, *value.values()] if isinstance(value, Mapping) else value
    held = {type(item).__name__ for item in items} if isinstance(items, list | tuple) else set()
    return f"the type {type(value).__name__}" + (f" of {', '.join(sorted(held))}" if held else "")
