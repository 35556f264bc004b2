"""A pretrained image network from the Hugging Face hub or a directory, used as an embedder."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from strokewise.common.arrays import AnyArray
from strokewise.common.errors import ModelError
from strokewise.models.hub import fetch_backbone
from strokewise.models.model_file import Backbone

# transformers imports a package named `kernels`, which in a checkout would be our directory.
_original_sys_path = sys.path
sys.path = [
    entry for entry in _original_sys_path if not Path(entry, "kernels", "causal_conv.py").exists()
]
try:
    import transformers
    import transformers.modeling_utils
finally:
    sys.path = _original_sys_path


class Embedder(nn.Module):
    """Embeds images with a pretrained backbone.

    A CNN's last feature maps are averaged, as in the paper. A Transformer uses its pooler if it has
    one, and the mean of its tokens otherwise.

    Args:
        backbone: The backbone, at a pinned revision.
        tuned_weights: Fine-tuned tensors that replace the pretrained ones, by name.

    Raises:
        ModelError: If the backbone cannot be downloaded or loaded.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, backbone: Backbone, tuned_weights: Mapping[str, AnyArray] | None = None
    ) -> None:
        super().__init__()
        directory = fetch_backbone(backbone)
        try:
            self.network, self._options, mean, std = _load_pretrained(directory, backbone.size)
            overrides = {name: torch.tensor(array) for name, array in (tuned_weights or {}).items()}
            self.network.load_state_dict(self.network.state_dict() | overrides)
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            reason = " ".join(str(error).split())[:300]
            raise ModelError(f"cannot load the backbone {backbone.name}: {reason}") from None
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std), persistent=False)
        self.eval()

    def forward(self, squares: Tensor) -> Tensor:
        """Map uint8 `squares` [images, size, size, 3] to float32 embeddings of unit length."""
        pixels = ((squares - self.mean) / self.std).permute(0, 3, 1, 2)
        output = self.network(pixels, **self._options)
        hidden_state = output.last_hidden_state
        if hidden_state.ndim == 4:
            pooled = hidden_state.mean((2, 3))
        else:
            pooled = hidden_state.mean(1) if output.pooler_output is None else output.pooler_output
        return F.normalize(pooled.float())

    def export_weights(self) -> dict[str, AnyArray]:
        """Return the backbone's tensors as a model file stores them, with matrices in float16."""
        return {
            name: (tensor.half() if tensor.ndim > 1 else tensor).contiguous().numpy(force=True)
            for name, tensor in self.network.state_dict().items()
        }


def _load_pretrained(
    directory: Path, size: int
) -> tuple[nn.Module, dict[str, Any], list[float], list[float]]:
    """Return the network, its forward options, and its input's mean and standard deviation."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    network = transformers.AutoModel.from_pretrained(
        directory, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
    )
    if isinstance(network, transformers.TimmWrapperModel):
        if hasattr(network.timm_model, "set_input_size"):
            network.timm_model.set_input_size((size, size))
        preprocessing = network.config.pretrained_cfg
        return network, {}, preprocessing["mean"], preprocessing["std"]
    network = getattr(network, "vision_model", network)  # an image-text model's image tower
    preprocessing = json.loads((directory / "preprocessor_config.json").read_bytes())
    has_position_embedding = hasattr(network.config, "patch_size")
    options = {"interpolate_pos_encoding": True} if has_position_embedding else {}
    return network, options, preprocessing["image_mean"], preprocessing["image_std"]
