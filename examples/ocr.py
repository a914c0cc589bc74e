"""Reads the text in a picture with Baidu's trained PP-OCRv4 models, in torch and without Paddle."""

import argparse
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import scipy.ndimage
import torch
import yaml
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor, nn

import torch_paddle_ops as ops

DRAWN_LINES = ["Paddle models run in torch", "A port is one line", "Invoice 20481: 37.50 EUR"]

# The detector takes sides that are multiples of 32, and the recogniser takes lines of one height.
LONGEST_SIDE, SIDE_STEP = 960, 32
LINE_HEIGHT, LEAST_LINE_WIDTH = 48, 320
# A pixel is text from the first probability, and a region is a line if its mean reaches the second.
PIXEL_THRESHOLD, REGION_THRESHOLD = 0.3, 0.6
# The detector marks the core of a line, which must grow by this times its area over its perimeter.
GROWTH = 1.5

Box = tuple[int, int, int, int]  # left, top, right, bottom


def find_model(name: str, option: str) -> Path:
    """A folder, or the name of a model on Hugging Face."""
    if Path(name).exists():
        return Path(name)
    try:
        return Path(huggingface_hub.snapshot_download(name))
    except Exception as error:  # a proxy's refusal is an error of whichever HTTP library is in use
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        sys.exit(
            f"{name} is no folder, and could not be downloaded: {reason}\n"
            f"Fetch the exported model another way, and pass its folder as {option} FOLDER."
        )


def read_characters(recogniser: Path, listed_in: Path | None) -> list[str]:
    """What each class of the recogniser means. The first is CTC's blank, and the last a space."""
    settings = recogniser / "inference.yml"
    if listed_in:
        characters = listed_in.read_text(encoding="utf-8").removesuffix("\n").split("\n")
    elif settings.exists():
        characters = yaml.safe_load(settings.read_bytes())["PostProcess"]["character_dict"]
    else:
        sys.exit(f"{settings} is missing, so pass the model's list as --characters FILE.")
    return ["", *map(str, characters), " "]


def draw_text(lines: list[str]) -> Image.Image:
    picture = Image.new("RGB", (640, 40 + 80 * len(lines)), "white")
    font = ImageFont.load_default(size=36)
    for number, line in enumerate(lines):
        ImageDraw.Draw(picture).text((40 + 20 * number, 40 + 80 * number), line, "black", font)
    return picture


def as_batch(picture: Image.Image, width: int, height: int) -> Tensor:
    """The models were trained on blue, green and red, in that order, from 0 to 1."""
    pixels = torch.tensor(np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR)))
    return pixels.flip(2).permute(2, 0, 1)[None] / 255


def find_lines(detector: nn.Module, picture: Image.Image) -> list[Box]:
    """Upright boxes, from top to bottom. Text at a slant would need rotated ones."""
    shrink = min(1, LONGEST_SIDE / max(picture.size))
    width, height = (max(1, round(side * shrink / SIDE_STEP)) * SIDE_STEP for side in picture.size)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    probabilities = detector((as_batch(picture, width, height) - mean) / deviation)[0, 0].numpy()

    regions, _ = scipy.ndimage.label(probabilities > PIXEL_THRESHOLD)
    x_scale, y_scale = picture.width / width, picture.height / height
    boxes = []
    for number, (rows, columns) in enumerate(scipy.ndimage.find_objects(regions), start=1):
        core = probabilities[rows, columns]
        if min(core.shape) < 3 or core[regions[rows, columns] == number].mean() < REGION_THRESHOLD:
            continue
        margin = GROWTH * core.size / (2 * sum(core.shape))
        left = max(0, round((columns.start - margin) * x_scale))
        top = max(0, round((rows.start - margin) * y_scale))
        right = min(picture.width, round((columns.stop + margin) * x_scale))
        bottom = min(picture.height, round((rows.stop + margin) * y_scale))
        boxes.append((left, top, right, bottom))
    return boxes


def read_line(recogniser: nn.Module, line: Image.Image, characters: list[str]) -> tuple[str, float]:
    """The text, and the mean probability of its characters."""
    width = max(1, round(line.width * LINE_HEIGHT / line.height))
    pixels = as_batch(line, width, LINE_HEIGHT) * 2 - 1
    probabilities = recogniser(nn.functional.pad(pixels, (0, max(0, LEAST_LINE_WIDTH - width))))[0]
    if probabilities.shape[1] != len(characters):
        sys.exit(f"The recogniser has {probabilities.shape[1]} classes, not {len(characters)}.")
    # CTC repeats a character over several steps, and puts a blank between two that are the same.
    best, classes = probabilities.max(1)
    is_new = (classes != 0) & (classes != nn.functional.pad(classes[:-1], (1, 0)))
    text = "".join(characters[each] for each in classes[is_new].tolist())
    return text, best[is_new].mean().nan_to_num().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="by default, a few lines are drawn")
    where = "a model's folder, or its name on Hugging Face"
    parser.add_argument("--detector", default="PaddlePaddle/PP-OCRv4_mobile_det", help=where)
    parser.add_argument("--recogniser", default="PaddlePaddle/PP-OCRv4_mobile_rec", help=where)
    parser.add_argument("--characters", type=Path, help="one a line, if there is no inference.yml")
    parser.add_argument("--picture", type=Path, default=Path("results/ocr.png"))
    args = parser.parse_args()

    if args.image:
        picture = ImageOps.exif_transpose(Image.open(args.image)).convert("RGB")
    else:
        picture = draw_text(DRAWN_LINES)
    detector = ops.load_model(find_model(args.detector, "--detector"))
    recogniser_folder = find_model(args.recogniser, "--recogniser")
    recogniser = ops.load_model(recogniser_folder)
    characters = read_characters(recogniser_folder, args.characters)

    marked = picture.copy()
    with torch.inference_mode():
        for box in find_lines(detector, picture):
            text, confidence = read_line(recogniser, picture.crop(box), characters)
            print(f"{confidence:.2f}  {text}")
            ImageDraw.Draw(marked).rectangle(box, outline="red", width=2)
    args.picture.parent.mkdir(parents=True, exist_ok=True)
    marked.save(args.picture)
    print(f"Boxes: {args.picture}")


if __name__ == "__main__":
    main()
