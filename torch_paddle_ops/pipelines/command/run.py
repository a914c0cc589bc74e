"""Runs a pipeline over files, and writes each page's result as it comes."""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from .._api import ocr_pipeline, pipeline
from ..base import BasePipeline
from ..jobs import Job
from ..results import Result
from .folders import Drawings, find_pictures
from .ranks import Rank, device_of_this_rank
from .result_file import Entry, ResultFile, line_of

# Those of pipeline and ocr_pipeline that have a flag of their own.
_ARGUMENTS = ("characters", "labels", "config", "batch_size", "orientation", "page_orientation")


def run(arguments: argparse.Namespace) -> int:
    """The exit status."""
    rank = Rank.of_this_process()
    pictures = find_pictures(arguments.pictures)
    share = pictures[rank.number :: rank.total]
    results = ResultFile(arguments.out, is_shared=rank.total > 1)
    earlier = _earlier_results(arguments, results, pictures, share)
    drawings = None
    if arguments.draw:
        drawings = Drawings(arguments.draw, pictures, arguments.font)
        if not (arguments.resume and arguments.out.exists()):
            drawings.refuse_earlier(share)

    reader = _make_pipeline(arguments)
    failures = sum(entry.has_failed for entry in earlier)
    progress = tqdm(share, unit=" files", position=rank.number, disable=not share)
    with results.appending() as append, progress:
        pages = _pages_to_do(reader, progress, earlier)
        for job in reader.run(map(_keeping_pixels, pages) if drawings else pages):
            line = job.then(_line_of_result)
            if line.error is not None:
                failures += 1
                progress.write(str(line.error), sys.stderr)
            elif drawings:
                drawings.save(job.value)
            append(line.value if line.error is None else _line_of_error(line))
    if failures:
        print(f"{failures} of the results are errors", file=sys.stderr)
    rank.wait_for_the_others()
    return 1 if failures else 0


def _earlier_results(
    arguments: argparse.Namespace,
    results: ResultFile,
    pictures: Sequence[Path],
    share: Sequence[Path],
) -> list[Entry]:
    """Those about this rank's share. It refuses an --out that the run would spoil."""
    out = arguments.out
    if arguments.resume and out is None:
        raise ValueError("--resume needs the --out of the run that it goes on with")
    if out and out.resolve() in {each.resolve() for each in pictures}:
        raise ValueError(f"{out} is one of the pictures; pass another --out")
    entries, has_unfinished_line = results.read()
    written = set(map(os.path.abspath, (entry.file for entry in entries)))
    everyones, own = set(map(os.path.abspath, pictures)), set(map(os.path.abspath, share))
    # Other ranks may have begun to write.
    if not arguments.resume and (has_unfinished_line or written - (everyones - own)):
        raise FileExistsError(f"{out} has results; pass --resume, or another --out")
    if written and written.isdisjoint(everyones) and not any(map(os.path.exists, written)):
        raise ValueError(f"none of the files in {out} is here; resume in the folder where it began")
    return [entry for entry in entries if os.path.abspath(entry.file) in own]


def _make_pipeline(arguments: argparse.Namespace) -> BasePipeline:
    options: dict[str, Any] = dict(arguments.option)
    if flags := sorted(options.keys() & vars(arguments).keys()):
        raise ValueError(f"{flags[0]} is no --option, but an argument of its own; see --help")
    options["device"] = device_of_this_rank(arguments.device)
    options["dtype"] = arguments.dtype and getattr(torch, arguments.dtype)
    for name in _ARGUMENTS:
        if getattr(arguments, name, None) is not None:
            options[name] = getattr(arguments, name)
    try:
        if arguments.command == "ocr":
            return ocr_pipeline(arguments.detector, arguments.recognizer, **options)
        return pipeline(arguments.model, **options)
    except TypeError as error:  # an unknown option
        raise ValueError(str(error)) from None


def _pages_to_do(
    reader: BasePipeline, files: Iterable[Path], earlier: Sequence[Entry]
) -> Iterator[Job]:
    written = defaultdict(set)
    for entry in earlier:
        written[os.path.abspath(entry.file)].add(entry.page)
    for file in files:
        pages = written[os.path.abspath(file)]
        if None not in pages:
            yield from reader.pages_of(file, str(file), skipped=pages)


def _keeping_pixels(page: Job) -> Job:
    """So that drawing does not read the file, or look for the page in it, a second time."""
    loaded = page.then(lambda load: load())
    if loaded.error is not None:
        return loaded
    return Job(replace(page.source, content=loaded.value), lambda: loaded.value)


def _line_of_result(result: Result) -> bytes:
    return line_of({"file": result.source.name, "page": result.source.page} | result.to_dict())


def _line_of_error(job: Job) -> bytes:
    page = job.source.page if job.source.is_in_document else None
    reason = str(job.error) or type(job.error).__name__
    return line_of({"file": job.source.name, "page": page, "error": reason})
