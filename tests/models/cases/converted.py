"""JSON for operators that Paddle 3 on a CPU writes only when it converts a ProgramDesc."""

import numpy as np

from .case import JSON, case, paddle


def converted_case(name, build_old, equivalent, *inputs, **options):
    """The graph is Paddle's conversion of `build_old`. The results come from `equivalent`."""

    def convert(folder):
        with paddle.pir_utils.OldIrGuard():
            program = paddle.static.Program()
            with paddle.static.program_guard(program):
                feeds = [_declare(f"x{position}", each) for position, each in enumerate(inputs)]
                fetches = build_old(*feeds)
                fetches = fetches if isinstance(fetches, list) else [fetches]
                paddle.static.io.prepend_feed_ops(program, [each.name for each in feeds])
                paddle.static.io.append_fetch_ops(program, [each.name for each in fetches])
        converted = paddle.pir.translate_to_pir(program.desc)
        paddle.core.serialize_pir_program(converted, str(folder / "inference.json"))

    case(name, equivalent, *inputs, only=JSON, edit=convert, **options)


def _declare(name, input):
    dtype = input.make(np.random.default_rng(0), tuple(map(abs, input.shape))).dtype
    return paddle.static.data(name, [max(size, -1) for size in input.shape], dtype)
