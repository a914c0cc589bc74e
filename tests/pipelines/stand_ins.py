"""The small recorded models with their configs, and pictures for them."""

import shutil
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image, ImageDraw

MODELS = Path(__file__).parent / "recordings/models"
COLORS = {"r": (230, 20, 20), "g": (20, 230, 20), "b": (20, 20, 230)}
BLOCK, GAP = 24, (110, 110, 110)
LINES = ["rrgb", "rb", "rrbgbbgbgbgb", "rg", "rrgbg", "rrbb", "rrrgbgb", "rrgg"]


def config_of(model):
    return yaml.safe_load((MODELS / model / "inference.yml").read_bytes())


def copy_with(model, folder, config=None, name="inference.yml"):
    """The model in another folder, with another config or with none."""
    shutil.copytree(MODELS / model, folder, ignore=shutil.ignore_patterns("*.yml"))
    if config is not None:
        (folder / name).write_text(yaml.safe_dump(config))
    return folder


def photo(height, width, seed=0):
    """RGB bytes, with patches of colour and some grain."""
    random = np.random.default_rng(seed)
    patches = random.integers(0, 216, (3, 4, 3))
    rows, columns = np.arange(height) * 3 // height, np.arange(width) * 4 // width
    grain = random.integers(0, 40, (height, width, 3))
    return (patches[rows][:, columns] + grain).astype(np.uint8)


def line_of(text):
    """A block for each letter, between grey gaps that the recogniser reads as blanks."""
    line = Image.new("RGB", (len(text) * (BLOCK + 10) + 10, BLOCK + 6), GAP)
    for place, letter in enumerate(text):
        left = 10 + place * (BLOCK + 10)
        ImageDraw.Draw(line).rectangle((left, 0, left + BLOCK - 1, line.height), COLORS[letter])
    return line


def page_of(lines=LINES, angle=0, upside_down=(), size=(480, 900)):
    page = Image.new("RGB", size, "white")
    for number, text in enumerate(lines):
        line = line_of(text).rotate(180 if number in upside_down else 0)
        page.paste(line, (24, 24 + 56 * number))
    return page.rotate(angle, Image.Resampling.NEAREST, expand=True, fillcolor="white")


def photo_image(height=40, width=56, seed=0):
    return Image.fromarray(photo(height, width, seed))


def assert_same_results(ours, theirs, tolerance=1e-4):
    for one, other in zip(ours, theirs, strict=True):
        assert type(one) is type(other)
        for name in one.to_dict():
            found, expected = getattr(one, name), getattr(other, name)
            if isinstance(found, torch.Tensor | float):
                torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
            else:
                assert found == expected
