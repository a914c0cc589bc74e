import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("all_cases"):
        pytest.skip("`make test-models` runs it")
