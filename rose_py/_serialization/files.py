"""`load`, the JSON format and atomic writes."""

import datetime as dt
import io
import json
import math
import os
import pickle
import stat
import struct
import uuid
import zlib
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from rose_py._stored import (
    FORMAT_VERSION,
    Serializable,
    check_format_version,
    get_stored_fields,
    restore,
)

Json: TypeAlias = Any
_DOCUMENT_KIND = "rose_py"

# Each tag's type, encoder and decoder. A subclass comes before its base class.
_TAGS: dict[str, tuple[type, Callable[..., object], Callable[..., object]]] = {
    "float": (float, repr, float),  # NaN and the infinities, which JSON lacks
    "tuple": (tuple, list, tuple),
    "set": (set, sorted, set),
    "frozenset": (frozenset, sorted, frozenset),
    "dict": (dict, lambda value: list(map(list, value.items())), dict),
    "timestamp": (dt.datetime, lambda value: value.isoformat(), pd.Timestamp),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "duration": (dt.timedelta, lambda value: pd.Timedelta(value).isoformat(), pd.Timedelta),
    "datetime64": (np.datetime64, str, np.datetime64),
    "timedelta64": (
        np.timedelta64,
        lambda value: [int(value.view("i8")), np.datetime_data(value.dtype)[0]],
        lambda parts: np.timedelta64(*parts),
    ),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "interval": (
        pd.Interval,
        lambda x: [x.left, x.right, x.closed],
        lambda parts: pd.Interval(*parts),
    ),
    "period": (pd.Period, lambda x: [str(x), x.freqstr], lambda parts: pd.Period(*parts)),
    "category": (pd.Categorical, list, lambda levels: pd.Categorical(levels, levels)),
    "labels": (pd.api.extensions.ExtensionArray, list, lambda x: np.fromiter(x, object)),
    "array": (
        np.ndarray,
        lambda x: [x.dtype.str, list(x.shape), list(x.ravel())],
        lambda parts: np.fromiter(parts[2], parts[0]).reshape(parts[1]),
    ),
}


def encode_json(value: object) -> Json:
    """Convert `value` to JSON's types."""
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    is_finite_float = isinstance(value, float) and math.isfinite(value)
    if value is None or isinstance(value, str | int) or is_finite_float:
        return value
    if isinstance(value, list):
        return list(map(encode_json, value))
    if isinstance(value, Serializable):
        stored_fields = get_stored_fields(value)
        return {value._tag: {name: encode_json(field) for name, field in stored_fields.items()}}
    for tag, (value_type, encode, _) in _TAGS.items():
        if isinstance(value, value_type):
            return {tag: encode_json(encode(value))}
    raise ValueError(
        f"The label {value!r} of type {type(value).__name__} can't be saved. Convert its column "
        "to text, and refit."
    )


def decode_json(encoded: Json, version: int) -> Any:
    """Invert `encode_json`. A tag can create only the registered types, so no code is run."""
    if isinstance(encoded, list):
        return [decode_json(item, version) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    [(tag, contents)] = encoded.items()
    if tag in _TAGS:
        _, _, decode = _TAGS[tag]
        return decode(decode_json(contents, version))
    stored_fields = {name: decode_json(field, version) for name, field in contents.items()}
    return restore(version, tag, stored_fields)


def encode_document(instance: Serializable) -> bytes:
    """Return the contents of a file: `instance`, the format version and a checksum."""
    contents = encode_json(instance)
    document = {
        "kind": _DOCUMENT_KIND,
        "format": FORMAT_VERSION,
        "checksum": _compute_checksum(contents),
        "contents": contents,
    }
    return json.dumps(document, separators=(",", ":")).encode()


def decode_document(text: bytes, path: str) -> Any:
    """Invert `encode_document`. `path` is used in error messages."""
    damaged_error = ValueError(f"{path} is damaged, or was not saved by rose_py.")
    try:
        document = json.loads(text)
        version = int(document["format"])
        kind = document["kind"]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise damaged_error from error
    if kind != _DOCUMENT_KIND:
        raise damaged_error
    check_format_version(version)
    if document.get("checksum") != _compute_checksum(document.get("contents")):
        raise damaged_error
    return decode_json(document["contents"], version)


def _compute_checksum(contents: Json) -> int:
    return zlib.crc32(json.dumps(contents, sort_keys=True).encode())


FilePath: TypeAlias = str | os.PathLike[str]


def load(path: FilePath, *, allow_pickle: bool = False) -> Any:
    """Open a saved model or fit or, if allowed, a pickle from any version.

    Parameters
    ----------
    path : str or Path
    allow_pickle : bool
        Open a file from `pickle` or `joblib`, or a `Model` of a third-party estimator. Unpickling
        can run any code, so use it only on files that you trust.

    Returns
    -------
    Model, CaseControlFit, or whatever was pickled

    Examples
    --------
    >>> from rose_py import case_control_logit, datasets
    >>> path = getfixture("tmp_path") / "fit.json"
    >>> case_control_logit("cls ~ .", datasets.make_hacide(seed=1), prevalence=0.01).save(path)
    >>> load(path).prevalence
    0.01
    """
    contents = Path(path).read_bytes()
    if contents.startswith(b"{"):
        return decode_document(contents, str(path))
    if not allow_pickle:
        raise ValueError(
            f"{path} is not a JSON file from rose_py. If it is a pickle or joblib file that you "
            "trust, pass allow_pickle=True: unpickling can run any code."
        )
    from rose_py._serialization.old_pickles import load_pickle

    try:
        return load_pickle(io.BytesIO(contents))
    except (pickle.UnpicklingError, EOFError, LookupError, struct.error, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error!r}.") from error


def save_json(instance: Serializable, path: FilePath) -> None:
    """Write `instance` to `path` as JSON."""
    write_atomically(path, encode_document(instance))


def write_atomically(path: FilePath, contents: bytes) -> None:
    """Write a temporary file and rename it to `path`, so that a failure leaves `path` intact.

    The temporary file is never more readable than an existing file at `path`.
    """
    target = Path(path).resolve()
    mode = target.stat().st_mode if target.exists() else None
    if mode is not None and not stat.S_ISREG(mode):
        raise ValueError(f"path={str(path)!r} exists and is not a regular file.")
    temporary_path = target.with_name(f".{uuid.uuid4().hex}")
    try:
        temporary_path.touch(0o666 if mode is None else 0o600, exist_ok=False)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    try:
        with temporary_path.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            temporary_path.chmod(mode)
        os.replace(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)
