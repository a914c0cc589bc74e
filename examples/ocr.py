"""Reads the text in a picture with Baidu's trained PP-OCRv4 models, in torch and without Paddle."""

import argparse
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import torch_paddle_ops as ops

DRAWN_LINES = "Paddle models run in torch\nA port is one line\nInvoice 20481: 37.50 EUR"


def folder_or_hub(name: str) -> str:
    return name if Path(name).exists() else f"hf://{name.removeprefix('hf://')}"


def drawn_picture() -> Image.Image:
    picture = Image.new("RGB", (640, 280), "white")
    font = ImageFont.load_default(size=36)
    ImageDraw.Draw(picture).multiline_text((40, 40), DRAWN_LINES, "black", font, spacing=44)
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="by default, a few lines are drawn")
    where = "a model's folder, or its name on Hugging Face"
    parser.add_argument("--detector", default="PaddlePaddle/PP-OCRv4_mobile_det", help=where)
    parser.add_argument("--recogniser", default="PaddlePaddle/PP-OCRv4_mobile_rec", help=where)
    parser.add_argument("--characters", type=Path, help="one a line, if there is no inference.yml")
    parser.add_argument("--picture", type=Path, default=Path("results/ocr.png"))
    args = parser.parse_args()

    try:
        models = folder_or_hub(args.detector), folder_or_hub(args.recogniser)
        # In PaddleX's tighter boxes, this model leaves out most spaces between English words.
        read = ops.ocr_pipeline(*models, characters=args.characters, unclip_ratio=2.0)
        page = read(args.image or drawn_picture())
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    for text, score in zip(page.texts, page.scores, strict=True):
        print(f"{score:.2f}  {text}")
    args.picture.parent.mkdir(parents=True, exist_ok=True)
    page.draw().save(args.picture)
    print(f"Boxes: {args.picture}")


if __name__ == "__main__":
    main()
