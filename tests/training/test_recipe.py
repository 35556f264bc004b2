import pytest

from strokewise import InputError
from strokewise.training.recipe import build_recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[schedule]\nepoch = 3", "unknown field `epoch`"),
        ("[schedule]\nrate = -1", r"schedule\.rate"),
        ("[network]\nwidth = 'wide'", r"network\.width"),
        ("[schedule\n", "line 1"),
    ],
)
def test_invalid_config_error_names_file_and_setting(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=f"a.toml: .*{message}"):
        build_recipe("default", file=tmp_path / "a.toml")


def test_config_accepts_bom_and_crlf(tmp_path):
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbf[schedule]\r\nepochs = 3\r\n")
    assert build_recipe("default", file=tmp_path / "a.toml").schedule.epochs == 3
