"""Atomic writes and strict readers for JSON, CSV and NumPy archives."""

import csv
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from secondsight.core.errors import InputError

MAX_INTEGER_DIGITS = 100  # above any seed, and within the range of a float
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_ZIP_DIRECTORY_SIGNATURE = b"PK\x01\x02"


def get_partial_path(path: Path) -> Path:
    """Return the temporary name under which `path` is written."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def atomic_write_path(path: Path) -> Iterator[Path]:
    """Replace `path` atomically, so that a failure leaves any earlier file intact.

    Yields:
        A temporary path for the body to write. It is renamed to `path` if the body succeeds.

    Raises:
        OSError: If writing fails. The error names `path`, not the temporary file.
    """
    partial_path = get_partial_path(path)
    try:
        yield partial_path
        # Without the sync, a power failure could leave the new name on a file with no data.
        with partial_path.open("r+b") as file:
            os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial_path.unlink(missing_ok=True)


def write_atomically(path: Path, contents: bytes) -> None:
    """Write `contents` to `path` completely or not at all."""
    with atomic_write_path(path) as partial_path:
        partial_path.write_bytes(contents)


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_version(version: object, newest_version: int) -> None:
    """Raise `InputError` unless a file's format `version` is from 1 to `newest_version`."""
    if version not in range(1, newest_version + 1):
        raise InputError(
            f"the format version is {version!r}, and this release reads up to {newest_version}"
        )


def encode_json(contents: object) -> bytes:
    """Serialize `contents` to indented, strict JSON, which has no NaN."""
    return (json.dumps(contents, indent=2, allow_nan=False) + "\n").encode()


def write_json(path: Path, contents: object) -> None:
    """Write the result of `encode_json` atomically."""
    write_atomically(path, encode_json(contents))


def parse_json(text: str | bytes) -> Any:
    """Parse JSON from an untrusted source. Call it inside `error_context` to name the source.

    Raises:
        InputError: If an object repeats a key, or an integer exceeds `MAX_INTEGER_DIGITS`.
    """
    return json.loads(text, object_pairs_hook=_build_json_object, parse_int=_parse_integer)


def read_json(path: Path) -> Any:
    """Read a file with `parse_json`."""
    return parse_json(path.read_bytes())


def encode_csv(
    header: Iterable[str], rows: Iterable[Iterable[object]], *, line_terminator: str = "\n"
) -> bytes:
    """Serialize a table to CSV in UTF-8.

    Args:
        header: The column names.
        rows: The cells of each row, in the order of `header`. None is an empty cell. A string that
            a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
        line_terminator: The characters that end each row.
    """
    text = StringIO()
    writer = csv.writer(text, lineterminator=line_terminator)
    writer.writerow(header)
    writer.writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue().encode()


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Write the result of `encode_csv` atomically."""
    write_atomically(path, encode_csv(header, rows))


def write_archive(path: Path, arrays: Mapping[str, object], *, compress: bool = False) -> None:
    """Write a NumPy `.npz` archive atomically.

    Args:
        path: The output file. No suffix is appended.
        arrays: Values that NumPy can convert to arrays, by member name.
        compress: Whether to deflate the members.
    """
    members: dict[str, Any] = dict(arrays)
    save_archive = np.savez_compressed if compress else np.savez
    with atomic_write_path(path) as partial_path, partial_path.open("wb") as file:
        save_archive(file, **members)


def read_archive(path: Path) -> dict[str, np.ndarray]:
    """Read a NumPy `.npz` archive and verify its CRCs, without unpickling anything.

    Returns:
        The arrays, by member name.

    Raises:
        InputError: If the archive is truncated or corrupt, or has an array of objects.
    """
    with path.open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            _check_members(archive.zip)
            return {name: np.asarray(member) for name, member in archive.items()}
        except MemoryError:
            raise
        # Corrupt bytes raise a dozen unrelated types in zipfile, its codecs and NumPy's parser.
        except Exception as error:
            raise InputError(f"not a valid .npz archive of plain arrays: {error}") from None


def _check_members(archive: ZipFile | None) -> None:
    assert archive is not None  # `NpzFile.zip` is None only after closing
    # NumPy stops at the length in a member's header, and so may never reach the CRC check.
    if corrupt_name := archive.testzip():
        raise ValueError(f"{corrupt_name} fails its CRC check")
    # zipfile reads the entries after a corrupt comment length as that comment, and omits them.
    if any(_ZIP_DIRECTORY_SIGNATURE in member.comment for member in archive.infolist()):
        raise ValueError("the central directory is corrupt")


def _build_json_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    # JSON readers keep the last of two equal keys, which would silently drop polygons.
    json_object: dict[str, object] = {}
    for key, value in pairs:
        if key in json_object:
            raise InputError(f"the key {key!r} appears twice in one object")
        json_object[key] = value
    return json_object


def _parse_integer(literal: str) -> int:
    digit_count = len(literal.removeprefix("-"))
    if digit_count > MAX_INTEGER_DIGITS:
        raise InputError(f"an integer has {digit_count} digits; the limit is {MAX_INTEGER_DIGITS}")
    return int(literal)


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell
