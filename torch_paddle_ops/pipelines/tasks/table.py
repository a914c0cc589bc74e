"""The decoder of a table's structure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .. import checks
from ..labels import Labels
from ..options import option
from ..results import CORNERS_OF_BOX, TableStructure
from ..steps.sample import Placement
from .decoder import Arrays, Decoder, best_classes, by_picture, refuse_outputs

_START = 0  # the class before those of the tokens. The end's comes after them.
_CELL_TOKENS = ("<td>", "<td", "<td></td>")
# A config is data, so it cannot bring other markup into the html.
_TABLE_MARKUP = re.compile(r'</?(thead|tbody|tr|td|th|b)>|<td></td>|<td|>| (col|row)span="\d+"|\w+')


@dataclass(frozen=True)
class TableTokens(Decoder):
    """Reads a table's html token by token, and takes a box for each token that opens a cell."""

    tokens: Labels
    # SLANet's boxes are fractions of the picture. Its successors' are of the padded square.
    boxes_include_padding: bool = option(checks.flag, True)

    def __post_init__(self) -> None:
        for token in self.tokens:
            if not _TABLE_MARKUP.fullmatch(token):
                raise ValueError(f"the config's token {token!r:.80} is not the markup of a table")

    def takes_batches(self, outputs: Sequence[Tensor]) -> bool:
        """The model's loop goes on until the longest table of a batch has ended."""
        return False

    def split(self, outputs: Sequence[Tensor], count: int) -> list[Arrays]:
        classes = len(self.tokens) + 2
        wanted = f"boxes, and then probabilities of {classes} tokens with the start and the end,"
        if len(outputs) != 2 or any(each.dim() != 3 for each in outputs):
            refuse_outputs(outputs, wanted)
        # Exports differ in the order of the two.
        boxes, probabilities = outputs if outputs[1].shape[2] == classes else outputs[::-1]
        if probabilities.shape[2] != classes or boxes.shape[2] not in (4, 8):
            refuse_outputs(outputs, wanted)
        return by_picture(boxes, *best_classes(probabilities))

    def decode(self, arrays: Arrays, placement: Placement) -> TableStructure:
        boxes, probabilities, classes = arrays
        end = len(self.tokens) + 1
        tokens, steps, cell_steps = [], [], []
        for step, number in enumerate(classes.tolist()):
            if number == end and step > 0:
                break
            if number in (_START, end):
                continue
            tokens.append(self.tokens[number - 1])
            steps.append(step)
            if tokens[-1] in _CELL_TOKENS:
                cell_steps.append(step)
        html = f"<html><body><table>{''.join(tokens)}</table></body></html>"
        score = float(probabilities[steps].mean()) if steps else 0.0
        return TableStructure(html, self._corners(boxes[cell_steps], placement), score)

    def _corners(self, boxes: np.ndarray, placement: Placement) -> Tensor:
        if boxes.shape[1] == 4:
            boxes = boxes[:, CORNERS_OF_BOX]
        height, width = placement.original
        extent = np.array([width, height], np.float64)
        if self.boxes_include_padding:
            canvas = np.array(placement.canvas[::-1])
            extent = canvas * max(height, width) / max(placement.content)
        return torch.from_numpy((boxes.reshape(-1, 4, 2) * extent).astype(np.int64))
