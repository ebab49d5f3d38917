"""`BeliefImage`: a belief's predictions on a lattice, which can be displayed without a model."""

import math
from io import BytesIO
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from secondsight.core.palette import Palette

UNCERTAIN_RGB = np.array([118, 118, 128])
MAX_CONFIDENCE_LEVEL = 31  # few levels compress well, and more are not visibly different
_FADED_CONFIDENCE = 0.35  # at or below this probability, a cell is drawn as `UNCERTAIN_RGB`


class BeliefImage(NamedTuple):
    """Quantized predictions on a square lattice, whose first row is at the bottom of the field.

    Attributes:
        colors: The index of the most probable color in each cell.
        confidence_levels: That color's probability, scaled to 0 to `MAX_CONFIDENCE_LEVEL`.
    """

    colors: UInt8[np.ndarray, "*batch side side"]
    confidence_levels: UInt8[np.ndarray, "*batch side side"]

    @classmethod
    def from_probabilities(cls, probabilities: Float[np.ndarray, "cells colors"]) -> "BeliefImage":
        """Quantize the color probabilities at the points of a `lattice`."""
        cell_count, color_count = probabilities.shape
        grid = probabilities.reshape(math.isqrt(cell_count), -1, color_count)
        levels = (grid.max(axis=2).clip(0, 1) * MAX_CONFIDENCE_LEVEL).round()
        return cls(grid.argmax(axis=2).astype(np.uint8), levels.astype(np.uint8))

    def to_image(self, palette: Palette, size: int) -> Image.Image:
        """Draw the most probable colors, fading to gray where they are uncertain.

        Args:
            palette: Gives the RGB value of each color index.
            size: The image's width and height, in pixels.
        """
        confidence = self.confidence_levels / MAX_CONFIDENCE_LEVEL
        opacity = ((confidence - _FADED_CONFIDENCE) / (1 - _FADED_CONFIDENCE)).clip(0, 1)
        rgb = palette.get_rgb()[self.colors]
        pixels = UNCERTAIN_RGB + opacity[..., None] * (rgb - UNCERTAIN_RGB)
        image = Image.fromarray(pixels.round().astype(np.uint8)[::-1])
        return image.resize((size, size), Image.Resampling.BICUBIC)


def encode_png(image: Image.Image) -> bytes:
    """Return the contents of a PNG file of `image`."""
    buffer = BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
