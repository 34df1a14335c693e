"""Validation of the arguments of public functions against their type annotations.

`validate_arguments` raises a `UsageError` that names the parameter and the value. An annotation
states a range as `Annotated[type, Constraint]`. An annotation that cannot be checked here, such as
a query, accepts every value, and the function must then check it.
"""

import inspect
import os
import re
import reprlib
from annotationlib import Format
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from datetime import date
from functools import cache, wraps
from numbers import Integral, Number, Real
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, TypeGuard, Union, get_args, get_origin

from resight.errors import UsageError

_MAX_INTEGER_BITS = 63  # excluding the sign, as in SQLite
_MAX_SECONDS = 10**9  # in nanoseconds, it fits in a 64-bit timestamp
_VALUE_FORMATTER = reprlib.Repr(maxstring=200, maxother=200)


class Constraint(NamedTuple):
    """A condition on a value of the annotated type."""

    requirement: str  # completes "`parameter` must be ..."
    is_satisfied: Callable[[Any], bool]


PositiveInteger = Annotated[int, Constraint("at least 1", lambda value: value >= 1)]
NonNegativeInteger = Annotated[int, Constraint("at least 0", lambda value: value >= 0)]
Seconds = Annotated[float, Constraint("a non-negative number of seconds", lambda value: value >= 0)]
FiniteSeconds = Annotated[
    Seconds, Constraint(f"at most {_MAX_SECONDS:,} seconds", lambda value: value <= _MAX_SECONDS)
]
# A plain `str` may be a file name, in which surrogates stand for bytes that are not UTF-8.
UnicodeText = Annotated[
    str, Constraint("valid Unicode", lambda value: not re.search(r"[\ud800-\udfff]", value))
]


class _MismatchError(Exception):
    """A value does not have the annotated type. The argument is the value, or its bad element."""


class _ConstraintError(Exception):
    """A value has the annotated type but fails a requirement. The arguments are both."""


class _Validator(NamedTuple):
    requirement: str
    convert: Callable[[Any], Any]  # returns the normalised value, or raises one of the errors above


def build_argument_error(parameter: str, requirement: str, value: object) -> UsageError:
    """Return the error for a `value` that fails a `requirement`, such as "an integer"."""
    if isinstance(value, str | Number | date | os.PathLike | tuple | list | None):
        description = _VALUE_FORMATTER.repr(value)
    else:
        description = f"an object of type {type(value).__name__}"
    return UsageError(f"`{parameter}` must be {requirement}, got {description}.")


def validate_argument(parameter: str, annotation: object, value: object) -> Any:
    """Return `value`, normalised, or raise `UsageError` if it does not satisfy `annotation`."""
    validator = _build_validator(annotation)
    return _convert_argument(parameter, value, validator) if validator else value


