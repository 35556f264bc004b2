"""Loads a picture model, and computes embeddings and class scores for images.

A backbone runs in ONNX Runtime on a CPU, and in PyTorch under float16 autocast on a GPU.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from PIL import Image

from strokewise.common.arrays import AnyArray, FloatArray, matmul_without_blas
from strokewise.common.cpu import count_usable_cores
from strokewise.common.errors import ModelError
from strokewise.inference.cpu_runner import OnnxSession
from strokewise.inference.device import check_device, load_on_device
from strokewise.inference.export.cache import load_backbone_graph
from strokewise.inference.preprocessing import open_image, resize_to_square
from strokewise.inference.ranking import Answer, Query, Ranker, softmax
from strokewise.models.model_file import Backbone, PictureModel
from strokewise.sketches.images.render import convert_to_picture
from strokewise.sketches.picture import Drawing

EmbedFunction = Callable[[Sequence[Image.Image]], FloatArray]

# Decoding the largest allowed picture takes most of a gigabyte.
MAX_TRACING_THREADS = 2


class PictureEngine:
    """A picture model, whose backbones load on first use. Thread-safe.

    Args:
        model: The picture model.
        threads: The maximum number of CPU threads per call, or None for one per usable core.
        remote_embedder: Computes the embeddings in another process, so that no backbone loads here.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. It is ignored with `remote_embedder`.

    Raises:
        InputError: `device` is invalid.
        DeviceError: `device` names an unusable GPU.
    """

    def __init__(
        self,
        model: PictureModel,
        threads: int | None = None,
        remote_embedder: EmbedFunction | None = None,
        device: str = "auto",
    ) -> None:
        if remote_embedder is None:
            check_device(device)
        self.model, self.ranker = model, Ranker.from_card(model.card)
        self._threads, self._device = threads, device
        self._embedders = [remote_embedder] if remote_embedder else []
        self._tracing_pool = ThreadPoolExecutor(
            min(threads or MAX_TRACING_THREADS, MAX_TRACING_THREADS)
        )
        self._load_lock = threading.Lock()
        self._head_weight = model.weights["head.weight"].astype(np.float32).T

    def embed_images(self, images: Sequence[Image.Image]) -> FloatArray:
        """Returns unit-norm embeddings [images, width].

        Raises:
            ModelError: A backbone fails to load, or the head takes another width.
        """
        with self._load_lock:
            self._embedders = self._embedders or [
                load_backbone(
                    backbone, self.model.get_tuned_weights(index), self._threads, self._device
                )
                for index, backbone in enumerate(self.model.card.backbones)
            ]
        embeddings = concatenate_embeddings([embed(images) for embed in self._embedders])
        if embeddings.shape[1] != len(self._head_weight):
            raise ModelError(
                f"{self.model.path}: its weights do not match its backbones: head.weight has "
                f"width {len(self._head_weight)}, and the embeddings have {embeddings.shape[1]}"
            )
        return embeddings

    def embed_drawings(self, drawings: Sequence[Drawing]) -> FloatArray:
        """Traces each drawing at a uniform line width, and embeds it as `embed_images` does."""
        pngs = self._tracing_pool.map(
            lambda drawing: convert_to_picture(drawing).get_traced_png(), drawings
        )
        return self.embed_images([open_image(png) for png in pngs])

    def compute_scores(self, embeddings: FloatArray) -> FloatArray:
        """Returns the scores [..., classes] of `embeddings` [..., width]."""
        logits = matmul_without_blas(embeddings, self._head_weight)
        return softmax(logits + self.model.weights["head.bias"])

    def classify_drawings(self, drawings: Sequence[Drawing], query: Query) -> list[Answer]:
        """Returns one answer per drawing."""
        return self.ranker.rank_scores(self.compute_scores(self.embed_drawings(drawings)), query)


def concatenate_embeddings(embeddings: Sequence[FloatArray]) -> FloatArray:
    """Concatenates the backbones' unit-norm embeddings, and rescales each row to unit norm."""
    combined: FloatArray = np.concatenate(embeddings, axis=1) / np.float32(len(embeddings) ** 0.5)
    return combined


def load_backbone(
    backbone: Backbone,
    tuned_weights: Mapping[str, AnyArray],
    threads: int | None = None,
    device: str = "auto",
) -> EmbedFunction:
    """Returns a thread-safe function from images to their embeddings [images, width].

    Args:
        backbone: The pretrained network.
        tuned_weights: Fine-tuned tensors that replace the pretrained ones. It may be empty.
        threads: The maximum number of CPU threads per call, or None for one per usable core.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """

    def load_on_gpu(gpu: str) -> Callable[[AnyArray], FloatArray]:
        embed = load_torch_backbone(backbone, tuned_weights, gpu)
        # A failure must occur here, where `auto` can still fall back to the CPU.
        embed(np.zeros((1, backbone.size, backbone.size, 3), np.uint8))
        return embed

    def load_on_cpu() -> Callable[[AnyArray], FloatArray]:
        return _load_onnx_backbone(backbone, tuned_weights, threads or count_usable_cores())

    embed_pixels = load_on_device(device, load_on_gpu, load_on_cpu)
    return lambda images: embed_pixels(
        np.stack([resize_to_square(image, backbone.size) for image in images])
    )


def load_torch_backbone(
    backbone: Backbone, tuned_weights: Mapping[str, AnyArray], device: str
) -> Callable[[AnyArray], FloatArray]:
    """Returns a function that embeds uint8 [images, size, size, 3] on `device`, in float16."""
    import torch

    from strokewise.models.backbone import Embedder

    network = Embedder(backbone, tuned_weights).to(device)

    def embed_pixels(pixels: AnyArray) -> FloatArray:
        with torch.no_grad(), torch.autocast(torch.device(device).type, torch.float16):
            embeddings: FloatArray = network(torch.from_numpy(pixels).to(device)).numpy(force=True)
        return embeddings

    return embed_pixels


def _load_onnx_backbone(
    backbone: Backbone, tuned_weights: Mapping[str, AnyArray], threads: int
) -> Callable[[AnyArray], FloatArray]:
    load_lock, pool = threading.Lock(), ThreadPoolExecutor(threads)

    @cache
    def get_session(intra_op_threads: int) -> OnnxSession:
        return OnnxSession(load_backbone_graph(backbone, tuned_weights), intra_op_threads)

    def embed_pixels(pixels: AnyArray) -> FloatArray:
        """Runs each image separately, so that its embedding does not depend on the batch.

        A single image uses every thread. Several images use one thread each.
        """
        is_single = len(pixels) == 1
        with load_lock:
            session = get_session(threads if is_single else 1)
        rows = (map if is_single else pool.map)(
            lambda image: session({"pixels": image[None]})[0], pixels
        )
        return np.concatenate(list(rows))

    return embed_pixels
