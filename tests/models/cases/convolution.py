"""Convolutions."""

from .case import F, case, floats, paddle, weight

IMAGES, VOLUMES = floats(-2, 4, -7, -8), floats(-2, 4, -5, -6, -4)
IMAGES_LAST, VOLUMES_LAST = floats(-2, -7, -8, 4), floats(-2, -5, -6, -4, 4)


def layer(name, kind, x, *sizes, **options):
    """A case of one of Paddle's layers, which must become torch's."""
    torch_kind = f"Conv{'Transpose' * kind.endswith('Transpose')}{kind[4]}d"
    case(name, lambda x: getattr(paddle.nn, kind)(*sizes, **options)(x), x, layers=(torch_kind,))


layer("conv2d", "Conv2D", IMAGES, 4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2))
layer("conv2d", "Conv2D", IMAGES, 4, 6, 3, groups=2, bias_attr=False)
layer("conv2d", "Conv2D", IMAGES, 4, 6, 3, padding=[0, 1, 2, 3])
layer("conv2d", "Conv2D", IMAGES, 4, 6, 3, padding="VALID", dilation=2)
layer("conv2d", "Conv2D", IMAGES, 4, 6, 3, padding="SAME", dilation=2)
layer("conv2d", "Conv2D", IMAGES, 4, 6, (2, 4), padding="SAME")
layer("conv2d", "Conv2D", IMAGES, 4, 6, (4, 3), stride=(3, 2), padding="SAME")
layer("conv2d", "Conv2D", IMAGES, 4, 6, 1, stride=4, padding="SAME")
layer("conv2d", "Conv2D", IMAGES_LAST, 4, 6, 3, stride=2, padding="SAME", data_format="NHWC")
case("conv2d", lambda x, w: F.conv2d(x, w, stride=2, padding="SAME"), IMAGES, floats(2, 4, 3, 2))
case("conv2d", lambda x: paddle.nn.Conv1D(4, 6, 3, stride=2, padding=[1, 2])(x), floats(-2, 4, -9))

layer("depthwise_conv2d", "Conv2D", IMAGES, 4, 8, 3, groups=4, padding=1)
layer("depthwise_conv2d", "Conv2D", IMAGES_LAST, 4, 4, 3, groups=4, stride=2, data_format="NHWC")

layer("conv3d", "Conv3D", VOLUMES, 4, 2, (3, 2, 1), stride=(1, 2, 1), padding=(1, 0, 2))
layer("conv3d", "Conv3D", VOLUMES, 4, 2, 2, padding=[0, 1, 2, 0, 1, 3], groups=2, dilation=2)
layer("conv3d", "Conv3D", VOLUMES_LAST, 4, 2, 3, stride=2, padding="SAME", data_format="NDHWC")

# With output_padding, Paddle 3 infers wrong sizes from open ones.
FIXED_IMAGES, FIXED_VOLUMES = floats(-2, 4, 7, 8), floats(-2, 4, 5, 6, 4)

UP = ("conv2d_transpose", "Conv2DTranspose")
layer(*UP, FIXED_IMAGES, 4, 6, (3, 4), stride=(2, 3), padding=(1, 2), output_padding=(1, 0))
layer(*UP, IMAGES, 4, 6, 3, stride=2, dilation=2, groups=2)
layer(*UP, IMAGES, 4, 6, 3, stride=2, padding=[1, 0, 2, 1])
layer(*UP, FIXED_IMAGES, 4, 6, 3, stride=2, padding=[0, 2, 3, 0], output_padding=1)
layer(*UP, IMAGES, 4, 6, (3, 5), stride=(2, 3), padding="SAME")
layer(*UP, IMAGES, 4, 6, (2, 3), padding="SAME", dilation=2)
layer(*UP, IMAGES_LAST, 4, 6, 2, stride=2, padding="VALID", data_format="NHWC")
case(
    "conv2d_transpose",
    lambda x: F.conv2d_transpose(x, weight(4, 2, 3, 3), None, 3, [1, 0], output_size=[21, 25]),
    FIXED_IMAGES,
    layers=("ConvTranspose2d",),
)
case(
    "conv2d_transpose",
    lambda x, y: F.conv2d_transpose(x, weight(4, 2, 3, 3), None, 2, 1, output_size=paddle.shape(y)),
    IMAGES,
    floats(-14, -15),
)
case("conv2d_transpose", lambda x: paddle.nn.Conv1DTranspose(4, 6, 3, 2, 1)(x), floats(-2, 4, -9))

layer("depthwise_conv2d_transpose", "Conv2DTranspose", IMAGES, 4, 4, 4, 2, 1, groups=4)

UP = ("conv3d_transpose", "Conv3DTranspose")
layer(*UP, FIXED_VOLUMES, 4, 2, (3, 2, 3), stride=2, padding=(1, 0, 1), output_padding=(0, 1, 1))
layer(*UP, VOLUMES_LAST, 4, 2, 3, stride=2, padding="SAME", data_format="NDHWC")
case(
    "conv3d_transpose",
    lambda x: F.conv3d_transpose(x, weight(4, 2, 2, 2, 2), stride=2, output_size=[11, 12, 9]),
    FIXED_VOLUMES,
)
