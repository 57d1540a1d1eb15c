"""From objects to a tree that an archive holds, and back.

Each object, and each array, becomes a record. A tuple in the tree is `(tag, contents)`: a reference to an earlier
record, a tuple, or one of `values.BUILDERS`.
"""

import dataclasses
import inspect
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

import numpy as np

from tnbayes.backend import namespace, to_numpy
from tnbayes.io import classes, values
from tnbayes.tensor import CPTensor
lazy from tnbayes.io.consistency import check

type Record = dict[str, Any]
"""Its "class" and "fields", and "is_users" if that is not one of tnbayes's; or, with the class "array", its "value"."""

_MAX_DEPTH = 40
# scikit-learn's requests for metadata and its callbacks belong to the program around a model.
_UNSAVED = {
    "_metadata_request",
    "_skl_callbacks",
    "_skl_callbacks_to_teardown",
    "_callback_fit_ctx",
    "_parent_callback_ctx",
}


def pack(root: Any) -> tuple[Any, list[Record]]:
    records: list[Record] = []
    numbers: dict[int, tuple[int, Any]] = {}  # with the object, so that its id is not used again
    own: set[type] = set()

    def packed(value: Any, place: tuple[str, ...]) -> Any:
        cls = type(value)
        if value is None or cls in (bool, int, float, str) or isinstance(value, np.generic):
            return value
        if len(place) > _MAX_DEPTH:
            raise ValueError(f"{''.join(place[:6])}... contains itself, or is nested too deeply to be saved.")
        if cls in (list, tuple):
            items = [packed(item, (*place, f"[{i}]")) for i, item in enumerate(value)]
            return items if cls is list else ("tuple", tuple(items))
        if isinstance(value, Mapping):
            return {packed(key, place): packed(item, (*place, f"[{key!r}]")) for key, item in value.items()}
        is_array = cls in (np.memmap, namespace(value).ndarray)
        if not is_array and not isinstance(value, np.ndarray) and (parts := values.taken_apart(value)):
            return parts[0], packed(parts[1], place)
        if id(value) not in numbers:
            records.append(array_record(to_numpy(value), place) if is_array else record(value, place))
            numbers[id(value)] = len(records) - 1, value
        return "record", numbers[id(value)][0]

    def array_record(array: np.ndarray, place: tuple[str, ...]) -> Record:
        parts = values.taken_apart(array)
        return {"class": "array", "value": array if parts is None else (parts[0], packed(parts[1], place))}

    def record(value: Any, place: tuple[str, ...]) -> Record:
        cls = type(value)
        if not (name := classes.name_of(cls)) and not classes.is_users(cls):
            raise TypeError(
                f"{''.join(place)} is a {cls.__name__}, which save cannot store. It takes tnbayes's estimators, CP "
                "tensors and TensorNormal, and in or around them numbers, text, dates, arrays, lists, tuples and dicts."
            )
        fields = {key: packed(item, (*place, f".{key}")) for key, item in _fields(value).items()}
        if name:
            return {"class": name, "fields": fields}
        own.add(cls)
        return {"class": cls.__name__, "is_users": True, "fields": fields}

    tree = packed(root, ("obj",))
    classes.users_classes(own)
    return tree, records


def unpack(root: Any, records: list[Record], own: dict[str, type]) -> Any:
    """`own` holds the user's classes."""
    built: list[Any] = []

    def unpacked(node: Any) -> Any:
        match node:
            case list():
                return [unpacked(item) for item in node]
            case dict():
                return {unpacked(key): unpacked(item) for key, item in node.items()}
            case tuple(("record", number)):  # an array matches a bare sequence pattern too
                return built[number]
            case tuple(("tuple", items)):
                return tuple(map(unpacked, items))
            case tuple():
                return values.BUILDERS[node[0]](unpacked(node[1]))
        return node

    for record in records:
        if record.get("is_users") or record["class"] != "array":
            cls = own[record["class"]] if record.get("is_users") else classes.named(record["class"])
            built.append(_build(cls, unpacked(record["fields"])))
        else:
            built.append(unpacked(record["value"]))
        if hasattr(built[-1], "get_params"):
            check(built[-1])
    return unpacked(root)


@cache
def _arguments(cls: type) -> list[str] | None:
    """Those of the constructor, for a class that is stored as them."""
    name = classes.name_of(cls)
    is_constructed = name in classes.CONSTRUCTED or (
        name and (dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"))
    )
    return list(inspect.signature(cls).parameters) if is_constructed else None


def _fields(value: Any) -> dict[str, Any]:
    cls: Any = type(value)
    if (names := _arguments(cls)) is not None:
        return {name: getattr(value, name) for name in names}
    fields = {"weights": value.weights, "factors": value.factors} if isinstance(value, CPTensor) else {}
    return fields | {
        name: item
        for name, item in vars(value).items()
        if name not in _UNSAVED and not isinstance(getattr(cls, name, None), cached_property)
    }


def _build(cls: Any, fields: dict[str, Any]) -> Any:
    if _arguments(cls) is not None:
        return cls(**fields)
    value = cls((fields.pop("weights"), fields.pop("factors"))) if issubclass(cls, CPTensor) else object.__new__(cls)
    if hidden := [name for name in fields if hasattr(type(getattr(cls, name, None)), "__get__")]:
        raise ValueError(f"it gives a {cls.__name__} a value for its method {hidden[0]}")
    vars(value).update(fields)
    return value
