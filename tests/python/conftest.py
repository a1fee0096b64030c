import logging
import os

import pytest
import torch

# With pytest's handlers on this logger, PyTorch would log thousands of lines as it traces.
logging.getLogger("torch.__trace").addHandler = lambda _: None


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TILESTITCH_")]:
            patch.delenv(name)
        patch.setenv("TILESTITCH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TILESTITCH_TUNE", "off")
        yield


@pytest.fixture(autouse=True)
def _fresh_start():
    torch._dynamo.reset()
    torch.manual_seed(0)
