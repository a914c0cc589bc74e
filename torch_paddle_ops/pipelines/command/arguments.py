"""The arguments of the two commands."""

import argparse
import json
from pathlib import Path
from typing import Any

_MODEL = "an exported model's folder, or hf://ORG/NAME"


def add_commands(commands: Any) -> None:
    """`commands` is what add_subparsers returned."""
    predict = commands.add_parser("predict", help="run a model on pictures, with its own config")
    predict.add_argument("model", help=_MODEL)
    predict.add_argument("--config", type=Path, help="if it is not beside the graph")
    predict.add_argument("--labels", type=Path, metavar="FILE", help="in place of the config's")
    predict.add_argument("--batch-size", type=int, metavar="N")

    ocr = commands.add_parser("ocr", help="read the text in pictures and documents")
    ocr.add_argument("--detector", required=True, metavar="MODEL", help=_MODEL)
    ocr.add_argument("--recognizer", "--recogniser", required=True, metavar="MODEL")
    ocr.add_argument("--orientation", metavar="MODEL", help="turns lines that are upside down")
    ocr.add_argument("--page-orientation", metavar="MODEL", help="turns whole pages")

    for command in (predict, ocr):
        command.add_argument("pictures", nargs="+", type=Path, help="files, or folders to search")
        command.add_argument(
            "--characters", type=Path, metavar="FILE", help="a recogniser's, one a line"
        )
        command.add_argument(
            "--out", type=Path, metavar="FILE.jsonl", help="the default is standard output"
        )
        command.add_argument(
            "--resume", action="store_true", help="skip the pages that --out already has"
        )
        command.add_argument("--draw", type=Path, metavar="FOLDER", help="also draw each result")
        command.add_argument("--font", metavar="FILE", help="for --draw, if labels are not Latin")
        command.add_argument("--device", help="the default is cpu, or under torchrun a rank's GPU")
        command.add_argument("--dtype", choices=["float32", "float16", "bfloat16"])
        command.add_argument(
            "--option",
            type=_name_and_value,
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="a step's setting, as in threshold=0.3 or dpi=200",
        )


def _name_and_value(text: str) -> tuple[str, Any]:
    name, has_value, value = text.partition("=")
    if not has_value:
        raise argparse.ArgumentTypeError(f"should be NAME=VALUE, but got {text!r}")
    try:
        return name, json.loads(value)
    except json.JSONDecodeError:  # a word needs no quotes
        return name, value
