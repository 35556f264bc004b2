"""Lays out a cleaned board for rendering."""

from strokewise.inference.boards.objects import BoardObject
from strokewise.sketches.shapes.render import LabeledBox, Scene
from strokewise.sketches.sketch import Sketch


def build_scene(sketch: Sketch, objects: list[BoardObject]) -> Scene:
    """Returns `sketch` with clean shapes in place of rough ones, and other objects labelled."""
    strokes_by_index = dict(zip(sketch.input_indices, sketch.strokes, strict=True))
    drawings = [item for item in objects if item.shape is None]
    return Scene(
        [item.shape for item in objects if item.shape],
        [strokes_by_index[index] for item in drawings for index in item.strokes],
        [LabeledBox(*item.box, item.answer[0].label) for item in drawings if item.accepted],
    )
