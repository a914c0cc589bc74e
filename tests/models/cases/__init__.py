"""The table of small Paddle programs that load_model is compared with, by subject."""

import importlib
import pkgutil
import re

from .case import TABLE

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def select(format, all_cases=False, only=""):
    """The cases of a format. By default, only the first of each name."""
    chosen, seen = [], set()
    for case in TABLE:
        if case.only in (None, format) and re.search(only, case.id):
            if all_cases or case.name not in seen:
                chosen.append(case)
            seen.add(case.name)
    return chosen
