"""Complex tensors. Only real results have their gradients compared, so cases go there and back."""

import numpy as np

from .case import JSON, Input, case, floats, given, paddle, stored


def complexes(*shape, dtype="complex64"):
    def make(random, size):
        return (random.uniform(-2, 2, size) + 1j * random.uniform(-2, 2, size)).astype(dtype)

    return Input(shape, make)


def on_pairs(function):
    """Of complex tensors that come and go as pairs of reals."""
    return lambda *pairs: paddle.as_real(function(*map(paddle.as_complex, pairs)))


PAIRS = floats(-3, 5, 2)
ON_THE_AXES = given([0, 1, -1, 1j, -1j, 3e30 + 4e30j], "complex64")

case("complex", lambda x, y: paddle.as_real(paddle.complex(x, y)), floats(-3, 1), floats(5))
case("complex", lambda x, y: paddle.complex(x, y), *[floats(dtype="float64")] * 2)
case("as_complex", lambda x: paddle.as_complex(x.transpose([1, 0])[:, 1:]), floats(3, -5))
case("as_complex", lambda x: paddle.as_complex(x), floats(2, dtype="float64"))
case("as_real", lambda z: paddle.as_real(z), complexes(-3, 1))
case("as_real", lambda z: paddle.as_real(z), complexes(3, dtype="complex128"))
case("conj", on_pairs(lambda z: paddle.conj(z)), PAIRS)
case("conj", lambda z, x: [paddle.conj(z), paddle.conj(x)], complexes(-3), floats(3))
for _name in ("real", "imag", "angle", "abs"):
    _case = f"complex_{_name}"
    case(_case, lambda x, name=_name: getattr(paddle, name)(paddle.as_complex(x)), PAIRS)
    case(_case, lambda z, name=_name: getattr(paddle, name)(z), ON_THE_AXES)
case("complex_angle", lambda x: paddle.angle(x), given([2.0, -3.0, 0.0, -0.0]))

case("complex_arithmetic", on_pairs(lambda z, w: (z * w + z - w) / w), PAIRS, PAIRS)
case("complex_arithmetic", lambda z: [z * 2.0 + 1.0, -z, z.sum(0)], complexes(-3, 2))
case("complex_arithmetic", lambda z, x: z * x.astype("complex64"), complexes(3), floats(3))
case("complex_arithmetic", lambda z, x: [z * x, x + z, z / x], complexes(3), floats(3), only=JSON)
case(
    "complex_arithmetic",
    lambda z: [z.exp(), z.mean(), z.astype("float32")],
    complexes(3),
    only=JSON,
)
case("complex_products", on_pairs(lambda z, w: z @ w), PAIRS, floats(5, 3, 2))
case(
    "complex_products",
    lambda z, w: paddle.einsum("bix,iox->box", z, w),
    complexes(-2, 3, 4),
    complexes(3, 5, 4),
    only=JSON,
)


def spliced(z):
    """As a Fourier neural operator keeps its lowest modes."""
    kept = paddle.concat([z[:, :2], paddle.zeros([3, 3], "complex64")], 1)
    return [kept, paddle.zeros_like(z), paddle.stack([z, z]).reshape([-1, 3]).transpose([1, 0])]


case("complex_shapes", spliced, complexes(3, 5), only=JSON)
case("complex_scalar", lambda z: [z * (2 - 1j), 0.5j + z], complexes(-3), only=JSON)
case("complex_scalar", lambda x: paddle.as_real((x * 1j).exp()), floats(-3), only=JSON)
case("complex_scalar", lambda z: z * paddle.assign(np.complex64([1j, 2])), complexes(2), only=JSON)


def mixed(dtype):
    def build(z):
        weight = paddle.as_complex(stored([[[1, 2], [-3, 0.5]], [[0, 1], [2, -1]]], dtype))
        return (z @ weight).abs()

    return build


case("complex_weight", mixed("float32"), complexes(-3, 2))
case("complex_weight", mixed("float64"), complexes(-3, 2, dtype="complex128"))
