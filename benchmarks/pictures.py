"""Measures the default picture model: robustness to inputs, search precision, and speed.

    python -m benchmarks.pictures SKETCHES PHOTOS [--only PART...]

Its models learn from two folds of the sketches and half of each class's photos. They are measured
on the third fold and the other half.
"""

import argparse
import base64
import io
import json
import random
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import replace
from functools import cached_property, partial
from http.client import HTTPConnection
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.gateway import start_gateway
from benchmarks.harness import (
    ResultRow,
    format_spread,
    make_ratio_row,
    print_results,
    time_interleaved,
)
from benchmarks.picture_variants import VARIANTS, encode_image, simulate_paper_photo
from strokewise import Client, PhotoIndex, Picture, Recognizer
from strokewise.inference.picture_engine import PictureEngine
from strokewise.inference.preprocessing import open_image, resize_to_square
from strokewise.inference.search.index_file import IndexEntry, read_index, write_index
from strokewise.models.backbone import Embedder
from strokewise.models.model_file import read_picture_model
from strokewise.services.network import LOOPBACK, find_free_port
from strokewise.training.data.splits import DataSource
from strokewise.training.evaluation.cross_validation import split_picture_folds
from strokewise.training.pictures.dataset import LabeledImages, load_picture_dataset
from strokewise.training.pictures.recipe import SIGLIP, PhotoSettings, PictureRecipe
from strokewise.training.pictures.trainer import BackboneEnsemble, write_picture_model

BACKBONES = BackboneEnsemble([(SIGLIP, {})])
UNSEEN_CLASS_COUNT = 10


