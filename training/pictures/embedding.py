"""A persistent cache of picture embeddings, shared by runs, folds and restarts."""

import hashlib
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache

import numpy as np
from tqdm import tqdm

from strokewise.common.arrays import AnyArray, FloatArray
from strokewise.common.files import get_cache_directory, prune_cache, touch_cache_entry
from strokewise.inference.export.cache import KEY_GLOB, compute_cache_key
from strokewise.inference.picture_engine import load_backbone
from strokewise.inference.preprocessing import open_image
from strokewise.models.model_file import Backbone

CACHE_VERSION = 1  # increment it when an engine's embeddings change
MAX_CACHED_BACKBONES = 16
BATCH_SIZE = 32


def embed_with_cache(
    backbone: Backbone,
    tuned_weights: Mapping[str, AnyArray],
    files: Sequence[bytes],
    device: str = "auto",
) -> FloatArray:
    """Return embeddings [files, width] of the encoded images `files`, rounded to float16.

    `tuned_weights` replace the backbone's pretrained weights. The backbone is loaded only on a
    cache miss.
    """
    path = (
        get_cache_directory()
        / "embeddings"
        / f"{compute_cache_key((CACHE_VERSION, backbone), tuned_weights, ())}.sqlite"
    )
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    get_engine = cache(lambda: load_backbone(backbone, tuned_weights, device=device))
    rows: list[bytes] = []
    progress_bar = tqdm(desc=backbone.name, total=len(files), unit=" pictures", disable=None)
    with closing(sqlite3.connect(path, timeout=60)) as connection, progress_bar:
        connection.execute(
            "create table if not exists embeddings (hash blob primary key, vector blob)"
        )
        for start in range(0, len(files), BATCH_SIZE):
            batch = files[start : start + BATCH_SIZE]
            hashes = [hashlib.sha256(file).digest() for file in batch]
            query = f"select * from embeddings where hash in ({','.join('?' * len(batch))})"
            embeddings_by_hash = dict(connection.execute(query, hashes))
            if missing := {
                digest: file
                for digest, file in zip(hashes, batch, strict=True)
                if digest not in embeddings_by_hash
            }:
                vectors = get_engine()([open_image(file) for file in missing.values()]).astype(
                    np.float16
                )
                embeddings_by_hash |= zip(missing, map(bytes, vectors), strict=True)
                with connection:
                    connection.executemany(
                        "replace into embeddings values (?, ?)", embeddings_by_hash.items()
                    )
            rows += map(embeddings_by_hash.__getitem__, hashes)
            progress_bar.update(len(batch))
    touch_cache_entry(path)
    prune_cache(path.parent, f"{KEY_GLOB}.sqlite", MAX_CACHED_BACKBONES)
    return np.frombuffer(b"".join(rows), np.float16).reshape(len(files), -1).astype(np.float32)
