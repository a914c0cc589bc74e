"""The table of operators. A row here gets every shared check."""

from . import (
    composed,
    cross_entropy,
    detection,
    detector_losses,
    elementwise,
    others,
    pointwise_losses,
    regions,
    sequences,
)
from .row import EVERY_FEATURE, Row

__all__ = ["EVERY_FEATURE", "TABLE", "Row", "supporting"]

TABLE = [*pointwise_losses.ROWS, *elementwise.ROWS, *others.ROWS, *cross_entropy.ROWS]
TABLE += detection.ROWS + sequences.ROWS
TABLE += regions.ROWS + composed.ROWS + detector_losses.ROWS


def supporting(feature):
    assert feature in EVERY_FEATURE
    return [row for row in TABLE if feature in row.features]
