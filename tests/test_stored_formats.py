"""Files that an earlier release wrote still open, with all of their content.

Everything in `stored_formats/153db69` was written by that commit, from the model-made drawings of
`tests.synthetic_data` and tiny networks. Never regenerate it: add a directory for a later release.

- `strokewise.db.gz`: the database of `serve --model base.safetensors`, after it ingested
  `drawings.ndjson`, ran one job and promoted that job's model.
- `taught.safetensors`: the result of `teach`, on the job's model.
- `photos.index`: an index of `photos.zip` by `pictures.safetensors`, whose network is `backbone`.
  The index's root and the backbone's path were saved as relative paths.
- `expected.json`: what that commit read back, and its results for `queries.ndjson`.
"""

import gzip
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from strokewise import PhotoIndex, Recognizer, read_sketches

DIRECTORY = Path(__file__).with_name("stored_formats") / "153db69"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
TOLERANCE = 0.02  # int8 results differ slightly between CPUs


@pytest.fixture(autouse=True)
def _use_copy_of_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DIRECTORY, tmp_path / "files"))


def assert_scores(classifier, expected_scores):
    answers = classifier.classify_many(read_sketches("queries.ndjson"))
    for answer, expected in zip(answers, expected_scores, strict=True):
        assert dict(answer) == pytest.approx(expected, abs=TOLERANCE)


def serialize_record(record):
    return asdict(record) | {"create_time": record.create_time.isoformat()}


def serialize_sketch(sketch):
    strokes = [stroke.tolist() for stroke in sketch.strokes]
    return sketch.label, sketch.id, sketch.writer, sketch.recognized, strokes


def test_database_keeps_its_drawings_jobs_models_and_promotion(start_gateway):
    expected = EXPECTED["database"]
    sketches = list(read_sketches("drawings.ndjson"))
    Path("strokewise.db").write_bytes(gzip.decompress(Path("strokewise.db.gz").read_bytes()))
    with start_gateway("--data-dir=.", "--model=base.safetensors", "--no-worker") as gateway:
        client = gateway.client
        assert client.datasets() == ["arrows"]
        rows = list(client.drawings("arrows"))
        assert [serialize_sketch(row.sketch) for row in rows] == [*map(serialize_sketch, sketches)]
        assert [row.number for row in rows if row.held_out] == expected["held_out"]
        assert [*map(serialize_record, client.jobs())] == expected["jobs"]
        assert [*map(serialize_record, client.models())] == expected["models"]
        assert client.live_version() == expected["live_version"]
        assert_scores(client, expected["scores"])

        # The stored hashes of drawings and of requests still match.
        assert client.ingest("arrows", sketches).duplicates == len(sketches) == 120
        version = client.live_version()
        assert client.roll_back() != version
        assert client.promote(version, force=True, request_id="first-promotion") == version
        assert client.live_version() != version


def test_taught_model_keeps_its_version_and_scores():
    recognizer = Recognizer.load("taught.safetensors")
    sketch = next(read_sketches("queries.ndjson"))
    assert recognizer.classify(sketch).model == EXPECTED["taught"]["version"]
    assert_scores(recognizer, EXPECTED["taught"]["scores"])


def test_photo_index_keeps_its_distances_and_needs_no_new_embeddings():
    index = PhotoIndex.load("photos.index", "pictures.safetensors")
    queries = read_sketches("queries.ndjson")
    for query, expected in zip(queries, EXPECTED["index"]["distances"], strict=True):
        matches = index.search(query, thumbnails=True)
        distances = {match.path: match.distance for match in matches}
        assert distances == pytest.approx(expected, abs=TOLERANCE)
        assert all(match.thumbnail for match in matches)
    changes = PhotoIndex.update("photos.zip", "photos.index", "pictures.safetensors")
    assert (changes.embedded, changes.kept, changes.dropped) == (0, 5, 0)
