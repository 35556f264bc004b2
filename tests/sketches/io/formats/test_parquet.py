import gzip
import io
import json

import numpy as np
import pytest
from arro3.core import Array, DataType, Table, list_array, struct_array
from arro3.io import infer_json_schema, read_json, write_parquet

from benchmarks.picture_variants import encode_image
from strokewise import InputError, Picture, Sketch, read_strokes
from strokewise.sketches.images.render import render_sketch
from strokewise.sketches.io.formats import parquet

DRAWING = {"x": [[0, 5], [9]], "y": [[2, 7], [3]], "t": [[0, 1], [2]]}
POINTS = [[0, 2], [5, 7], [9, 3]]


def encode_table(table, class_column="word"):
    features = {class_column: {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    file = io.BytesIO()
    write_parquet(
        table.with_schema(table.schema.with_metadata(metadata)), file, compression="snappy"
    )
    return file.getvalue()


def encode_rows(rows):
    lines = "\n".join(map(json.dumps, rows)).encode()
    return encode_table(
        read_json(io.BytesIO(lines), infer_json_schema(io.BytesIO(lines))).read_all()
    )


@pytest.mark.parametrize(("name", "compress"), [("a.parquet", bytes), ("a.gz", gzip.compress)])
def test_rows_keep_their_class_names_and_an_invalid_row_is_skipped(write_and_read, name, compress):
    rows = [{"key_id": str(n), "word": n % 2, "drawing": DRAWING} for n in range(150)]
    rows[2]["drawing"] = {"x": [], "y": []}
    sketches, errors = write_and_read(name, compress(encode_rows(rows)))
    assert errors == [f"{name}:3: the drawing has no points"]
    assert [(s.id, s.label) for s in sketches[-2:]] == [("148", "cat"), ("149", "dog")]
    assert [sketch.points.tolist() for sketch in sketches] == [POINTS] * 149


def test_image_column_yields_pictures(write_and_read, tmp_path):
    png = encode_image(render_sketch(Sketch([POINTS])))
    content = Array([png], DataType.binary())
    images = struct_array([content], fields=[content.field.with_name("bytes")])
    table = Table.from_pydict({"image": images, "label": np.array([1])})
    (picture,), _ = write_and_read("a.parquet", encode_table(table, "label"))
    assert (picture.label, picture.get_traced_png()) == ("dog", Picture(png).get_traced_png())
    with pytest.raises(InputError, match="is a picture"):
        next(read_strokes(tmp_path / "a.parquet"))


def test_invalid_table_reports_one_error(read_error_message):
    content = encode_rows([{"text": "hi"}])
    assert "no column drawing, strokes or image, only ['text']" in read_error_message(
        "a.parquet", content
    )
    assert "Parquet file is cut off" in read_error_message("a.parquet", content[:-9])


def test_decoder_stops_at_its_memory_limit(read_error_message, write_and_read, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_PARQUET_DECODER_BYTES", 64 << 20)
    assert len(write_and_read("a.parquet", encode_rows([{"drawing": DRAWING}]))[0]) == 1
    zeros = list_array(np.array([0, 6_000_000], np.int32), np.zeros(6_000_000))
    content = encode_table(Table.from_pydict({"drawing": zeros}))
    assert len(content) < 10_000
    assert "over the limit of 64 MB" in read_error_message("a.parquet", content)
