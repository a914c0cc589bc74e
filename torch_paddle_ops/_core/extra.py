"""The error for a library of the extra `[pipelines]` that is not installed."""

import contextlib
from collections.abc import Iterator

_MODULES = {"PIL", "bidi", "cv2", "huggingface_hub", "pyclipper", "pypdfium2", "tqdm", "yaml"}


@contextlib.contextmanager
def needing_the_extra(purpose: str = "pipelines") -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _MODULES:
            raise
        raise ModuleNotFoundError(
            f"{purpose} need the module {error.name!r}; install it and the others with: "
            "pip install 'torch_paddle_ops[pipelines]'",
            name=error.name,
        ) from None
