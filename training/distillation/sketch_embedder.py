"""A picture backbone that takes packed strokes, and rasterizes them on its device."""

from collections.abc import Mapping

from torch import Tensor, nn

from strokewise.common.arrays import AnyArray
from strokewise.kernels.rasterize import rasterize
from strokewise.models.backbone import Embedder
from strokewise.models.layout import Layout
from strokewise.models.model_file import Backbone
from strokewise.sketches.images import trace


class SketchEmbedder(nn.Module):
    """Embeds sketches, rasterized with the margin and line width of a traced picture."""

    def __init__(self, backbone: Backbone, tuned: Mapping[str, AnyArray] | None = None) -> None:
        super().__init__()
        self.embedder = Embedder(backbone, tuned)
        self.image_size = backbone.size

    def forward(self, layout: Layout[Tensor]) -> Tensor:
        """Return embeddings [sketches, width]."""
        embedding: Tensor = self.embedder(draw_images(layout, self.image_size))
        return embedding

    def compile_blocks(self) -> None:
        """Compile the backbone's repeated block, which is far quicker than compiling all of it."""
        module_lists = (module for module in self.modules() if isinstance(module, nn.ModuleList))
        for block in max(module_lists, key=len, default=nn.ModuleList()):
            block.compile(dynamic=False)


def draw_images(layout: Layout[Tensor], image_size: int) -> Tensor:
    """Return black-on-white RGB images [sketches, image_size, image_size, 3], from 0 to 255."""
    reduction = image_size / trace.TRACE_SIZE
    scale = (trace.TRACE_SIZE / 2 - trace.TRACE_MARGIN) * reduction
    coverage = rasterize(
        layout.points, layout.offsets, image_size, scale, trace.PEN_WIDTH * reduction
    )
    return (255 - 255 * coverage)[..., None].expand(-1, -1, -1, 3)
