"""``python -m torch_paddle_ops`` checks the installation, and its commands inspect a model."""

import argparse
import sys
from pathlib import Path

from . import run_check


def main() -> None:
    description = "With no command, checks every operator on this machine's devices."
    parser = argparse.ArgumentParser(prog="python -m torch_paddle_ops", description=description)
    commands = parser.add_subparsers(dest="command")
    show = commands.add_parser("show", help="list the inputs, outputs and operators of a model")
    show.add_argument("path", type=Path, help="an exported model, as load_model takes it")
    arguments = parser.parse_args()
    try:
        if arguments.command == "show":
            from .models._show import describe_model  # slow to import

            print(describe_model(arguments.path))
        else:
            run_check()
    except BrokenPipeError:  # as from `| head`
        sys.stderr.close()
    except (RuntimeError, ValueError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
