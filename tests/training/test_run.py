import pytest

from strokewise import StrokewiseError
from strokewise.training.run import lock_run_directory


def test_run_directory_rejects_second_process_and_changed_settings(make_run):
    run = make_run()
    with lock_run_directory(run.directory, "first", run.distributed):
        (run.directory / "tcn.checkpoint").touch()
        with pytest.raises(StrokewiseError, match="another process"):
            lock_run_directory(run.directory, "first", run.distributed).__enter__()
    with pytest.raises(StrokewiseError, match="unfinished run"):
        lock_run_directory(run.directory, "second", run.distributed).__enter__()
    assert (run.directory / "tcn.checkpoint").exists()
