"""Writes a folder completely or not at all."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def new_folder(path: Path, caller: str) -> Iterator[Path]:
    """Gives a scratch folder, whose files go to `path` if no error is raised."""
    exists = path.exists()
    if exists and not (path.is_dir() and not any(path.iterdir())):
        raise FileExistsError(f"{caller}: {path} exists and is not an empty folder; pass a new one")
    # An empty folder is filled and not replaced, since it may be a link or a mount point.
    parent = path if exists else path.parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=".writing-") as private:
        scratch = Path(private, "folder")  # which gets the user's usual permissions
        scratch.mkdir()
        yield scratch
        if exists:
            for entry in list(scratch.iterdir()):
                entry.rename(path / entry.name)
        else:
            scratch.rename(path)
