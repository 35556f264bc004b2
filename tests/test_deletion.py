"""Cleanup deletes only what strokewise wrote, even in a directory that holds a user's files."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch

from strokewise.common.errors import StrokewiseError
from strokewise.inference.export import cache as engine_cache
from strokewise.inference.search.index_file import IndexHeader, Journal
from strokewise.models.cache import MAX_CACHED_MODELS, ModelCache
from strokewise.models.model_file import compute_model_version
from strokewise.services.jobs.directories import JobDirectories
from strokewise.training.distributed import DistributedContext
from strokewise.training.run import lock_run_directory

CONTENT = b"the user's own"


def write_user_files(directory, *names):
    """Their modification time is the oldest possible, so pruning would take them first."""
    paths = [directory / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(CONTENT)
        os.utime(path, (0, 0))
    return paths


def assert_unchanged(paths):
    assert [path.read_bytes() for path in paths] == [CONTENT] * len(paths)


def test_the_model_cache_prunes_only_its_own_copies(tmp_path):
    # The second is what `models export VERSION --out models/VERSION.safetensors` writes.
    paths = write_user_files(
        tmp_path, "best.safetensors", f"{compute_model_version(CONTENT)}.safetensors"
    )
    cache = ModelCache(tmp_path)
    assert cache.add(CONTENT) not in paths
    for index in range(MAX_CACHED_MODELS + 3):
        cache.add(bytes([index]))
    assert_unchanged(paths)
    assert len(list(tmp_path.iterdir())) == MAX_CACHED_MODELS + len(paths)


def test_the_engine_cache_prunes_only_its_own_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("STROKEWISE_CACHE", str(tmp_path))
    paths = write_user_files(tmp_path / "engines", "yolo.engine", "face.engine")
    for index in range(engine_cache.MAX_ENTRIES_BY_KIND["engine"] + 3):
        engine_cache.load_or_build("engine", engine_cache.compute_cache_key(index, {}, ()), dict)
    assert_unchanged(paths)
    entry_count = len(list(tmp_path.glob("engines/*.engine"))) - len(paths)
    assert (
        entry_count == engine_cache.MAX_ENTRIES_BY_KIND["engine"] + 1
    )  # it prunes before adding an entry


def test_only_the_job_directories_of_dead_workers_are_removed(tmp_path):
    paths = write_user_files(tmp_path, "lock", "job-1/notes", "job-2/lock", "job-3")
    program = (
        "import os, pathlib, sys\n"
        "from strokewise.services.jobs.directories import JobDirectories\n"
        "with JobDirectories(pathlib.Path(sys.argv[1])).create() as directory:\n"
        "    print(directory, end='', flush=True); os._exit(0)"
    )
    abandoned = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    copy = shutil.copytree(abandoned, tmp_path / "job-copy")
    directories = JobDirectories(tmp_path)
    with directories.create() as active:
        directories.remove_abandoned()
        assert active.exists()
    assert (active.exists(), Path(abandoned).exists(), copy.exists()) == (False, False, True)
    assert_unchanged(paths)
    assert [path.name for path in (tmp_path / "job-1").iterdir()] == ["notes"]


@pytest.mark.parametrize("name", ["settings.json", "other/events.out.tfevents.1", "a.checkpoint"])
def test_a_run_refuses_a_directory_whose_files_it_would_replace(tmp_path, name):
    paths = write_user_files(tmp_path, name, "lock")
    distributed = DistributedContext(torch.device("cpu"))
    with (
        pytest.raises(StrokewiseError, match="not write"),
        lock_run_directory(tmp_path, [{}, "f"], distributed),
    ):
        pass
    assert_unchanged(paths)


def test_a_run_reuses_the_directory_of_an_earlier_release(tmp_path):
    (curves,) = write_user_files(tmp_path, "tcn/events.out.tfevents.1")
    (tmp_path / "settings.json").write_text('[{"recipe":{},"init":null},"0123456789abcdef"]')
    with lock_run_directory(tmp_path, [{}, "f"], DistributedContext(torch.device("cpu"))):
        assert not curves.exists()


def test_another_programs_database_is_not_used_as_an_index_journal(tmp_path):
    path = tmp_path / "photos.journal"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("create table diary (text)")
    content = path.read_bytes()
    with pytest.raises(StrokewiseError, match="not a strokewise journal"):
        Journal(tmp_path / "photos", IndexHeader("0" * 12, "default", b"")).close()
    assert path.read_bytes() == content
