"""Models and tensors in files that every later release can read."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from tnbayes import archive
from tnbayes.io.classes import users_classes
from tnbayes.io.objects import Record, pack, unpack

_KIND = "saved object"

MIGRATIONS: list[Callable[[list[Record]], None]] = []
"""Entry n changes the records of format n + 1, in place, to those of the next. A change of any field adds one."""


def save(obj: Any, path: archive.FilePath) -> None:
    """Write an estimator, a CP tensor or a `TensorNormal`, or a list or dict of them, to a file.

    The file is replaced whole or not at all. It holds no pickle, and no code.
    """
    if isinstance(obj, str | os.PathLike) and not isinstance(path, str | os.PathLike):
        raise TypeError("save takes the object first, and then the path.")
    root, records = pack(obj)
    archive.write(path, _KIND, {"format": 1 + len(MIGRATIONS), "root": root, "records": records})


def load(path: archive.FilePath, *, classes: Iterable[type] = ()) -> Any:
    """What `save` wrote, with its arrays on the host. No code is run that the file chooses.

    Args:
        classes: any subclasses of your own that the file needs, such as that of a feature map.
    """
    tree, given = archive.read(path, _KIND), users_classes(classes)
    with archive.interpreting(path):
        version, records = tree["format"], tree["records"]
        if version < 1:
            raise ValueError(f"it has format {version}")
    if version > 1 + len(MIGRATIONS):
        raise ValueError(f"{path} was written by a newer tnbayes, in format {version}. Upgrade tnbayes to read it.")
    with archive.interpreting(path):
        for migrate in MIGRATIONS[version - 1 :]:
            migrate(records)
        lacking = sorted({r["class"] for r in records if r.get("is_users") and r["class"] not in given})
        names = ", ".join(lacking)
    if lacking:
        raise ValueError(
            f"{path} needs {names:.200}, which tnbayes does not define, and a file holds no code. "
            f"Import or define that, and call load(path, classes=[{names:.200}])."
        )
    with archive.interpreting(path):
        return unpack(tree["root"], records, given)
