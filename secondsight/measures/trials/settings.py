"""The options of `measure`."""

from typing import Annotated

from pydantic import Field, field_validator, model_validator

from secondsight.core.settings import Settings

_ColumnName = Annotated[str, Field(min_length=1)]


class MeasureSettings(Settings):
    """How to read a table of trials, and which measures to compute."""

    subject: _ColumnName | None = None
    """The subject column, or `none` if the file holds one subject. (Subj_idx)"""
    stimulus: _ColumnName | None = None
    """The stimulus column, or `none` to derive it from response and accuracy. (Stimulus)"""
    response: _ColumnName | None = None
    """The response column, or `none` to derive it from stimulus and accuracy. (Response)"""
    confidence: _ColumnName | None = None
    """The confidence column. (Confidence)"""
    accuracy: _ColumnName | None = None
    """The column of 1 for correct and 0 for errors, or `none` to ignore it. (Accuracy, if any)"""
    codes: tuple[str, ...] = ()
    """The correct response to each stimulus, as in `0=left 1=right`; `none` is no key press."""
    where: tuple[str, ...] = ()
    """Keep the rows that satisfy every filter, as in `Condition=2 'Block!=0' 'RT<3'`."""
    confidence_rows: str | None = None
    """A filter for rows that rate the preceding decision, as in `task=rating` for jsPsych."""
    levels: tuple[str, ...] = ()
    """Every confidence value from lowest to highest, as in `guess maybe sure`."""
    scale: tuple[float, float] | None = None
    """The lowest and the highest confidence. Rows outside them are excluded."""
    midpoint: float | None = None
    """For a scale from sure of one response to sure of the other, the value between them."""
    bins: int | None = Field(default=None, ge=2, le=32)
    """Bin each subject's confidence by quantile for meta-d'. (4, if it has over 11 levels)"""
    pad: float | None = Field(default=None, ge=0)
    """Added to every cell of a subject's counts. (One over the cells for a stimulus)"""
    certainty: float | None = Field(default=None, gt=0)
    """The confidence that means certain, such as 1 or 100. It adds measures of calibration."""
    intervals: bool = False
    """Give each subject's 95% bootstrap intervals."""

    @property
    def column_names(self) -> dict[str, str | None]:
        """The column that is named for each role, or None for the default."""
        return {
            "subject": self.subject,
            "stimulus": self.stimulus,
            "response": self.response,
            "confidence": self.confidence,
            "accuracy": self.accuracy,
        }

    @field_validator("scale")
    @classmethod
    def _check_scale(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale is not None:
            low, high = scale
            if low >= high:
                raise ValueError(f"must satisfy low < high, got ({low:g}, {high:g})")
        return scale

    @model_validator(mode="after")
    def _check_certainty(self) -> "MeasureSettings":
        if self.certainty is not None and self.levels:
            raise ValueError("certainty cannot be combined with levels, which are ranks")
        return self
