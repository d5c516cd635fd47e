"""Turns a dataclass of options into the keywords of a public function, and checks their types."""

import inspect
import os
import re
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import wraps
from numbers import Real
from types import UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from actdet.errors import ArgumentError
from actdet.inputs import Array

Keywords = ParamSpec("Keywords")
Options = TypeVar("Options")
Result = TypeVar("Result")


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
    # pydantic's core alone builds a validator in microseconds, and `--help` needs none of it.
    from pydantic_core import SchemaValidator, ValidationError

    try:
        return SchemaValidator(_schema(declared.type), {"strict": True}).validate_python(value)
    except ValidationError:
        wanted = re.sub(r"\w+\.", "", inspect.formatannotation(declared.type))
        wanted = wanted.replace("str | PathLike[str]", "path")
        raise TypeError(f"{declared.name} takes {wanted}, but got {reprlib.repr(value)}") from None


def _schema(annotation: Any) -> Any:
    """Given the annotation itself, pydantic would rebuild paths, and check generators lazily."""
    from pydantic_core import core_schema as core

    def plain(value: Any) -> Any:
        if os.PathLike in kinds and isinstance(value, str) and not value:
            raise ValueError  # as from an unset shell variable, which must not pass for the default
        return value.item() if isinstance(value, np.generic) else value

    kinds, whole = alternatives(annotation), core.int_schema()
    real = core.chain_schema([core.is_instance_schema(Real), core.float_schema()])
    # A string is only checked to be one, as `str_schema` refuses file names that are not UTF-8.
    schemas: dict[Any, Any] = {int: whole, float: core.union_schema([whole, real])}
    for kind, arguments in kinds.items():
        if kind is Mapping:
            schemas[kind] = core.dict_schema(*map(_schema, arguments), strict=False)
        elif arguments and issubclass(kind, Iterable):
            items = core.list_schema(_schema(arguments[0]))
            schemas[kind] = core.no_info_before_validator_function(_listed, items)
    choices = [schemas.get(kind) or core.is_instance_schema(kind) for kind in kinds]
    first_fit = core.union_schema(choices, mode="left_to_right")
    return core.no_info_before_validator_function(plain, first_fit)


def _listed(value: Any) -> Any:
    """An array counts as a list only if it has one dimension and is not empty."""
    if isinstance(value, Array) and (len(shape := np.shape(value)) != 1 or not shape[0]):
        return value
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return list(value) if is_list else value
