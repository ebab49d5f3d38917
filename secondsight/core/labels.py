"""Conversion of user text to labels that are safe to display."""

import sys
from collections import Counter
from collections.abc import Sequence
from io import Writer

_ELLIPSIS = "..."


def escape_text(text: str, *, encoding: str = "utf-8") -> str:
    """Replace characters that are not printable, or not in `encoding`, with backslash escapes."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def get_encoding(stream: Writer[str] | None = None) -> str:
    """Return the encoding of `stream` or standard output, or UTF-8 for an in-memory stream."""
    return getattr(stream or sys.stdout, "encoding", None) or "utf-8"


def escape_for_stream(text: str, stream: Writer[str] | None = None) -> str:
    """Apply `escape_text` with the encoding of `stream` or standard output."""
    return escape_text(text, encoding=get_encoding(stream))


def print_line(text: str, stream: Writer[str] | None = None) -> None:
    """Print `text` to `stream` or standard output, escaping what a terminal cannot display."""
    print(escape_for_stream(text, stream), file=stream)


def shorten_labels(names: Sequence[str], max_length: int, *, encoding: str = "utf-8") -> list[str]:
    """Escape `names`, and elide the middle of those longer than `max_length` characters.

    Returns:
        One label for each name. Labels that would be equal end in their 1-based index in `names`.
    """
    escaped_names = [escape_text(name, encoding=encoding) for name in names]
    labels = [_elide_middle(name, max_length) for name in escaped_names]
    label_counts = Counter(labels)
    for index, label in enumerate(labels):
        if label_counts[label] > 1:
            suffix = f" #{index + 1}"
            labels[index] = _elide_middle(escaped_names[index], max_length - len(suffix)) + suffix
    return labels


def _elide_middle(text: str, max_length: int) -> str:
    if len(text) <= max_length:
        return text
    kept_length = max_length - len(_ELLIPSIS)
    head_length = kept_length // 2
    tail_length = kept_length - head_length
    return f"{text[:head_length]}{_ELLIPSIS}{text[-tail_length:]}"
