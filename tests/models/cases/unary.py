"""Mathematical functions of one operand."""

from .arithmetic import by_name
from .case import JSON, F, case, floats, given, ints, paddle

ANYWHERE = "exp expm1 sin cos atan sinh cosh tanh asinh erf abs sign square floor ceil trunc"
for name in [*ANYWHERE.split(), "i0", "i0e", "i1", "i1e"]:
    case(name, by_name(name), floats(-2, 3))
for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal", "lgamma", "digamma"):
    case(name, by_name(name), floats(-2, 3, low=0.2, high=4))
for name in ("tan", "asin", "acos", "atanh", "erfinv"):
    case(name, by_name(name), floats(-2, 3, low=-0.9, high=0.9))
case("acosh", by_name("acosh"), floats(-2, 3, low=1.2, high=4))
case("sigmoid", lambda x: F.sigmoid(x), floats(-2, 3))
case("gammaln", by_name("gammaln"), floats(-2, 3, low=0.2), only=JSON)
for name in ("exp", "log", "abs", "square", "trunc"):
    case(name, by_name(name), ints(-2, 3, low=1))
for name in ("sqrt", "sin", "floor", "sign"):
    case(name, by_name(name), ints(-2, 3, low=1), only=JSON)

TIES = given([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2.7, -3.2])
case("round", by_name("round"), TIES)
case("round", by_name("round"), ints(-2, 3), only=JSON)
case("round", lambda x: [paddle.round(x * 50, d) for d in (1, -1)], floats(-2, 3), only=JSON)
case("rint", lambda x: paddle._C_ops.rint(x), TIES, only=JSON)

case("logit", lambda x: [paddle.logit(x), paddle.logit(x, 0.2)], floats(-4, 3, low=0.05, high=0.95))
case("logit", by_name("logit"), given([-1, 0, 1, 2]), gradients=False)
case("polygamma", lambda x: [paddle.polygamma(x, n) for n in (1, 2)], floats(-2, 3, low=0.5))
