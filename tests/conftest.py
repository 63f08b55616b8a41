import onnxruntime
import pytest
import torch  # before any CUDA session: it loads the CUDA and cuDNN libraries
from hypothesis import HealthCheck, settings

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="also run on the CUDA provider")
    parser.addoption("--long", action="store_true", help="also run what takes minutes and 14 GB")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU; runs only with --cuda")
    config.addinivalue_line("markers", "long: runs only with --long")
    torch.set_num_threads(1)
    if config.getoption("--cuda"):
        onnxruntime.preload_dlls()


def pytest_collection_modifyitems(config, items):
    for item in items:
        for marker in ("cuda", "long"):
            if item.get_closest_marker(marker) and not config.getoption(marker):
                item.add_marker(pytest.mark.skip(reason=f"needs --{marker}"))


@pytest.fixture(
    scope="session",
    params=[pytest.param(CPU, id="cpu"), pytest.param(CUDA, id="cuda", marks=pytest.mark.cuda)],
)
def provider(request):
    return request.param
