"""Records PaddleX's answer to each case. Its argument is the Python of PaddleX's environment."""

import json
import lzma
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from pipelines.cases import CASES, RECORDED, ask_paddlex, questions_for

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        answers = ask_paddlex(sys.argv[1], questions_for(CASES, Path(scratch)), Path(scratch))
    RECORDED.write_bytes(lzma.compress(json.dumps(answers).encode()))
