"""Exclusive reservation of output paths, so that no command overwrites another's results."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from secondsight.core.errors import InputError
from secondsight.core.storage import write_atomically

LOCK_FILE = ".secondsight-lock"


@contextmanager
def hold_lock(lock_path: Path, output_name: str) -> Iterator[None]:
    """Hold an exclusive lock for the duration of the body.

    The operating system releases the lock of a killed process, so a leftover lock file does not
    block a retry.

    Args:
        lock_path: The lock file, which is created on entry and deleted on exit.
        output_name: What the lock protects, for the error message.

    Raises:
        InputError: If another process holds the lock.
    """
    lock = FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{output_name} is in use by another secondsight process") from None
    try:
        yield
    finally:
        # Unlinking before the release is race-free: filelock rejects a lock on an unlinked inode.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


def lock_directory(directory: Path) -> AbstractContextManager[None]:
    """Exclude other commands from writing to an existing `directory`, using `hold_lock`."""
    return hold_lock(directory / LOCK_FILE, str(directory))


@contextmanager
def reserve_file(path: Path, *suffixes: str) -> Iterator[None]:
    """Reserve a path that does not exist yet, for the body to write.

    Args:
        path: The output file. Missing parent directories are created.
        suffixes: The permitted lowercase suffixes. With none, any suffix is permitted.

    Raises:
        InputError: If `path` has another suffix, exists, or is reserved by another process.
    """
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}")
    lock_path = path.parent / f".{path.name}{LOCK_FILE}"
    with create_directory(path.parent), hold_lock(lock_path, str(path)):
        if os.path.lexists(path):
            raise InputError(f"{path} exists; choose a new file")
        yield


@contextmanager
def reserve_directory(directory: Path | None, *, default_root: Path) -> Iterator[Path]:
    """Create and lock an output directory. If it was created and stays empty, remove it on exit.

    Args:
        directory: A new or empty directory, or None for the next numbered one in `default_root`.
        default_root: The parent of the numbered directories, such as `runs`.

    Yields:
        The locked directory.

    Raises:
        InputError: If `directory` is not empty, or is locked by another process.
    """
    with ExitStack() as stack:
        if directory is None:
            stack.enter_context(create_directory(default_root))
            directory = create_output_directory(None, default_root=default_root)
            stack.callback(remove_if_empty, directory)
        else:
            _check_unused(directory)
            stack.enter_context(create_directory(directory))
        stack.enter_context(lock_directory(directory))
        _check_unused(directory)  # another process may have finished since the first check
        yield directory


def create_output_directory(directory: Path | None, *, default_root: Path) -> Path:
    """Create an output directory without locking it.

    Args:
        directory: A new or empty directory, or None for the next numbered one in `default_root`.
        default_root: The parent of the numbered directories, such as `runs`.

    Returns:
        The created directory.

    Raises:
        InputError: If `directory` is not empty.
    """
    if directory is None:
        default_root.mkdir(parents=True, exist_ok=True)
        return create_numbered_path(default_root, Path.mkdir)
    _check_unused(directory)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def create_numbered_file(directory: Path, stem: str, suffix: str) -> Path:
    """Create the next empty file of the series `{stem}-1{suffix}`, `{stem}-2{suffix}`, ..."""
    existing_count = len(list(directory.glob(f"{stem}-*{suffix}")))
    return create_numbered_path(
        directory,
        partial(Path.touch, exist_ok=False),
        prefix=f"{stem}-",
        suffix=suffix,
        first_number=existing_count + 1,
    )


def create_numbered_path(
    directory: Path,
    create_path: Callable[[Path], None],
    *,
    prefix: str = "",
    suffix: str = "",
    first_number: int = 1,
) -> Path:
    """Create the first free `{prefix}{number}{suffix}` in `directory`.

    Args:
        directory: An existing directory.
        create_path: Creates a file or directory, or raises `FileExistsError`. The operation is
            atomic, so two processes never receive the same path.
        prefix: The part of the name before the number.
        suffix: The part of the name after the number.
        first_number: The lowest number to try.

    Returns:
        The created path.
    """
    number = first_number
    while True:
        path = directory / f"{prefix}{number}{suffix}"
        with suppress(FileExistsError):
            create_path(path)
            return path
        number += 1


@contextmanager
def create_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and its parents. On exit, remove the created ones that are empty."""
    missing_paths = list(takewhile(lambda path: not path.exists(), (directory, *directory.parents)))
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for path in missing_paths:
            remove_if_empty(path)


def remove_if_empty(directory: Path) -> None:
    """Remove `directory` if it exists and has no entries."""
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def remove_on_failure(paths: Iterable[Path]) -> Iterator[None]:
    """Delete the files in `paths` if the body raises."""
    try:
        yield
    except BaseException:
        for path in paths:
            path.unlink(missing_ok=True)
        raise


def write_missing_files(directory: Path, contents_by_name: Mapping[str, bytes]) -> None:
    """Write every named file that `directory` lacks, or none of them if a write fails."""
    paths = [directory / name for name in contents_by_name if not (directory / name).exists()]
    with remove_on_failure(paths):
        for path in paths:
            write_atomically(path, contents_by_name[path.name])


def _check_unused(directory: Path) -> None:
    if not directory.exists():
        return
    if not directory.is_dir() or any(path.name != LOCK_FILE for path in directory.iterdir()):
        raise InputError(f"{directory} is in use; choose a new or empty directory")
