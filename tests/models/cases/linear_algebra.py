"""Norms of vectors, and functions of square matrices."""

import math

from .case import JSON, PDMODEL, F, case, floats, given, old_operator, paddle
from .complex_numbers import complexes

MATRICES = given([[[4, 1, 2], [-1, 3, 0], [1, 2, 5]], [[0, 2, 1], [3, 1, 0], [1, 0, 4]]])
POSITIVE_DEFINITE = given([[4, 1, 2], [1, 3, 0], [2, 0, 5]])


def in_either_format(name, outputs=("Out",), **attributes):
    def build(x):
        if paddle.framework.in_pir_mode():
            results = getattr(paddle._C_ops, name)(x, *attributes.values())
            return results[0] if len(outputs) > 1 else results
        return old_operator(name, {"X": x}, outputs, **attributes)

    return build


case("p_norm", lambda x: [paddle.norm(x, p, 1) for p in (1, 2, 3.5, math.inf)], floats(-2, 3, 4))
case("p_norm", lambda x: F.normalize(x), floats(-2, 3, 4))
case(
    "p_norm",
    lambda x: [paddle.norm(x, p, -1) for p in (0, -math.inf)],
    floats(2, 3),
    gradients=False,
)
case(
    "p_norm",
    in_either_format("p_norm", porder=3.0, axis=0, epsilon=1e-12, keepdim=True, asvector=True),
    floats(-2, 3),
)
case("frobenius_norm", lambda x: paddle.norm(x, "fro", [1, 2], keepdim=True), floats(-2, 3, 4))
case(
    "norm",
    in_either_format("norm", outputs=("Out", "Norm"), axis=1, epsilon=0.1, is_test=False),
    floats(-2, 3, 4),
    gradients=False,
)
case("l1_norm", in_either_format("l1_norm"), floats(-2, 3))
case("squared_l2_norm", in_either_format("squared_l2_norm"), floats(-2, 3))
for max_norm in (1.0, 100.0):
    case(
        "clip_by_norm",
        in_either_format("clip_by_norm", max_norm=max_norm),
        floats(-2, 3),
        gradients=False,
    )
case("dist", lambda x, y: [paddle.dist(x, y, p) for p in (1, 2, math.inf)], floats(2, 3), floats(3))

case("trace", lambda x: [paddle.trace(x), paddle.trace(x, -1, 1, -1)], floats(2, 3, 4))
case("trace", lambda x: paddle.trace(x, 1, -1, 1), floats(2, 3, 4), only=JSON)
case("inverse", lambda x: paddle.inverse(x), MATRICES)
case("det", lambda x: paddle.linalg.det(x), MATRICES, only=JSON)
case("det", lambda x: paddle.linalg.det(x), MATRICES, only=PDMODEL, gradients=False)
case("slogdet", lambda x: paddle.linalg.slogdet(x), MATRICES, gradients=False)
case("slogdet", lambda x: paddle.linalg.slogdet(x), POSITIVE_DEFINITE, gradients=False)
case("slogdet_v2", lambda x: paddle._C_ops.slogdet_v2(x), MATRICES, only=JSON)
case("matrix_power", lambda x: [paddle.linalg.matrix_power(x, n) for n in (3, -1)], MATRICES)
case("cholesky", lambda x: [x.cholesky(), x.cholesky(upper=True)], POSITIVE_DEFINITE)
case("solve", lambda x, y: paddle.linalg.solve(x, y), MATRICES, floats(2, 3, 4))
case(
    "triangular_solve",
    lambda x, y: paddle.linalg.triangular_solve(x, y),
    POSITIVE_DEFINITE,
    floats(3, 2),
)
case(
    "triangular_solve",
    lambda x, y: paddle.linalg.triangular_solve(x, y, False, transpose=True, unitriangular=True),
    MATRICES,
    floats(3, 2),
    gradients=False,  # Paddle's goes to the triangle that is not read
)


def svd(full_matrices):
    """Only what does not depend on the signs of the singular vectors."""

    def build(x):
        u, s, vh = paddle.linalg.svd(x, full_matrices)
        if full_matrices:
            return [s, u @ u.t(), vh @ vh.t()]
        return [s, u * u, vh * vh, (u * s.unsqueeze(-2)) @ vh]

    return build


case("svd", svd(False), floats(-2, 3, 5))
case("svd", svd(False), floats(4, 1, dtype="float64"))
case("svd", svd(True), floats(5, 2), gradients=False)
case("svd", svd(True), given([[1, 2, 3], [2, 4, 6]]), gradients=False)
case("svd", lambda z: paddle.linalg.svd(z)[1], complexes(3, 4), only=JSON)
