import pytest
import torch

pytest_plugins = ["harness"]


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where kernels run")


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("device"))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
