"""Emptying an array, and choosing among values, as JSON has them."""

from .case import JSON, floats, given, old_operator, paddle
from .control_flow import counter, filled_array, flow
from .converted import converted_case


def popped(x):
    array = filled_array(x)
    return array.pop(), array.pop(0) * 2, array.pop(-2), paddle.stack(array)


def window_of_the_last(x):
    array = filled_array(x)

    def step(i):
        paddle.tensor.array_write(x[i] + 1, paddle.tensor.array_length(array), array)
        array.pop(0)
        return i + 1

    paddle.static.nn.while_loop(lambda i: i < 2, step, [counter()])
    return paddle.stack(array)


flow("array_pop", popped, floats(-6, 3), only=JSON)
flow("array_pop", window_of_the_last, floats(-4, 3), only=JSON)


def selection(mask, x, y):
    result = old_operator("select_input", {"X": [x, y], "Mask": mask})
    result.desc.set_shape([-1, 3])
    return result


def branch(mask, x, y):
    return paddle.static.nn.cond(mask.astype("bool"), lambda: y * 1, lambda: x * 1)


for _mask in (0, 1):
    _inputs = (given([_mask], "int32"), floats(-2, 3), floats(-4, 3))
    converted_case("select_input", selection, branch, *_inputs, gradients=False)
