import pytest
import torch

pytest_plugins = ["harness"]


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where kernels run")
    parser.addoption("--emulation", help="a build of tests/emulation to run CPU tensors through")
    parser.addoption("--huge", action="store_true", help="also test past 2^31 elements")


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("device"))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
