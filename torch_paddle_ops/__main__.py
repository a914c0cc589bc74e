"""``python -m torch_paddle_ops`` checks the installation, and its commands work on a model."""

import argparse
import signal
import sys
from pathlib import Path

from . import run_check
from ._core.extra import needing_the_extra
from .pipelines.command.arguments import add_commands


def main() -> None:
    description = "With no command, checks every operator on this machine's devices."
    parser = argparse.ArgumentParser(prog="python -m torch_paddle_ops", description=description)
    commands = parser.add_subparsers(dest="command")
    show = commands.add_parser("show", help="list the inputs, outputs and blocks of a model")
    convert = commands.add_parser("convert", help="write a model as torch source and weights")
    for command in (show, convert):
        command.add_argument("path", type=Path, help="an exported model, as load_model takes it")
        command.add_argument("--nested", action="store_true", help="build a JSON graph's blocks")
    show.add_argument("--operators", action="store_true", help="also list every operator")
    convert.add_argument("out", type=Path, help="a new folder for model.py and model.safetensors")
    convert.add_argument("--outputs", nargs="+", metavar="NAME", help="where to cut the graph")
    add_commands(commands)
    arguments = parser.parse_args()
    try:
        if arguments.command == "show":
            from .models._show import describe_model  # slow to import

            print(describe_model(arguments.path, arguments.operators, arguments.nested))
        elif arguments.command == "convert":
            from .models.convert import write_source

            write_source(arguments.path, arguments.out, arguments.outputs, arguments.nested)
            print(f"Wrote model.py and model.safetensors to {arguments.out}")
        elif arguments.command in ("predict", "ocr"):
            with needing_the_extra():
                from .pipelines.command.run import run

                sys.exit(run(arguments))
        else:
            run_check()
    except BrokenPipeError:  # as from `| head`
        sys.stderr.close()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (RuntimeError, ValueError, OSError, ModuleNotFoundError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
