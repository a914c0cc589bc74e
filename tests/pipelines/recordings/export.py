"""Runs in Paddle 3.3.1: exports the small models that the pipelines' tests use.

The models for OCR have weights that were worked out, and read rows of red, green and blue blocks.
The others have seeded weights, and depend on both the places and the colours of things.
"""

from pathlib import Path

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

MODELS = Path(__file__).parent / "models"
IMAGE = InputSpec([None, 3, None, None], "float32", "image")
SHAPE = InputSpec([None, 2], "float32", "im_shape")
SCALE = InputSpec([None, 2], "float32", "scale_factor")
GRID, CLASSES = 4, 3


class Cells(nn.Layer):
    """Some numbers for each cell of a grid over the picture."""

    def __init__(self, width):
        super().__init__()
        self.mix = nn.Conv2D(3, width, 1)
        self.offsets = self.create_parameter([GRID * GRID, width])

    def forward(self, image):
        cells = self.mix(F.adaptive_avg_pool2d(image, GRID)).flatten(2).transpose([0, 2, 1])
        return cells + self.offsets


class Classifier(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cells, self.head = Cells(2), nn.Linear(2 * GRID * GRID, 6)

    def forward(self, image):
        return F.softmax(self.head(self.cells(image).flatten(1)))


class Detector(nn.Layer):
    """A box for each cell, in the original picture's pixels. Some reach past its edges."""

    def __init__(self):
        super().__init__()
        self.cells = Cells(CLASSES + 4)
        steps = (paddle.arange(GRID, dtype="float32") + 0.5) / GRID
        self.register_buffer("centers", paddle.stack(paddle.meshgrid(steps, steps)[::-1], -1))

    def scores_and_boxes(self, im_shape, image, scale_factor):
        cells = F.sigmoid(self.cells(image))
        centers = self.centers.reshape([1, -1, 2])
        reach = cells[:, :, CLASSES:] ** 2
        boxes = paddle.concat([centers - reach[:, :, :2], centers + reach[:, :, 2:]], -1)
        size = (im_shape / scale_factor).flip(1).tile([1, 2]).unsqueeze(1)
        return cells[:, :, :CLASSES], boxes * size

    def forward(self, im_shape, image, scale_factor):
        scores, boxes = self.scores_and_boxes(im_shape, image, scale_factor)
        settings = (0.2, 100, 30, 0.7, True, 1.0, -1)
        by_class = scores.transpose([0, 2, 1])
        rows, _, counts = paddle._C_ops.multiclass_nms3(boxes, by_class, None, *settings)
        return rows, counts


class RowForEachCell(Detector):
    def rows(self, im_shape, image, scale_factor):
        scores, boxes = self.scores_and_boxes(im_shape, image, scale_factor)
        best = [scores.argmax(-1, keepdim=True).astype("float32"), scores.max(-1, keepdim=True)]
        counts = paddle.full(paddle.shape(image)[:1], GRID * GRID, "int32")
        return paddle.concat([*best, boxes], -1).reshape([-1, 6]), counts


class Ordered(RowForEachCell):
    def forward(self, im_shape, image, scale_factor):
        rows, counts = self.rows(im_shape, image, scale_factor)
        return paddle.concat([rows, -rows[:, :1], rows[:, 1:2]], 1), counts


class Rotated(RowForEachCell):
    def forward(self, im_shape, image, scale_factor):
        rows, counts = self.rows(im_shape, image, scale_factor)
        number, score, x1, y1, x2, y2 = rows.unbind(1)
        x, y = (x1 + x2) / 2, (y1 + y2) / 2
        return paddle.stack([number, score, x, y1, x2, y, x, y2, x1, y], 1), counts


class Masks(RowForEachCell):
    """Each mask is where the picture is redder than the row's score."""

    def forward(self, im_shape, image, scale_factor):
        rows, counts = self.rows(im_shape, image, scale_factor)
        size = (im_shape[0] / scale_factor[0] + 0.5).astype("int32")
        red = F.interpolate(image[:, :1], size, mode="bilinear")[0]
        return rows, counts, (red > rows[:, 1].reshape([-1, 1, 1]) - 0.7).astype("int32")


class SegmenterScores(nn.Layer):
    def __init__(self):
        super().__init__()
        self.mix = nn.Conv2D(3, CLASSES, 3, padding=1)

    def forward(self, image):
        return F.softmax(self.mix(image), 1)


class Segmenter(SegmenterScores):
    def forward(self, image):
        return self.mix(image).argmax(1).astype("int32")


class Table(nn.Layer):
    def __init__(self):
        super().__init__()
        self.boxes, self.tokens = Cells(8), Cells(9)

    def forward(self, image):
        return F.sigmoid(self.boxes(image)), F.softmax(self.tokens(image))


class WorkedOut(nn.Layer):
    """It has one weight, since PaddleX needs a file of them."""

    def __init__(self):
        super().__init__()
        self.sharpness = self.create_parameter([1], default_initializer=nn.initializer.Constant(20))


class TextDetector(WorkedOut):
    """Marks the core of whatever is not white."""

    def forward(self, image):
        ink = F.sigmoid(8 * (1 - image.min(1, keepdim=True)))
        return F.sigmoid(2 * self.sharpness * (F.avg_pool2d(ink, 15, 1, 7, exclusive=False) - 0.95))


class TextRecognizer(WorkedOut):
    """A step is 8 pixels wide. Its class is its strongest channel, or the blank if it is grey."""

    def forward(self, image):
        colors = F.avg_pool2d(image, (48, 8)).squeeze(2).transpose([0, 2, 1])
        strengths = colors - colors.mean(-1, keepdim=True)
        blank = paddle.full_like(strengths[:, :, :1], 0.4)
        return F.softmax(0.4 * self.sharpness * paddle.concat([blank, strengths, blank - 2], -1))


class LineOrientation(WorkedOut):
    """An upright line is redder in its left half."""

    def forward(self, image):
        redness = image[:, :1] - image.mean(1, keepdim=True)
        return F.softmax(self.sharpness * F.adaptive_avg_pool2d(redness, (1, 2)).flatten(1))


class PageOrientation(WorkedOut):
    """An upright page has most of its ink at the top. The classes turn anticlockwise."""

    def forward(self, image):
        ink = -F.adaptive_avg_pool2d(image.mean(1, keepdim=True), 2).flatten(1)
        top_left, top_right, bottom_left, bottom_right = ink.unbind(1)
        top, bottom = top_left + top_right, bottom_left + bottom_right
        left, right = top_left + bottom_left, top_right + bottom_right
        return F.softmax(self.sharpness * paddle.stack([top, right, bottom, left], 1))


EXPORTS = {
    "classifier": (Classifier, [IMAGE]),
    "fixed_batch": (Classifier, [InputSpec([3, 3, None, None], "float32", "image")]),
    "detector": (Detector, [SHAPE, IMAGE, SCALE]),
    "ordered": (Ordered, [SHAPE, IMAGE, SCALE]),
    "rotated": (Rotated, [SHAPE, IMAGE, SCALE]),
    "masks": (Masks, [SHAPE, IMAGE, SCALE]),
    "segmenter": (Segmenter, [IMAGE]),
    "segmenter_scores": (SegmenterScores, [IMAGE]),
    "table": (Table, [IMAGE]),
    "text_detector": (TextDetector, [IMAGE]),
    "text_recognizer": (TextRecognizer, [InputSpec([None, 3, 48, None], "float32", "x")]),
    "line_orientation": (LineOrientation, [IMAGE]),
    "page_orientation": (PageOrientation, [IMAGE]),
}


def export(name, kind, inputs):
    paddle.seed(1)
    with paddle.utils.unique_name.guard():
        model = kind()
        model.eval()
        paddle.jit.save(model, str(MODELS / name / "inference"), inputs)


if __name__ == "__main__":
    for name, description in EXPORTS.items():
        export(name, *description)
