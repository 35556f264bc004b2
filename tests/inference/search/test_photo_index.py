import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from strokewise import InputError, PhotoIndex, StrokewiseError
from strokewise.common.errors import ModelError
from strokewise.inference.search.index_file import Journal, read_index, write_index
from strokewise.models.model_file import read_picture_model, write_model
from strokewise.sketches.images.render import convert_to_picture
from tests.commands import run_cli
from tests.pictures import write_photos
from tests.synthetic_data import draw_sketch

RING = draw_sketch("ring", np.random.default_rng(9))


@pytest.fixture
def photo_directory(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "photos")


@pytest.mark.parametrize("method", ["default", "paper"])
def test_search_finds_the_query_class_regardless_of_file_names(
    photo_directory, picture_model, tmp_path, method
):
    rings = set()
    for photo_number, path in enumerate(sorted(photo_directory.glob("*/*"))[::-1]):
        new_path = str(path.rename(photo_directory / f"{photo_number}.jpg"))
        rings |= {new_path} if path.parent.name == "ring" else set()
    PhotoIndex.update(photo_directory, tmp_path / "i", picture_model, method)
    index = PhotoIndex.load(tmp_path / "i", picture_model)
    matches = index.search(RING)
    assert len(matches) == 9
    assert len({match.path for match in matches[:4]} & rings) >= 3
    assert [match.distance for match in matches] == sorted(match.distance for match in matches)
    assert index.search(convert_to_picture(RING)) == matches
    assert len(index.search(RING, top_k=500)) == 20


def test_update_embeds_changed_photos_and_drops_deleted_ones(
    photo_directory, picture_model, tmp_path
):
    command = "index", photo_directory, "--out", tmp_path / "i", "--model", picture_model
    assert "20 embedded, 0 unchanged, 0 dropped" in run_cli(*command).stdout
    (photo_directory / "up" / "0.jpg").unlink()
    shutil.copy(photo_directory / "ring" / "1.jpg", photo_directory / "up" / "1.jpg")
    shutil.copy(photo_directory / "ring" / "2.jpg", photo_directory / os.fsdecode(b"caf\xe9 1.JPG"))
    (photo_directory / "bad.jpg").write_bytes(
        (photo_directory / "ring" / "1.jpg").read_bytes()[:700]
    )
    result = run_cli(*command, exit_code=1)
    assert "2 embedded, 18 unchanged, 1 dropped, 1 unreadable" in result.stdout
    assert "bad.jpg: the picture is cut off" in result.stderr
    matches = PhotoIndex.load(tmp_path / "i", picture_model).search(
        RING, 99, True, absolute_paths=False
    )
    distances = {match.path: match.distance for match in matches}
    assert distances["up/1.jpg"] == pytest.approx(distances["ring/1.jpg"], abs=1e-5)
    assert "up/0.jpg" not in distances
    assert all(match.thumbnail for match in matches)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["i", "photos"]


def test_killed_update_loses_only_its_last_batch(picture_model, tmp_path):
    photos, index = write_photos(tmp_path / "photos", 8), tmp_path / "i"
    (photos / "up" / "9.jpg").write_text("the last file, at which the run is killed")
    program = (
        "import os, sys, strokewise;"
        "strokewise.PhotoIndex.update(*sys.argv[1:], on_error=lambda _: os.kill(os.getpid(), 9))"
    )
    result = subprocess.run([sys.executable, "-c", program, photos, index, picture_model])
    assert (result.returncode, index.exists()) == (-signal.SIGKILL, False)
    assert PhotoIndex.update(photos, index, picture_model, on_error=print) == (8, 32, 0)


def test_failed_update_leaves_the_index_unchanged(photos, photo_index, picture_model, tmp_path):
    index, model = shutil.copy(photo_index, tmp_path / "i"), read_picture_model(picture_model)
    write_model(tmp_path / "other", replace(model.card, threshold=0), model.weights)
    (tmp_path / "empty").mkdir()
    with pytest.raises(ModelError, match="was made with model"):
        PhotoIndex.load(index, tmp_path / "other")
    with pytest.raises(ModelError, match="was made with model"):
        PhotoIndex.update(photos, index, tmp_path / "other")
    with pytest.raises(InputError, match="holds no photo"):
        PhotoIndex.update(tmp_path / "empty", index, picture_model)
    with pytest.raises(InputError, match="not a photo index"):
        PhotoIndex.update(photos, tmp_path / "other", picture_model)
    locked_journal = Journal(index, read_index(index).header)
    with pytest.raises(StrokewiseError, match="another process"):
        PhotoIndex.update(photos, index, picture_model)
    locked_journal.close()
    assert index.read_bytes() == photo_index.read_bytes()


def test_newer_format_is_rejected(photo_index, picture_model, tmp_path):
    file = read_index(photo_index)
    write_index(tmp_path / "i", replace(file.header, format=2), list(file.iterate_entries()))
    with pytest.raises(InputError, match="format 2 needs a newer"):
        PhotoIndex.load(tmp_path / "i", picture_model)


def test_search_command_reads_an_archive(photos, pictures, picture_model, blank_picture, tmp_path):
    archive = shutil.make_archive(tmp_path / "all", "zip", photos)
    run_cli("index", archive, "--out", tmp_path / "i", "--model", picture_model)
    query, sheet = pictures / "ring" / "0.png", tmp_path / "sheet.png"
    options = "--index", tmp_path / "i", "--model", picture_model, "--top-k=3"
    result = run_cli(
        "search", blank_picture, query, *options, "--json", "--sheet", sheet, exit_code=1
    )
    error_row, match_row = map(json.loads, result.stdout.splitlines())
    assert ("blank" in error_row["error"], match_row["source"], len(match_row["matches"])) == (
        True,
        str(query),
        3,
    )
    assert match_row["matches"][0]["path"].startswith(f"{archive}/ring/")
    assert Image.open(sheet).width == 4 * 192
    assert (
        match_row["matches"][0]["path"] in run_cli("search", query, *options).stdout.splitlines()[1]
    )
