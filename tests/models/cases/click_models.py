"""Operators on tables of features."""

from .case import PDMODEL, case, floats, given, ints, old_operator, paddle, stored, weight
from .converted import converted_case


def partial_case(name, join, start, length, *tables, **options):
    def build(*x):
        return old_operator(
            name, {"X": list(x)}, dtype=x[0].dtype, start_index=start, length=length
        )

    def equivalent(*x):
        return join([table[:, start:][:, : None if length < 0 else length] for table in x])

    case(name, build, *tables, only=PDMODEL, **options)
    converted_case(name, build, equivalent, *tables, **options)


TABLE = floats(-3, 5)
for _name, _join in [("partial_concat", lambda x: paddle.concat(x, 1)), ("partial_sum", sum)]:
    partial_case(_name, _join, 1, 3, TABLE, TABLE, TABLE)
    partial_case(_name, _join, 2, -1, TABLE)
    partial_case(_name, _join, 0, 5, *[ints(1, 5, dtype="int32")] * 2)
partial_case("partial_concat", lambda x: paddle.concat(x, 1), -3, 2, TABLE, TABLE)
partial_case("partial_concat", lambda x: paddle.concat(x, 1), -1, -1, TABLE, TABLE)
partial_case("partial_sum", sum, -2, 1, TABLE, TABLE, refused="start_index=-2")


def data_norm(**options):
    def build(x):
        inputs = {
            "BatchSize": stored([1e4, 2e4, 10, 1, 7, 300]),
            "BatchSum": stored([0, 3e4, -5, 1, 2, 90]),
            "BatchSquareSum": stored([1e4, 5e4, 3, 9, 1, 40]),
        }
        # Paddle's backward pass needs a place for its updates of these, which are no gradients.
        for slot, statistic in inputs.items():
            statistic.stop_gradient = True
            inputs[slot] = paddle.assign(statistic)
            inputs[slot].stop_gradient = False
        if options.get("enable_scale_and_shift"):
            inputs |= {"scale_w": weight(6), "bias": weight(6)}
        return old_operator("data_norm", {"X": x, **inputs}, ("Y", "Means", "Scales"), **options)

    return build


# Paddle's gradient forgets that a slot with no shows gives zeros.
SLOTS = given([[0, 1, 2, 3, 0, -1], [2, 0, 1, 5e-8, 4, 4], [-1, 2, 0, 2e-7, 1, 3]])
case("data_norm", data_norm(), floats(-3, 6), only=PDMODEL)
case("data_norm", data_norm(enable_scale_and_shift=True), floats(1, 6), only=PDMODEL)
case("data_norm", data_norm(slot_dim=2, data_layout="NHWC"), floats(3, 6), only=PDMODEL)
case("data_norm", data_norm(slot_dim=3), SLOTS, only=PDMODEL, gradients=False)
case(
    "data_norm",
    data_norm(slot_dim=3, enable_scale_and_shift=True),
    SLOTS,
    only=PDMODEL,
    gradients=False,
)
