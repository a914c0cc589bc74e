"""Runs in Paddle: exports the hard programs of some seeds.

Usage: export_programs.py FORMAT FOLDER FIRST_SEED END_SEED
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from models.cases.case import paddle
from models.cases.hard_programs import hard_program
from models.live.export_cases import export_all

format, folder, first, end = sys.argv[1:]
paddle.enable_static()
export_all([hard_program(seed, format) for seed in range(int(first), int(end))], Path(folder))
