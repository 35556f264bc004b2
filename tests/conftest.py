import os
from pathlib import Path

import pytest
from hypothesis import settings
from xdist.scheduler import LoadFileScheduling

# Every flag is also an environment variable, and the developer's must not reach the tests.
for name in [name for name in os.environ if name.startswith("STROKEWISE_")]:
    if name not in ("STROKEWISE_CACHE", "STROKEWISE_DATA"):
        del os.environ[name]
# Engines are cached between runs, outside the user's cache.
os.environ.setdefault("STROKEWISE_CACHE", str(Path(__file__).parents[1] / "build" / "cache"))

pytest_plugins = ["tests.servers", "tests.pictures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


class PackageScheduling(LoadFileScheduling):
    """As `--dist loadfile`, but a package's files go to one worker, and so share its fixtures."""

    def _split_scope(self, nodeid):
        path = Path(super()._split_scope(nodeid))
        is_in_package = (self.config.rootpath / path).with_name("__init__.py").exists()
        return str(path.parent if is_in_package else path)


def pytest_xdist_make_scheduler(config, log):
    return PackageScheduling(config, log) if config.getvalue("dist") == "loadfile" else None


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory of real drawings, which the repository does not hold."""
    directory = os.environ.get("STROKEWISE_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("STROKEWISE_DATA does not name the directory of real drawings")
    return Path(directory)


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "examples"
