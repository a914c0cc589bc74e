"""Operators that move the elements of images between channels, positions and frames."""

from .case import JSON, PDMODEL, F, case, floats, old_operator, paddle

IMAGES, IMAGES_LAST = floats(-4, 12, -4, -6), floats(-4, -4, -6, 12)

for layout, x in [("NCHW", IMAGES), ("NHWC", IMAGES_LAST)]:
    case("pixel_shuffle", lambda x, layout=layout: F.pixel_shuffle(x, 2, layout), x)
    case("channel_shuffle", lambda x, layout=layout: F.channel_shuffle(x, 3, layout), x)
    case("temporal_shift", lambda x, layout=layout: F.temporal_shift(x, 2, 0.2, None, layout), x)
case("pixel_unshuffle", lambda x: F.pixel_unshuffle(x, 2), floats(-2, 3, 4, 6))
case("pixel_unshuffle", lambda x: F.pixel_unshuffle(x, 2, "NHWC"), floats(-2, 4, 6, 3))

for only, build in [
    (PDMODEL, lambda x: old_operator("shuffle_channel", {"X": x}, group=3)),
    (JSON, lambda x: paddle._C_ops.shuffle_channel(x, 3)),
]:
    # Paddle's gradient repeats the shuffle, where it should undo it.
    case("shuffle_channel", build, IMAGES, only=only, gradients=False)

case("unfold", lambda x: F.unfold(x, [2, 3], [2, 1], [1, 2], [1, 2]), floats(-2, 3, 5, 6))
case("unfold", lambda x: F.unfold(x, 2, 1, [0, 1, 2, 3]), floats(-2, 3, 5, 6))

case("fold", lambda x: F.fold(x, [5, 6], [2, 3], [2, 1], [1, 2], [1, 2]), floats(2, 12, 18))
