"""The names under which the attributes of pytree classes are stored in tensor files.

A tensor's key is the dotted path of stored names that leads to its leaf, such as
`edit.embed.kernel`. Each class of this package that occurs in a model, policy, data set or
checkpoint declares its stored names:

    @stored_as(hidden_layer="hidden", output_layer="amounts")
    class MlpHead(nnx.Module): ...

Stored names belong to the file formats, and Python names do not. Renaming an attribute means
changing its keyword here; saving or loading raises `SchemaError` until that is done. Changing a
stored name requires a new format version of every file that contains the class, and a migration
of the keys in older files. All format versions so far use the same names.

Classes from libraries and from users need no declaration: their attribute names are stored.
"""

from collections.abc import Callable

INLINE = ""
"""A stored name that adds no path segment: the attribute's children belong to its parent."""

_PACKAGE_PREFIX = "secondsight."
_STORED_NAMES_BY_CLASS: dict[type, dict[str, str]] = {}


class SchemaError(TypeError):
    """A pytree's stored names are missing or ambiguous. This is a bug, not bad input."""


def stored_as[Class: type](**stored_names: str) -> Callable[[Class], Class]:
    """Declare the stored name of each attribute of a Flax module, named tuple or pytree dataclass.

    Args:
        stored_names: The stored name for each Python attribute that can hold arrays. It may be
            `INLINE`, or contain dots to add levels. Subclasses inherit the entries.

    Returns:
        A class decorator that records the names and returns the class unchanged.
    """

    def register_class(cls: Class) -> Class:
        _STORED_NAMES_BY_CLASS[cls] = stored_names
        return cls

    return register_class


def get_stored_name(cls: type, attribute: str) -> str:
    """Return the stored name of `attribute` in instances of `cls`.

    Raises:
        SchemaError: If `cls` belongs to this package and does not declare `attribute`.
    """
    for base in cls.__mro__:
        if attribute in _STORED_NAMES_BY_CLASS.get(base, {}):
            return _STORED_NAMES_BY_CLASS[base][attribute]
    if cls.__module__.startswith(_PACKAGE_PREFIX):
        raise SchemaError(
            f"{cls.__module__}.{cls.__qualname__} has no stored name for {attribute!r}; "
            "declare it with @stored_as"
        )
    return attribute
