"""``python -m torch_paddle_ops`` checks the installation."""

import sys

from . import run_check

if __name__ == "__main__":
    try:
        run_check()
    except RuntimeError as error:
        sys.exit(str(error))
