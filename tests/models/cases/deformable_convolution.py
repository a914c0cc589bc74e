from .case import case, floats, paddle


def layer(*arguments, **options):
    return lambda *tensors: paddle.vision.ops.DeformConv2D(*arguments, **options)(*tensors)


LAYERS = ("DeformConv2D",)
case(
    "deformable_conv",
    layer(4, 6, 3, padding=1),
    floats(-2, 4, 5, 6),
    floats(-2, 18, 5, 6),
    floats(-2, 9, 5, 6),
    layers=LAYERS,
)
case(
    "deformable_conv_v1",
    layer(4, 6, (2, 3), (2, 1), (0, 2), (1, 2), deformable_groups=2, groups=2, bias_attr=False),
    floats(2, 4, 6, 5),
    floats(2, 24, 3, 5),
    layers=LAYERS,
)
case(
    "deformable_conv",
    lambda x, offset, weight: paddle.vision.ops.deform_conv2d(x, offset, weight),
    floats(2, 3, 4, 5),
    floats(2, 8, 3, 4),
    floats(2, 3, 2, 2),
)
