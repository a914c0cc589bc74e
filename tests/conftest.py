import pytest
import torch

pytest_plugins = ["support.harness"]


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where kernels run")
    parser.addoption("--kernels", help="a build of kernels.mk to run CPU tensors through")
    parser.addoption("--cases", type=int, default=1500, help="how many random cases to run")
    parser.addoption("--fuzz", action="store_true", help="run all kernel tests sanitized")
    parser.addoption("--huge", action="store_true", help="also test past 2^31 elements")


def pytest_collection_modifyitems(items):
    # These take minutes each. Left to the end, they would run beside an idle worker.
    items.sort(key=lambda item: item.path.name != "test_sanitizers.py")


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("device"))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
