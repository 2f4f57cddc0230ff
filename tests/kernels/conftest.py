import os

import pytest
import torch

from recframe_kernels import backend_for, use_backend

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(params=["reference", "cpu", "cuda"])
def backend(request):
    """Runs the test on each back end and gives its device. Without a card, Triton's interpreter stands in."""
    if request.param == "cuda":
        pytest.importorskip("triton")
    with use_backend(request.param):
        yield torch.device("cuda" if request.param == "cuda" and torch.cuda.is_available() else "cpu")


@pytest.fixture
def interpreted(backend):
    """Whether kernels run in Triton's interpreter, which needs smaller inputs."""
    return backend.type == "cpu" and backend_for(backend) == "cuda"
