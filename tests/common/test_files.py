import pytest

from strokewise.common.files import write_atomically


def test_interrupted_atomic_write_preserves_the_existing_file(tmp_path):
    def write_and_interrupt():
        with write_atomically(tmp_path / "a") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
