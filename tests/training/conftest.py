import pytest
import torch

from strokewise.common.files import get_cache_directory
from strokewise.training.data.dataset import load_dataset
from strokewise.training.data.splits import DataSource
from strokewise.training.distributed import DistributedContext
from strokewise.training.recipe import PRESETS, apply_overrides
from strokewise.training.run import TrainingRun
from tests.synthetic_data import TINY_NETWORK, write_classes


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    """Give each test an empty cache, but share engines so that each config is traced once."""
    engine_directory = get_cache_directory() / "engines"
    engine_directory.mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "engines").symlink_to(engine_directory)
    monkeypatch.setenv("STROKEWISE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def arrow_directory(tmp_path):
    return write_classes(tmp_path / "arrows", 30)


@pytest.fixture
def make_run(arrow_directory, tmp_path):
    def create_run(name="run", preset="default", seed=0, **schedule):
        schedule = {"epochs": 0.1, "least_steps": 12} | schedule
        recipe = apply_overrides(
            PRESETS[preset], {"network": TINY_NETWORK, "schedule": schedule, "seed": seed}
        )
        (tmp_path / name).mkdir(exist_ok=True)
        return TrainingRun(
            load_dataset(DataSource(arrow_directory)),
            recipe,
            tmp_path / name,
            DistributedContext(torch.device("cpu")),
        )

    return create_run
