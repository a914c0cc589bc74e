"""Runs a pipeline over files, and writes each page's result as it comes."""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from .._api import ocr_pipeline, pipeline
from ..base import BasePipeline
from ..drawing import load_font
from ..jobs import Job
from .folders import Drawings, find_pictures
from .result_file import Entry, ResultFile, line_of


def run(arguments: argparse.Namespace) -> int:
    """The exit status."""
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if arguments.resume and arguments.out is None:
        raise ValueError("--resume needs the --out of the run that it goes on with")
    pictures = find_pictures(arguments.pictures)
    if arguments.out and arguments.out.resolve() in {each.resolve() for each in pictures}:
        raise ValueError(f"{arguments.out} is one of the pictures; pass another --out")
    share = pictures[rank::ranks]

    results = ResultFile(arguments.out, is_shared=ranks > 1)
    earlier = results.entries()
    drawings = Drawings(arguments.draw, pictures) if arguments.draw else None
    load_font(arguments.font, size=10)  # so that a wrong one fails before the work
    if not arguments.resume:
        # Other ranks may have begun to write.
        of_others = _identities(pictures) - _identities(share)
        if any(os.path.abspath(entry.file) not in of_others for entry in earlier):
            raise FileExistsError(f"{arguments.out} has results; pass --resume, or another --out")
        if drawings:
            drawings.refuse_earlier(share)

    own = _identities(share)
    earlier = [entry for entry in earlier if os.path.abspath(entry.file) in own]
    failures = sum(entry.has_failed for entry in earlier)
    reader = _make_pipeline(arguments)
    progress = tqdm(share, unit=" files", position=rank, disable=not share)
    with results.appending() as append, progress:
        for job in reader.run(_pages_to_do(reader, progress, earlier)):
            job = job.then(lambda result: _finish(result, drawings, arguments.font))
            append(job.value if job.error is None else _error_line(job))
            if job.error is not None:
                failures += 1
                progress.write(str(job.error), sys.stderr)
    if failures:
        print(f"{failures} of the results are errors", file=sys.stderr)
    return 1 if failures else 0


def _identities(paths: Sequence[Path]) -> set[str]:
    return set(map(os.path.abspath, paths))


def _make_pipeline(arguments: argparse.Namespace) -> BasePipeline:
    options: dict[str, Any] = dict(arguments.option)
    options["device"] = _device(arguments.device)
    options["dtype"] = arguments.dtype and getattr(torch, arguments.dtype)
    for name in ("characters", "labels", "config", "batch_size", "orientation", "page_orientation"):
        if getattr(arguments, name, None) is not None:
            options[name] = getattr(arguments, name)
    try:
        if arguments.command == "ocr":
            return ocr_pipeline(arguments.detector, arguments.recognizer, **options)
        return pipeline(arguments.model, **options)
    except TypeError as error:  # an unknown option
        raise ValueError(str(error)) from None


def _device(given: str | None) -> str | None:
    local_rank = os.environ.get("LOCAL_RANK")
    wants_gpu = given == "cuda" or (given is None and torch.cuda.is_available())
    return f"cuda:{local_rank}" if local_rank is not None and wants_gpu else given


def _pages_to_do(reader: BasePipeline, files: Any, earlier: Sequence[Entry]) -> Iterator[Job]:
    written = defaultdict(set)
    for entry in earlier:
        written[os.path.abspath(entry.file)].add(entry.page)
    for file in files:
        pages = written[os.path.abspath(file)]
        if None not in pages:
            yield from reader.pages_of(file, str(file), skipped=pages)


def _finish(result: Any, drawings: Drawings | None, font: str | None) -> bytes:
    line = line_of({"file": result.source.name, "page": result.source.page} | result.to_dict())
    if drawings:
        drawings.save(result.draw(font), result.source)
    return line


def _error_line(job: Job) -> bytes:
    page = job.source.page if job.source.is_in_document else None
    reason = str(job.error) or type(job.error).__name__
    return line_of({"file": job.source.name, "page": page, "error": reason})