def validate_arguments[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Wrap `function`, so that each call checks its arguments against the annotations.

    NumPy scalars are converted to Python's, and iterables of a checked type to lists.
    """

    @cache  # annotations are evaluated on the first call, which keeps imports fast
    def inspect_function() -> tuple[inspect.Signature, dict[str, _Validator]]:
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        validators = {}
        for name, parameter in signature.parameters.items():
            validator = _build_validator(parameter.annotation)
            if validator and parameter.kind is parameter.VAR_POSITIONAL:
                validators[name] = _build_iterable_validator(validator)
            elif validator and parameter.kind is not parameter.VAR_KEYWORD:
                validators[name] = validator
        return signature, validators

    @wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        signature, validators = inspect_function()
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            if name in validators:
                bound.arguments[name] = _convert_argument(name, value, validators[name])
        return function(*bound.args, **bound.kwargs)

    return call_function


def validate_methods[Class: type](cls: Class) -> Class:
    """Apply `validate_arguments` to the constructor and the public methods that `cls` defines."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, classmethod):
            setattr(cls, name, classmethod(validate_arguments(member.__func__)))
        elif inspect.isfunction(member):
            setattr(cls, name, validate_arguments(member))
    return cls


def _convert_argument(parameter: str, value: object, validator: _Validator) -> Any:
    try:
        return validator.convert(value)
    except _MismatchError as error:
        raise build_argument_error(parameter, validator.requirement, *error.args) from None
    except _ConstraintError as error:
        raise build_argument_error(parameter, *error.args) from None


def _build_validator(annotation: Any) -> _Validator | None:
    """Return the validator of `annotation`, or None if it accepts every value."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        validator = _build_validator(arguments[0])
        return validator and _add_constraints(validator, *arguments[1:])
    if origin is Union:
        members = [member for member in map(_build_validator, arguments) if member]
        return _build_union_validator(members) if len(members) == len(arguments) else None
    if origin is Literal:
        requirement = f"one of {', '.join(map(repr, arguments))}"
        return _build_type_validator(requirement, lambda value: _is_choice(value, arguments))
    if origin is Iterable:
        element_validator = _build_validator(arguments[0])
        return element_validator and _build_iterable_validator(element_validator)
    if origin in _BASIC_VALIDATORS:
        return _BASIC_VALIDATORS[origin]
    if isinstance(annotation, type) and annotation not in (Any, inspect.Parameter.empty):
        requirement = f"an instance of {annotation.__name__}"
        return _build_type_validator(requirement, lambda value: isinstance(value, annotation))
    return None


def _build_type_validator(
    requirement: str,
    has_type: Callable[[Any], bool],
    normalise: Callable[[Any], Any] = lambda value: value,
) -> _Validator:
    def convert_value(value: object) -> Any:
        if has_type(value):
            with suppress(OverflowError):  # an integer that is too large for a float
                return normalise(value)
        raise _MismatchError(value)

    return _Validator(requirement, convert_value)


def _add_constraints(validator: _Validator, *constraints: Constraint) -> _Validator:
    def convert_value(value: object) -> Any:
        converted_value = validator.convert(value)
        for requirement, is_satisfied in constraints:
            if not is_satisfied(converted_value):
                raise _ConstraintError(requirement, value)
        return converted_value

    return _Validator(validator.requirement, convert_value)


def _build_union_validator(members: list[_Validator]) -> _Validator:
    def convert_value(value: object) -> Any:
        mismatch = _MismatchError(value)
        for member in members:
            try:
                return member.convert(value)
            except _MismatchError as error:
                if error.args[0] is not value:  # an element is more specific than its container
                    mismatch = error
        raise mismatch

    requirements = [member.requirement for member in members]
    if "a path" in requirements:  # which includes a string
        requirements = [requirement for requirement in requirements if requirement != "a string"]
    return _Validator(" or ".join(requirements), convert_value)


def _build_iterable_validator(element_validator: _Validator) -> _Validator:
    return _build_type_validator(
        f"an iterable in which each item is {element_validator.requirement}",
        is_iterable,
        lambda values: [element_validator.convert(value) for value in values],
    )


def is_iterable(value: object) -> TypeGuard[Iterable[Any]]:
    """Return whether `value` can be iterated, and is not a string, bytes or a 0-d array."""
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Iterable) and not is_scalar


def _is_choice(value: object, choices: tuple[object, ...]) -> bool:
    return isinstance(value, Hashable) and value in choices  # an array has no truth value


def _has_valid_characters(text: str | os.PathLike[str]) -> bool:
    try:
        return b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False


_VALID_CHARACTERS = Constraint("free of null and invalid characters", _has_valid_characters)
_BASIC_VALIDATORS: dict[object, _Validator] = {
    NoneType: _build_type_validator("None", lambda value: value is None),
    bool: _build_type_validator(
        "True or False", lambda value: _is_choice(value, (True, False)), bool
    ),
    int: _add_constraints(
        _build_type_validator(
            "an integer",
            lambda value: isinstance(value, Integral) and not isinstance(value, bool),
            int,
        ),
        Constraint("a 64-bit integer", lambda value: value.bit_length() <= _MAX_INTEGER_BITS),
    ),
    float: _build_type_validator("a number", lambda value: isinstance(value, Real), float),
    str: _add_constraints(
        _build_type_validator("a string", lambda value: isinstance(value, str)), _VALID_CHARACTERS
    ),
    os.PathLike: _add_constraints(
        _build_type_validator("a path", lambda value: isinstance(value, os.PathLike)),
        _VALID_CHARACTERS,
    ),
    date: _build_type_validator("a datetime.date", lambda value: isinstance(value, date)),
    Callable: _build_type_validator("a function", callable),
}
