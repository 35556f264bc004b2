import pytest

from strokewise import Sketch, read_sketches
from strokewise.common.errors import InputError
from strokewise.sketches.io.writers import encode_ndjson_row

A, B, C, D = (f'<path d="M10 {y} L90 {y + 5}"/>' for y in (10, 30, 50, 70))
LAYER = 'xmlns:i="http://www.inkscape.org/namespaces/inkscape" i:groupmode="layer"'
# name: the document's body, and the expected groups
SVG_BODIES = {
    "two groups": (f"<g>{A}{B}</g><g>{C}{D}</g>", [0, 0, 1, 1]),
    "a group and other paths": (f'{A}<g transform="scale(2)">{B}{C}</g>{D}', [-1, 0, 0, -1]),
    "nested groups": (f"<g><g>{A}{B}</g>{C}</g>{D}", [0, 0, 0, -1]),
    "a group of wrapped shapes": (f"<g><g>{A}</g><g>{B}</g></g>{C}", [0, 0, -1]),
    "a wrapper of everything": (f'<g id="a"><g>{A}{B}{C}</g></g>', None),
    "a wrapper beside a background": (
        f'<rect width="100" height="100" fill="white" stroke="none"/><g>{A}{B}</g>',
        None,
    ),
    "groups in a wrapper": (f"<g><g>{A}{B}</g><g>{C}{D}</g></g>", [0, 0, 1, 1]),
    "Inkscape's layers": (f'<g id="ink" {LAYER}><g>{A}{B}</g>{C}</g>{D}', [0, 0, -1, -1]),
    "Illustrator's layers": (f'<g id="Layer_1">{A}{B}</g><g id="Layer_2">{C}{D}</g>', None),
    "a name that starts like a layer's": (f'<g id="pager">{A}{B}</g>{C}', [0, 0, -1]),
    "a wrapper of each shape": (f'<g id="a">{A}</g><g><path d="M0 0H9M0 5H9"/></g>{B}', None),
    "a wrapper of a shape and its fill": (
        f'<g><circle r="9" fill="pink" stroke="none"/><circle r="9"/></g>{C}',
        None,
    ),
    "styles": (f'<g stroke="red">{A}{B}</g><g style="stroke: blue">{C}{D}</g>', None),
    "named groups with styles": (
        f'<g id="a" stroke="red">{A}{B}</g><g stroke="blue"><title>b</title>{C}{D}</g>',
        [0, 0, 1, 1],
    ),
    "Excalidraw's arrow": (f'<g stroke-linecap="round"><g>{A}</g><g>{B}</g></g><g>{C}</g>', None),
    "tldraw's arrow": (f'<g opacity="1"><g transform="scale(1)">{A}{B}</g></g>{C}', None),
    "react-sketch-canvas": (f'<g id="canvas__stroke-group-0">{A}{B}</g>{C}', None),
    "each use of a symbol": (
        f'<symbol id="a">{A}{B}</symbol><use href="#a"/><use href="#a" y="40"/>',
        [0, 0, 1, 1],
    ),
}


def make_svg(body):
    attributes = 'xmlns="http://www.w3.org/2000/svg" fill="none" stroke="black"'
    return f'<svg {attributes} viewBox="0 0 100 100">{body}</svg>'


@pytest.mark.parametrize("name", SVG_BODIES)
def test_svg_states_only_the_groups_that_are_objects(write_and_read, name):
    body, expected_groups = SVG_BODIES[name]
    (sketch,), _ = write_and_read("a.svg", make_svg(body))
    assert sketch.groups == expected_groups


def test_konva_states_its_groups_but_not_its_layers_or_wrappers(write_and_read):
    def make_node(class_name, *children):
        return {"className": class_name, "attrs": {}, "children": children}

    line = {"className": "Line", "attrs": {"points": [0, 0, 50, 9], "stroke": "black"}}
    pair, single = make_node("Group", line, line), make_node("Group", line)
    stages = [
        make_node("Stage", make_node("Layer", make_node("Group", pair, line), single, pair)),
        make_node("Stage", make_node("Layer", make_node("Group", pair, line))),
        make_node("Stage", make_node("Layer", line, line), make_node("Layer", line, single)),
    ]
    groups = [write_and_read("a.json", stage)[0][0].groups for stage in stages]
    assert groups == [[0, 0, 0, -1, 1, 1], [0, 0, -1], None]


def test_example_doodles_state_no_groups(examples):
    assert {next(read_sketches(path)).groups for path in examples.glob("*.svg")} == {None}


def test_ndjson_keeps_groups_and_rejects_invalid_ones(tmp_path):
    path = tmp_path / "a.ndjson"
    row = encode_ndjson_row(Sketch([[(0, y), (9, y)] for y in range(3)], groups=["a", None, "a"]))
    path.write_bytes(row)
    assert next(read_sketches(path)).groups == [0, -1, 0]
    for groups, message in (b"[0]", "each of the 3 strokes"), (b"[[0],0,0]", "stroke_groups"):
        path.write_bytes(row.replace(b"[0,-1,0]", groups))
        with pytest.raises(InputError, match=message):
            list(read_sketches(path))
