"""A grammar of general statements about sequences of one or two operators."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from secondsight.core.constants import EditKind

BACKGROUND_CHANGES = ("more", "as much", "less")
"""What a statement can claim about the visible background area, as printed."""


class ObjectVariable(IntEnum):
    """The object to which a step applies."""

    FIRST = 0
    SECOND = 1
    ADDED = 2


class ColorVariable(IntEnum):
    """The color that a step paints: one that neither object has, or the first object's own."""

    FIRST_UNUSED = 0
    SECOND_UNUSED = 1
    ORIGINAL = 2


class Step(NamedTuple):
    """An operator whose arguments are variables, which `rules` binds for each scene.

    Attributes:
        kind: The kind of edit.
        subject: The object to which it applies.
        color: The color, if it recolors or adds.
        shift: Its displacement, as the coefficients of two random vectors.
    """

    kind: EditKind
    subject: ObjectVariable
    color: ColorVariable = ColorVariable.FIRST_UNUSED
    shift: tuple[int, int] = (0, 0)


type Steps = tuple[Step, ...]


class Statement(NamedTuple):
    """A claim that two sequences give the same scene, or that one changes the background area.

    Attributes:
        steps: The sequence that the claim is about.
        reference_steps: The sequence that it is compared with. If empty, the unchanged scene.
        background_change: One of `BACKGROUND_CHANGES`, or None to claim that the scenes are equal.
    """

    steps: Steps
    reference_steps: Steps = ()
    background_change: str | None = None

    def __str__(self) -> str:
        previous_steps = (None, *self.steps[:-1])
        descriptions = map(_describe_step, self.steps, previous_steps, strict=True)
        action = " and then ".join(descriptions).capitalize()
        if self.background_change:
            return f"{action} leaves {self.background_change} bare ground."
        claim_by_reference = {
            self.steps[::-1]: "is like doing so in the other order",
            self.steps[:1]: "is like doing only the first",
            self.steps[1:]: "is like doing only the second",
            (): "leaves the scene as it was",
        }
        return f"{action} {claim_by_reference[self.reference_steps]}."


_FIRST_STEPS = (
    Step(EditKind.REMOVE, ObjectVariable.FIRST),
    Step(EditKind.RECOLOR, ObjectVariable.FIRST),
    Step(EditKind.MOVE, ObjectVariable.FIRST, shift=(1, 0)),
    Step(EditKind.ADD, ObjectVariable.ADDED),
)


def enumerate_statements() -> list[Statement]:
    """List every statement that the grammar generates. No two have the same meaning."""
    statements: list[Statement] = []
    for first in _FIRST_STEPS:
        statements.extend(_iterate_effect_statements((first,)))
    for first in _FIRST_STEPS:
        for second in _iterate_second_steps(first):
            # Steps on different objects are listed in only one of their two orders.
            if first.subject != second.subject and first.kind > second.kind:
                continue
            statements.extend(_iterate_effect_statements((first, second)))
            statements.extend(_iterate_equivalence_statements(first, second))
    return statements


def _iterate_second_steps(first: Step) -> Iterator[Step]:
    subjects = [ObjectVariable.SECOND]
    if first.kind != EditKind.REMOVE:
        subjects.insert(0, first.subject)
    for subject in subjects:
        yield Step(EditKind.REMOVE, subject)
        yield Step(EditKind.RECOLOR, subject, ColorVariable.SECOND_UNUSED)
        yield Step(EditKind.MOVE, subject, shift=(0, 1))
    if first.kind == EditKind.RECOLOR:
        yield Step(EditKind.RECOLOR, ObjectVariable.FIRST, ColorVariable.ORIGINAL)
    if first.kind == EditKind.MOVE:
        yield Step(EditKind.MOVE, ObjectVariable.FIRST, shift=(-1, 0))
    if first.kind != EditKind.ADD:
        yield Step(EditKind.ADD, ObjectVariable.ADDED)


def _iterate_effect_statements(steps: Steps) -> Iterator[Statement]:
    """Yield the statements that compare the result of `steps` with the unchanged scene."""
    yield Statement(steps)
    for background_change in BACKGROUND_CHANGES:
        yield Statement(steps, background_change=background_change)


def _iterate_equivalence_statements(first: Step, second: Step) -> Iterator[Statement]:
    """Yield the statements that compare two steps with each one alone, and with their reverse."""
    steps = (first, second)
    yield Statement(steps, reference_steps=(first,))
    needs_first_step = second.subject == ObjectVariable.ADDED and second.kind != EditKind.ADD
    if not needs_first_step:
        yield Statement(steps, reference_steps=(second,))
    # An object cannot be edited before it is added or after it is removed.
    can_swap = first.kind != EditKind.ADD and second.kind != EditKind.REMOVE
    if first.subject != second.subject or (can_swap and first.kind <= second.kind):
        yield Statement(steps, reference_steps=(second, first))


def _describe_step(step: Step, previous_step: Step | None) -> str:
    if previous_step is None:
        noun = "a thing"
    else:
        noun = "it" if previous_step.subject == step.subject else "another thing"
    match step.kind:
        case EditKind.REMOVE:
            return f"removing {noun}"
        case EditKind.RECOLOR:
            is_undo = step.color == ColorVariable.ORIGINAL
            return "restoring its color" if is_undo else f"recoloring {noun}"
        case EditKind.MOVE:
            return "moving it back" if min(step.shift) < 0 else f"moving {noun}"
        case EditKind.ADD:
            return "adding a thing"