def split_photos(archive, directory):
    """Every other photo goes to `train/CLASS`, and the rest to `indexed`, under bare numbers."""
    classes = {}
    with zipfile.ZipFile(archive) as photos:
        for position, name in enumerate(sorted(photos.namelist())):
            path = (
                directory / "train" / name
                if position % 2
                else directory / "indexed" / f"{position}.jpg"
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(photos.read(name))
            classes[path.name] = name.partition("/")[0]
    return classes


class PictureBenchmark:
    """Trains a model in `directory`. Each `measure_PART` method yields one part's rows."""

    def __init__(self, sketches, photos, directory, per_class):
        self.sketches, self.directory, self.per_class = sketches, directory, per_class
        self.photo_classes = split_photos(photos, directory)
        source = DataSource(sketches, hold_out=False)
        recipe = PictureRecipe(photos=PhotoSettings(mix=False))
        self.full_dataset = load_picture_dataset(
            source, directory / "train", recipe.photos, recipe.seed
        )
        self.dataset, self.test = next(split_picture_folds(self.full_dataset, 3, recipe.seed))
        self.model = self.train_model("model", self.dataset)
        self.engine = PictureEngine(read_picture_model(self.model))

    def train_model(self, name, dataset):
        write_picture_model(self.directory / name, BACKBONES, dataset, 0.9, {})
        return self.directory / name

    def sample_test_rows(self, per_class):
        first_rows = np.unique(self.test.classes, return_index=True)[1]
        return self.test.select_rows((first_rows[:, None] + np.arange(per_class)).ravel())

    @cached_property
    def originals(self):
        """The original file's bytes, by traced PNG."""
        with zipfile.ZipFile(self.sketches) as archive:
            files = [archive.read(name) for name in sorted(archive.namelist())]
        return dict(zip(self.full_dataset.sketches.files, files, strict=True))

    def compute_top1(self, embeddings, rows):
        return 100 * np.mean(self.engine.compute_scores(embeddings).argmax(1) == rows.classes)

    def measure_inputs(self):
        rows = self.sample_test_rows(self.per_class)
        clean = self.compute_top1(BACKBONES.embed_images(rows), rows)
        yield ResultRow(f"{len(rows)} clean pictures", f"{clean:.1f}%", "", "")
        images = [Image.open(io.BytesIO(self.originals[file])).convert("L") for file in rows.files]
        for name, encode_variant in VARIANTS.items():
            files = [Picture(encode_variant(image)).get_traced_png() for image in images]
            accuracy = self.compute_top1(
                BACKBONES.embed_images(LabeledImages(files, rows.classes)), rows
            )
            yield ResultRow(
                name,
                f"{accuracy:.1f}%",
                "",
                f"{accuracy - clean:+.1f}",
                "-3",
                accuracy >= clean - 3,
            )

    def compute_precision(self, model, method, names):
        path = self.directory / f"{model.name}.{method}.index"
        PhotoIndex.update(self.directory / "indexed", path, model, method)
        index, file = PhotoIndex.load(path, model), read_index(path)
        photo_labels = np.array(
            [self.photo_classes[file.get_name(n).decode()] for n in range(len(index))]
        )
        labels = np.array(self.full_dataset.labels)[self.test.classes]

        def compute_mean_precision(query_labels):
            rows = np.flatnonzero(np.isin(labels, query_labels))
            pairs = zip(
                BACKBONES.embed_images(self.test.select_rows(rows)), labels[rows], strict=True
            )
            return 100 * np.mean(
                [photo_labels[index.find_nearest(query, 9)[0]] == label for query, label in pairs]
            )

        return [compute_mean_precision(query_labels) for query_labels in names]

    def measure_search(self):
        names = sorted(set(self.photo_classes.values()))
        unseen = random.Random(0).sample(names, UNSEEN_CLASS_COUNT)
        seen_classes = [
            n for n, label in enumerate(self.full_dataset.labels) if label not in unseen
        ]

        def drop_unseen_classes(rows):
            rows = rows.select_rows(np.flatnonzero(np.isin(rows.classes, seen_classes)))
            return LabeledImages(rows.files, np.searchsorted(seen_classes, rows.classes))

        reduced_dataset = replace(
            self.dataset,
            labels=tuple(self.full_dataset.labels[position] for position in seen_classes),
            sketches=drop_unseen_classes(self.dataset.sketches),
            validation=drop_unseen_classes(self.dataset.validation),
            photos={kind: drop_unseen_classes(rows) for kind, rows in self.dataset.photos.items()},
        )
        precisions = self.compute_precision(self.model, "default", [names])
        precisions += self.compute_precision(
            self.train_model("fewer", reduced_dataset), "default", [unseen]
        )
        # The paper's method uses nothing that was fitted, so one index serves both rows.
        paper_precisions = self.compute_precision(self.model, "paper", [names, unseen])
        for title, precision, paper_precision in zip(
            ("all classes", "held-out classes"), precisions, paper_precisions, strict=True
        ):
            target = (
                ("60%, 1.5x", precision >= max(60, 1.5 * paper_precision))
                if title == "all classes"
                else ()
            )
            cells = (
                f"{precision:.1f}%",
                f"{paper_precision:.1f}%",
                f"{precision / paper_precision:.2f}x",
            )
            yield ResultRow(f"Precision at 9, {title}", *cells, *target)

    @cached_property
    def stock_embedder(self):
        network = Embedder(SIGLIP).requires_grad_(False)

        def embed(images, precision):
            squares = torch.from_numpy(
                np.stack([resize_to_square(image, SIGLIP.size) for image in images])
            )
            with torch.inference_mode(), torch.autocast("cpu", enabled=precision == "bfloat16"):
                return torch.cat([network(part) for part in squares.split(16)]).numpy()

        return embed

    def measure_exactness(self):
        rows = self.sample_test_rows(2 * self.per_class)
        accuracy = self.compute_top1(BACKBONES.embed_images(rows), rows)
        float32_accuracy = self.compute_top1(
            self.stock_embedder(list(map(open_image, rows.files)), "float32"), rows
        )
        title = f"Top-1 of {len(rows):,} pictures"
        difference = f"{accuracy - float32_accuracy:+.1f}"
        yield ResultRow(
            title,
            f"{accuracy:.1f}%",
            f"{float32_accuracy:.1f}% in float32",
            difference,
            "-0.5",
            accuracy >= float32_accuracy - 0.5,
        )

    def measure_speed(self):
        """From a file's bytes to its scores. The baseline only resizes, and traces no line."""
        files = [self.originals[file] for file in self.sample_test_rows(1).files[:16]]
        for threads in 1, 2:
            torch.set_num_threads(threads)
            recognizer = Recognizer.load(self.model, threads)
            for title, count in ("One picture", 1), ("16 pictures", 16):

                def run_baseline(precision, batch=files[:count]):
                    images = [Image.open(io.BytesIO(file)).convert("RGB") for file in batch]
                    return self.engine.compute_scores(self.stock_embedder(images, precision))

                candidates = {
                    "ours": lambda r=recognizer, n=count: list(
                        r.classify_many(map(Picture, files[:n]))
                    ),
                    "float32": lambda run_baseline=run_baseline: run_baseline("float32"),
                    "bfloat16": lambda run_baseline=run_baseline: run_baseline("bfloat16"),
                }
                times = time_interleaved(candidates, 4 if count > 1 else 16)
                milliseconds, *baseline_times = (
                    1e3 * times[name][1:] / count for name in candidates
                )
                for name, baseline_milliseconds, target in zip(
                    list(candidates)[1:], baseline_times, (2, 0), strict=True
                ):
                    baseline_text = f"{format_spread(baseline_milliseconds, 0, 'ms')} in {name}"
                    yield make_ratio_row(
                        f"{title}, threads: {threads}",
                        format_spread(milliseconds, 0, "ms"),
                        baseline_text,
                        baseline_milliseconds / milliseconds,
                        target,
                    )

    def measure_scale(self):
        """Random vectors stand for the photos."""
        path, rng = self.directory / "large.index", np.random.default_rng(0)
        PhotoIndex.update(next((self.directory / "train").iterdir()), path, self.model)
        query = Picture.from_traced_png(self.test.files[0])
        embedding = self.engine.embed_drawings([query])[0]
        for count in 100_000, 1_000_000:
            vectors = (rng.standard_normal(embedding.size, np.float32) for _ in range(count))
            entries = [
                IndexEntry.from_vector(b"%d.jpg" % n, 0, 0, vector)
                for n, vector in enumerate(vectors)
            ]
            write_index(path, read_index(path).header, entries)
            index = PhotoIndex(path, self.engine)
            candidates = {
                "search": lambda index=index: index.find_nearest(embedding, 9),
                "embed": lambda: self.engine.embed_drawings([query]),
            }
            search_times, embed_times = (
                1e3 * times for times in time_interleaved(candidates, 9).values()
            )
            baseline_text = f"{format_spread(embed_times, 0, 'ms')} to embed the query"
            title, target = f"Searching {count:,} photos", count == 100_000
            yield make_ratio_row(
                title,
                format_spread(search_times, 0, "ms"),
                baseline_text,
                embed_times / search_times,
                target,
            )

    def measure_interfaces(self):
        """Each takes a file's bytes. The server has the model ready, and a command loads it."""
        path, small = self.directory / "few.index", self.originals[self.test.files[0]]
        PhotoIndex.update(next((self.directory / "train").iterdir()), path, self.model)
        photo = simulate_paper_photo(Image.open(io.BytesIO(small)).convert("L"))
        large = encode_image(Image.open(io.BytesIO(photo)).resize((4000, 3000)), "JPEG")
        file, port = self.directory / "drawing.png", find_free_port()
        local = {
            "classify": Recognizer.load(self.model),
            "search": PhotoIndex.load(path, self.model),
        }

        def post_picture(call):
            body = {"picture": {"content": base64.b64encode(file.read_bytes()).decode()}}
            connection = HTTPConnection(LOOPBACK, port)
            connection.request(
                "POST", f"/v1/{call}", json.dumps(body), {"Content-Type": "application/json"}
            )
            assert connection.getresponse().status == 200

        options = f"--picture-model={self.model}", f"--index={path}", f"--web-port={port}"
        with start_gateway(*options) as (address, _), Client(address) as client:
            for (size, content), (command_name, call) in product(
                {"256 px": small, "12 MP": large}.items(),
                {"classify": "Classify", "search": "SearchPhotos"}.items(),
            ):
                file.write_bytes(content)
                command = [
                    sys.executable,
                    "-m",
                    "strokewise.cli",
                    command_name,
                    file,
                    "--model",
                    self.model,
                ]
                command += ["--index", path] * (command_name == "search")
                candidates = {
                    "Python": lambda name=command_name: getattr(local[name], name)(Picture(file)),
                    "gRPC": lambda name=command_name: getattr(client, name)(Picture(file)),
                    "the page's endpoint": partial(post_picture, call),
                    "a command": partial(subprocess.run, command, check=True, capture_output=True),
                }
                for name, times in time_interleaved(candidates, 6).items():
                    yield ResultRow(
                        f"{command_name}, {size}, {name}",
                        format_spread(1e3 * times[1:], 0, "ms"),
                        "",
                        "",
                    )


def main():
    parts = "search", "inputs", "exactness", "speed", "scale", "interfaces"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sketches", type=Path, help="a zip archive, with a directory for each class"
    )
    parser.add_argument("photos", type=Path, help="a zip archive of photos, likewise")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--each", type=int, default=2, help="pictures a class, for the inputs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = PictureBenchmark(
            arguments.sketches, arguments.photos, Path(directory), arguments.each
        )
        for part in arguments.only:
            print_results(list(getattr(benchmark, f"measure_{part}")()))


if __name__ == "__main__":
    main()
