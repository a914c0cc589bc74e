"""Operators on the scores and labels of classes."""

from .case import JSON, PDMODEL, F, case, floats, given, old_operator, paddle, weight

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


def sigmoid_loss(normalize=False, ignore_index=-100):
    def build(x, label):
        label.stop_gradient = True
        if paddle.framework.in_pir_mode():
            operator = paddle._C_ops.sigmoid_cross_entropy_with_logits
            return operator(x, label, None, normalize, ignore_index)
        options = {"normalize": normalize, "ignore_index": ignore_index}
        inputs = {"X": x, "Label": label}
        return old_operator("sigmoid_cross_entropy_with_logits", inputs, **options)

    return build


def weighted_sigmoid_loss(x, label):
    label.stop_gradient = True
    return F.binary_cross_entropy_with_logits(x, label, None, "none", paddle.full([1], 3.0))


SIGMOID_LOSS, SOFT_LABELS = "sigmoid_cross_entropy_with_logits", floats(-2, 3, low=0, high=1)
LOGITS = given([[0.1, 90, -90], [1, -2, 3]])
case(SIGMOID_LOSS, sigmoid_loss(), floats(-2, 3), SOFT_LABELS)
case(SIGMOID_LOSS, sigmoid_loss(), LOGITS, given([[1, 0, 1], [0, -100, 0.5]]))
case(SIGMOID_LOSS, sigmoid_loss(True, -1), LOGITS, given([[1, 1, 0], [-1, -1, 1]]))
case(SIGMOID_LOSS, sigmoid_loss(True, 0), LOGITS, given([[1, 1, 0], [0.5, 0, 1]]))
# At a logit of exactly 0, Paddle 3.3.1 has a wrong gradient.
case(SIGMOID_LOSS, sigmoid_loss(), given([0, 0]), given([1, 0.2]), only=PDMODEL)
case(SIGMOID_LOSS, weighted_sigmoid_loss, floats(-2, 3), SOFT_LABELS, only=JSON)
# With a weight, Paddle 2.6.2 has a wrong gradient, and a wrong loss for a negative logit.
case(SIGMOID_LOSS, weighted_sigmoid_loss, floats(-2, 3, low=0), SOFT_LABELS, gradients=False)
