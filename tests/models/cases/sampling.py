"""Random operators. The two generators differ, so each case returns what holds for any draw."""

from .case import F, case, floats, given, paddle


def _uniform(x):
    drawn = paddle.uniform([paddle.shape(x)[0], 50], min=2.0, max=4.0)
    return [drawn >= 2, drawn <= 4, (drawn < 2.5).any(), (drawn > 3.5).any()]


def _gaussian(x):
    drawn = paddle.normal(10.0, 3.0, [paddle.shape(x)[0], 2000])
    return [paddle.shape(drawn), drawn.mean().round(), (drawn - 10).square().mean().sqrt().round()]


def _randint(x):
    drawn = paddle.randint(-1, 3, [paddle.shape(x)[0], 50], "int32")
    return [paddle.shape(drawn), drawn.min(), drawn.max()]


case("uniform", _uniform, floats(-4))
case("uniform", lambda x: x + paddle.uniform([4], seed=3), floats(4), refused="seed=3")
case("gaussian", _gaussian, floats(-4), gradients=False)
case("randint", _randint, floats(-4))
case("randperm", lambda x: [x + 1, paddle.sort(paddle.randperm(6))], floats(1))
case("bernoulli", lambda x: paddle.bernoulli(x), given([[0, 1], [1, 1]]), gradients=False)
case("multinomial", lambda x: paddle.multinomial(x, 3, True), given([[0, 2, 0], [0, 0, 1]]))


def _gumbel(hard, temperature, largest):
    """Each class wins as often as its probability says, whatever the temperature."""

    def build(probabilities):
        logits = probabilities.log().unsqueeze(1).tile([1, 20_000])
        drawn = F.gumbel_softmax(logits, temperature, hard, axis=0)
        wins = (drawn == drawn.max(0, keepdim=True)).astype("float32").mean(1)
        is_as_sharp = (drawn.max(0).mean() - largest).abs() < 0.02
        return [(wins * 10).round(), drawn.sum(0).mean(), is_as_sharp]

    return build


for _options in [(False, 2.0, 0.56), (True, 0.5, 1.0)]:
    case("gumbel_softmax", _gumbel(*_options), given([0.1, 0.3, 0.6]), gradients=False)
