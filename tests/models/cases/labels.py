"""Operators on the scores and labels of classes."""

from .case import F, case, floats, given, old_operator, paddle, weight

CLASSES = given([[[0, 2]], [[1, 2]]], "int64")
PROBABILITIES = floats(2, 3, 2, low=0.1, high=1)


def loss(soft_label, use_softmax):
    def build(x, label):
        label.stop_gradient = True
        if paddle.framework.in_pir_mode():
            operator = paddle._C_ops.cross_entropy_with_softmax
            return operator(x, label, soft_label, use_softmax, True, 1, 1)[1]
        options = {"soft_label": soft_label, "use_softmax": use_softmax, "ignore_index": 1}
        inputs, slots = {"Logits": x, "Label": label}, ("Loss", "Softmax")
        return old_operator("softmax_with_cross_entropy", inputs, slots, axis=1, **options)

    return build


case("label_smooth", lambda x: F.label_smooth(x, epsilon=0.2), floats(-2, 4))
case("label_smooth", lambda x: F.label_smooth(x, paddle.full([1, 4], 0.3)), floats(-2, 4))

for has_ends in (True, False):
    case(
        "viterbi_decode",
        lambda x, lengths, ends=has_ends: paddle.text.viterbi_decode(
            x, weight(5, 5), lengths, ends
        ),
        floats(-3, 6, 5),
        given([2, 5, 1], "int64"),
        gradients=False,
    )

case("softmax_with_cross_entropy", loss(False, True), floats(2, 3, 2), CLASSES)
case(
    "softmax_with_cross_entropy", loss(True, True), floats(2, 3, 2), PROBABILITIES, gradients=False
)
case("softmax_with_cross_entropy", loss(False, False), PROBABILITIES, CLASSES)
case("softmax_with_cross_entropy", loss(True, False), PROBABILITIES, PROBABILITIES)
case(
    "softmax_with_cross_entropy",
    lambda x, label: F.softmax_with_cross_entropy(x, label, return_softmax=True, axis=1),
    floats(2, 3, 2),
    CLASSES,
    gradients=False,
)
