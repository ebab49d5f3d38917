"""Conversion between the discovered operators that users hold and the arrays that M takes."""

import hashlib
from numbers import Integral

import jax
import numpy as np
from jaxtyping import Float

from secondsight.core import edits
from secondsight.core.constants import EDIT_KIND_NAMES
from secondsight.core.discovered_operators import (
    ARGUMENT_COUNT,
    COLOR_ARGUMENTS,
    Discovered,
    EncodedOperator,
    convert_from_edit,
    convert_to_edit,
    replace_color,
)
from secondsight.core.errors import InputError, error_context
from secondsight.core.palette import Palette
from secondsight.core.pytrees import tree_take
from secondsight.core.results import CodeSummary
from secondsight.core.validation import MAX_COORDINATE, validate_point, validate_points
from secondsight.metacog.discovery.operators import NO_NAMED_KIND, Codebook
from secondsight.metacog.planning.scoring import NAMED_OPERATOR_CODE, PlanPath

# The arguments of the named operators in `list_operators_at`.
_EXAMPLE_DISPLACEMENTS = 0.4 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
_EXAMPLE_VERTICES = _EXAMPLE_DISPLACEMENTS * 0.8

_convert_from_edit = jax.jit(convert_from_edit, static_argnames="color_count")
_convert_to_edit = jax.jit(convert_to_edit, static_argnames="color_count")


class OperatorCodec:
    """Encodes and decodes discovered operators, for one codebook and palette.

    Attributes:
        codebook: The codebook, as NumPy arrays.
        palette: The palette to which operators' colors are converted.
        codebook_digest: A hash by which operators from another codebook are rejected. It omits
            the exemplars' colors and the rest of the model, so `unlearn` and another palette keep
            operators valid.
    """

    def __init__(self, codebook: Codebook, palette: Palette) -> None:
        self.codebook: Codebook = jax.device_get(codebook)
        self.palette = palette
        colorless_exemplars = np.delete(self.codebook.exemplars, COLOR_ARGUMENTS, axis=2)
        arrays = self.codebook._asdict() | {"exemplars": colorless_exemplars}
        contents = b"".join(np.asarray(array, "<f4").tobytes() for array in arrays.values())
        self.codebook_digest = hashlib.sha256(contents).hexdigest()

    @property
    def used_codes(self) -> list[int]:
        """The codes that occurred in training. M has not learned the others."""
        return np.flatnonzero(self.codebook.counts).tolist()

    def get_kind_name(self, code: int) -> str | None:
        """Return the name of the kind of edit that `code` is like, if it has one."""
        kind = self.codebook.kinds[code]
        has_kind = self.codebook.is_scene_change[code] and kind != NO_NAMED_KIND
        return EDIT_KIND_NAMES[kind] if has_kind else None

    def validate_code(self, value: object) -> int:
        """Return the code of an integer, a `CodeSummary` or a `Discovered`.

        Raises:
            InputError: If the code is from another codebook, or is not in `used_codes`.
        """
        if isinstance(value, CodeSummary | Discovered):
            if value.codebook_digest not in (None, self.codebook_digest):
                raise InputError(
                    f"code {value.code} was discovered by another mind, and has a different "
                    "meaning in this one; use a named operator, such as operator.named"
                )
            value = value.code
        used_codes = self.used_codes
        if not isinstance(value, Integral) or isinstance(value, bool) or value not in used_codes:
            raise InputError(
                f"code: this mind's codes are {', '.join(map(str, used_codes))}, got {value!r}"
            )
        return int(value)

    def encode(self, operator: Discovered) -> EncodedOperator:
        """Convert `operator` to arrays, and its color to this codec's palette.

        Raises:
            InputError: If its code, point or arguments are invalid, or its color is not in the
                palette.
        """
        if np.shape(operator.arguments) != (ARGUMENT_COUNT,):
            raise InputError(
                f"operator: a discovered operator has {ARGUMENT_COUNT} arguments, "
                f"got shape {list(np.shape(operator.arguments))}"
            )
        argument_pairs = np.reshape(operator.arguments, (-1, 2))
        arguments = validate_points(argument_pairs, "arguments", limit=MAX_COORDINATE).ravel()
        code = self.validate_code(operator)
        encoded = _build_operator(code, validate_point(operator.at, "at"), arguments)

        kind = self.codebook.kinds[code]
        source_names = tuple(operator.color_names or self.palette.names)
        has_color = self.codebook.exemplars[code, :, COLOR_ARGUMENTS].any()
        if source_names == self.palette.names or not has_color:
            return encoded
        source_color = _convert_to_edit(encoded, kind, len(source_names)).color
        with error_context("the operator is from a mind with another palette"):
            color = self.palette.convert_indexes(np.asarray(source_color), source_names)
        return replace_color(encoded, jax.device_put(color), len(self.palette))

    def decode(self, encoded: EncodedOperator) -> Discovered:
        """Convert one unbatched operator to a `Discovered`, with any named one that it is like."""
        code = int(encoded.code)
        named = None
        if self.get_kind_name(code):
            edit = _convert_to_edit(encoded, self.codebook.kinds[code], len(self.palette))
            named = edits.decode(edit, self.palette)
        return Discovered(
            code=code,
            at=edits.to_builtin(encoded.at),
            arguments=edits.to_builtin(encoded.arguments),
            named=named,
            is_unnamed_change=named is None and bool(self.codebook.is_scene_change[code]),
            codebook_digest=self.codebook_digest,
            color_names=self.palette.names,
        )

    def decode_path(self, path: PlanPath) -> tuple[edits.Operator | Discovered, ...]:
        """Convert the steps of one plan to named and discovered operators."""
        operators: list[edits.Operator | Discovered] = []
        for step in range(path.length):
            edit = tree_take(path.edits, step)
            code = path.codes[step]
            if code == NAMED_OPERATOR_CODE:
                operators.append(edits.decode(edit, self.palette))
            else:
                operators.append(self.decode(_convert_from_edit(edit, code, len(self.palette))))
        return tuple(operators)

    def list_operators_at(
        self, point: Float[np.ndarray, "2"], color_index: int
    ) -> list[edits.Operator | Discovered]:
        """List an example of every operator.

        Args:
            point: The point at which they apply.
            color_index: The color of the named `Recolor` and `Add`.

        Returns:
            The named operators, with a move in each of four directions, and then each used code
            with its first exemplar's arguments.
        """
        color_name = self.palette.names[color_index]
        operators: list[edits.Operator | Discovered] = [
            edits.Remove(point),
            edits.Recolor(point, color_name),
            edits.Add(point + _EXAMPLE_VERTICES, color_name),
            *(edits.Move(point, by) for by in _EXAMPLE_DISPLACEMENTS),
        ]
        for code in self.used_codes:
            arguments = np.asarray(self.codebook.exemplars[code, 0])
            operators.append(self.decode(_build_operator(code, point, arguments)))
        return operators


def _build_operator(
    code: int, at: Float[np.ndarray, "2"], arguments: Float[np.ndarray, "arguments"]
) -> EncodedOperator:
    return EncodedOperator(
        code=jax.device_put(np.int32(code)),
        at=jax.device_put(at),
        arguments=jax.device_put(arguments),
    )
