"""A script that converts Parquet on standard input to JSON lines. Its argument limits its memory.

The first line has `class_names` by column, or an `error`. Binary values are written in hexadecimal.
The script imports nothing from strokewise, so that it starts quickly.
"""

import io
import json
import sys

_DRAWING_COLUMNS = ("drawing", "strokes", "image")
_METADATA_COLUMNS = ("word", "label", "key_id", "id", "recognized", "writer")
_BATCH_ROWS = 64


def convert_table(max_bytes: int) -> None:
    """Writes the header line, and then a line per row."""
    from arro3.io import read_parquet, write_ndjson

    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if hard_limit == resource.RLIM_INFINITY or hard_limit > max_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
    file = sys.stdin.buffer if sys.stdin.seekable() else io.BytesIO(sys.stdin.buffer.read())
    batches = read_parquet(file, batch_size=_BATCH_ROWS)
    names = batches.schema.names
    drawing_columns = [name for name in _DRAWING_COLUMNS if name in names][:1]
    if not drawing_columns:
        error = f"this Parquet table has no column drawing, strokes or image, only {names!r:.200}"
        print(json.dumps({"error": error}))
        return
    columns = drawing_columns + [name for name in _METADATA_COLUMNS if name in names]
    metadata = json.loads(batches.schema.metadata_str.get("huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    class_names = {
        name: list(features[name]["names"])
        for name in ("word", "label")
        if "names" in features.get(name, ())
    }
    print(json.dumps({"class_names": class_names}), flush=True)
    for batch in batches:
        write_ndjson(batch.select(columns), sys.stdout.buffer)


if __name__ == "__main__":
    convert_table(int(sys.argv[1]))
