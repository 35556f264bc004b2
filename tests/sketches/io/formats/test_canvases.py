import base64

import numpy as np
import pytest

from strokewise.sketches.io.formats.canvases.tldraw_geo import make_geo_paths

SPLIT_LINE = [[(0, 0), (40, 0)], [(60, 0), (100, 0)]]
LINE, ERASER = [(0, 0), (100, 0)], [(50, -10), (50, 60)]


def make_point_group(*points, **options):
    return {"points": [{"x": x, "y": y} for x, y in points], **options}


def test_signature_pad_eraser_splits_only_earlier_strokes(read_stroke_lists):
    eraser = make_point_group(
        (50, -10), (50, 60), compositeOperation="destination-out", maxWidth=10
    )
    groups = [
        make_point_group((0, 0), (100, 0)),
        make_point_group((45, 20), (55, 20)),
        eraser,
        make_point_group((0, 50), (100, 50)),
    ]
    expected = [[(0, 0), (40, 0)], [(60, 0), (100, 0)], [(0, 50), (100, 50)]]
    np.testing.assert_allclose(read_stroke_lists("a.json", groups), expected, atol=0.3)


def make_scene(*elements):
    return {
        "type": "excalidraw",
        "elements": [{"x": 100, "y": 200, **element} for element in elements],
    }


def test_excalidraw_points_are_translated_and_rotated_about_their_center(read_stroke_lists):
    line = {"type": "freedraw", "points": [[0, 0], [-20, 0]]}
    invisible_elements = [
        {**line, "isDeleted": True},
        {**line, "opacity": 0},
        {"type": "text", "text": "hi"},
    ]
    strokes = read_stroke_lists(
        "a.excalidraw", make_scene(line, *invisible_elements, {**line, "angle": np.pi / 2})
    )
    np.testing.assert_allclose(strokes, [[(100, 200), (80, 200)], [(90, 210), (90, 190)]])


@pytest.mark.parametrize(
    ("element_type", "area"), [("rectangle", 800), ("diamond", 400), ("ellipse", 628)]
)
def test_excalidraw_shapes_become_outlines(read_stroke_lists, element_type, area):
    (outline,) = read_stroke_lists(
        "a.json", make_scene({"type": element_type, "width": 40, "height": 20})
    )
    x, y = np.array(outline).T
    assert (x.min(), x.max(), y.min(), y.max()) == pytest.approx((100, 140, 200, 220))
    assert abs(x[:-1] @ y[1:] - y[:-1] @ x[1:]) / 2 == pytest.approx(area, rel=0.01)


def test_excalidraw_arrow_has_spline_shaft_and_arrowhead(read_stroke_lists):
    points = [[0, 0], [100, 50], [200, 0]]
    arrow = {"type": "arrow", "points": points, "roundness": {"type": 2}, "endArrowhead": "arrow"}
    shaft, head = read_stroke_lists("a.json", make_scene(arrow))
    assert shaft[::12] == [[100, 200], [200, 250], [300, 200]]
    assert shaft[6] == pytest.approx([143.75, 228.125])
    assert head[1] == [300, 200]
    assert max(head[0][0], head[2][0]) < 300


def test_excalidraw_reads_old_curves_and_ellipse_arcs(read_stroke_lists):
    line = {"type": "line", "points": [[0, 0], [100, 50], [200, 0]]}
    arc = {"type": "ellipse", "width": 40, "height": 20, "arc": {"start": 0, "sweep": np.pi}}
    old_curve, curve, corner, arc_points = read_stroke_lists(
        "a.json",
        make_scene(
            {**line, "strokeSharpness": "round"},
            {**line, "roundness": {"type": 2}},
            {**line, "strokeSharpness": "sharp"},
            arc,
        ),
    )
    assert (old_curve, len(curve), len(corner)) == (curve, 25, 3)
    np.testing.assert_allclose(arc_points[1::32], [(140, 210), (120, 220), (100, 210)])
    assert arc_points[0] == arc_points[-1] == [120, 210]


def test_excalidraw_bucket_fill_is_not_a_stroke(read_stroke_lists):
    outline = {"type": "freedraw", "points": [[0, 0], [90, 0], [40, 70], [0, 0]]}
    fill = {**outline, "type": "line", "strokeColor": "transparent", "backgroundColor": "#fcc"}
    expected = read_stroke_lists("a.json", make_scene(outline))
    assert read_stroke_lists("a.json", make_scene(fill, outline)) == expected
    assert (
        read_stroke_lists("a.json", make_scene(outline, fill | {"fillStyle": "solid"})) == expected
    )
    assert read_stroke_lists("a.json", make_scene(fill)) == expected


def test_excalidraw_library_yields_a_drawing_per_item(write_and_read):
    elements = make_scene({"type": "line", "points": LINE})["elements"]
    items = [
        {"name": "rod", "id": "7", "elements": elements},
        {"elements": []},
        {"elements": elements},
    ]
    sketches, (error,) = write_and_read("tools.excalidrawlib", {"libraryItems": items})
    assert [(sketch.label, sketch.id) for sketch in sketches] == [("rod", "7"), ("tools", None)]
    assert error.startswith("tools.excalidrawlib:2: the Excalidraw library drawing has no points")
    assert len(write_and_read("a.excalidrawlib", {"library": [elements] * 2})[0]) == 2


def make_fabric_path(points, **options):
    commands = [["L" if index else "M", *point] for index, point in enumerate(points)]
    left, top = np.mean(points, axis=0)
    return {"type": "Path", "path": commands, "left": left, "top": top, "stroke": "#123", **options}


def make_konva_line(points, **attributes):
    points = np.ravel(points).tolist()
    return {"className": "Line", "attrs": {"points": points, "stroke": "red", **attributes}}


def make_konva_stage(*layers):
    children = [{"className": "Layer", "children": shapes} for shapes in layers]
    return {"className": "Stage", "attrs": {"width": 200, "height": 200}, "children": children}


def make_fabric_canvas(*objects, **options):
    return {"version": "7.0.0", "objects": objects, **options}


ERASING = {"globalCompositeOperation": "destination-out", "strokeWidth": 20}
LOCAL_ERASER = {"objects": [make_fabric_path([(0, -10), (0, 60)], **ERASING)]}
POINT_OBJECTS = [make_point_group(*points)["points"] for points in (LINE, ERASER)]


@pytest.mark.parametrize(
    "value",
    [
        [make_point_group(*LINE), make_point_group(*ERASER, penColor="#fff", maxWidth=10)],
        [
            make_point_group(*LINE, penColor="blue"),
            make_point_group(*ERASER, penColor="#f5f0e0", maxWidth=10),
        ],
        [
            make_point_group(*LINE, penColor="white"),
            make_point_group(*ERASER, penColor="#111", maxWidth=10),
        ],
        [
            {"paths": POINT_OBJECTS[0]},
            {"paths": POINT_OBJECTS[1], "drawMode": False, "strokeWidth": 20},
        ],
        {
            "lines": [
                make_point_group(*LINE),
                make_point_group(*ERASER, brushColor="#FFF", brushRadius=10),
            ]
        },
        make_fabric_canvas(make_fabric_path(LINE), make_fabric_path(ERASER, **ERASING)),
        make_fabric_canvas(
            make_fabric_path(LINE),
            make_fabric_path(ERASER, stroke="tan", strokeWidth=20),
            background="tan",
        ),
        make_fabric_canvas(make_fabric_path(LINE, eraser={"type": "eraser", **LOCAL_ERASER})),
        make_fabric_canvas(make_fabric_path(LINE, clipPath={"type": "clipping", **LOCAL_ERASER})),
        make_konva_stage([make_konva_line(LINE), make_konva_line(ERASER, **ERASING)]),
    ],
    ids=[
        *("white pen", "cream pen", "black pen on a dark page", "react-sketch-canvas"),
        *("react-canvas-draw", "Fabric.js", "Fabric.js background", "Fabric.js 5 eraser"),
        *("Fabric.js clipping group", "Konva"),
    ],
)
def test_every_kind_of_eraser_splits_the_line(read_stroke_lists, value):
    np.testing.assert_allclose(read_stroke_lists("a.json", value), SPLIT_LINE, atol=0.3)


def test_light_pens_do_not_erase_each_other(read_stroke_lists):
    groups = [
        make_point_group(*LINE, penColor="yellow"),
        make_point_group(*ERASER, penColor="white"),
    ]
    np.testing.assert_allclose(read_stroke_lists("a.json", groups), [LINE, ERASER])


def test_konva_eraser_affects_only_its_layer(read_stroke_lists):
    stage = make_konva_stage([make_konva_line(LINE)], [make_konva_line(ERASER, **ERASING)])
    np.testing.assert_allclose(read_stroke_lists("a.json", stage), [LINE])


def test_konva_transforms_are_nested(read_stroke_lists):
    attributes = {"x": 10, "y": 20, "rotation": 90, "scaleX": 0.5, "offsetX": 4}
    shapes = [make_konva_line(LINE, x=4), make_konva_line(ERASER, visible=False)]
    stage = make_konva_stage([{"className": "Group", "attrs": attributes, "children": shapes}])
    np.testing.assert_allclose(read_stroke_lists("a.json", stage), [[(10, 20), (10, 70)]])


def test_fabric_origin_is_the_top_left_corner_before_version_7(read_stroke_lists):
    path = make_fabric_path(LINE, left=-51, top=-1, width=100, strokeWidth=2, flipX=True)
    group = {"type": "group", "left": 10, "top": 20, "width": 100, "angle": 90, "scaleX": 2}
    canvas = {"version": "5.3.0", "objects": [{**group, "objects": [path]}]}
    np.testing.assert_allclose(read_stroke_lists("a.json", canvas), [[(10, 220), (10, 20)]])


def make_tldraw_shape(id, shape_type, parent="page:1", x=0, rotation=0, **props):
    placement = {"id": id, "index": id, "parentId": parent, "x": x, "y": 0, "rotation": rotation}
    return {"typeName": "shape", "type": shape_type, "props": props, **placement}


def make_tldraw_file(*records):
    pages = [{"typeName": "page", "id": f"page:{n}", "index": f"a{n}"} for n in (3, 2, 1)]
    return {"tldrawFileFormatVersion": 1, "records": [*records, *pages]}


def encode_tldraw_path(dimension):
    first, differences = np.array([1, 2, 0.5], "<f4"), np.array([[10, 0, 0], [0, 5, 0]], "<f2")
    return base64.b64encode(
        first[:dimension].tobytes() + differences[:, :dimension].tobytes()
    ).decode()


@pytest.mark.parametrize(
    "segment",
    [
        make_point_group((1, 2), (11, 2), (11, 7)),
        {"path": encode_tldraw_path(3)},
        {"path": encode_tldraw_path(2), "dim": 2},
    ],
)
def test_tldraw_pages_are_drawings_in_paint_order(write_and_read, segment):
    content = make_tldraw_file(
        make_tldraw_shape("c", "draw", parent="b", segments=[segment]),
        make_tldraw_shape("b", "group", x=100, rotation=np.pi / 2),
        make_tldraw_shape("a", "draw", segments=[segment], scaleX=2),
        make_tldraw_shape("d", "geo", parent="page:2", geo="triangle", w=40, h=20),
    )
    (first, second), _ = write_and_read("a.tldr", content)
    expected = [[(2, 2), (22, 2), (22, 7)], [(98, 1), (98, 11), (93, 11)]]
    np.testing.assert_allclose(first.strokes, expected)
    np.testing.assert_allclose(second.points, [(20, 0), (40, 20), (0, 20), (20, 0)], atol=1e-9)


def test_each_canvas_states_its_outermost_groups(write_and_read):
    line = {"type": "freedraw", "points": [[0, 0], [20, 0]]}
    group_ids = [["inner", "outer"], [], ["other"], ["outer"]]
    scene = make_scene(*({**line, "y": 9 * i, "groupIds": ids} for i, ids in enumerate(group_ids)))
    path = make_fabric_path([(0, 0), (20, 5)])

    def make_group(*objects):
        return {"type": "Group", "left": 0, "top": 0, "width": 20, "height": 5, "objects": objects}

    canvas = make_fabric_canvas(make_group(make_group(path), path), path, make_group(path))
    box = {"geo": "rectangle", "w": 9, "h": 9}
    tldraw_file = make_tldraw_file(
        make_tldraw_shape("a", "group"),
        make_tldraw_shape("b", "group", "a"),
        make_tldraw_shape("c", "geo", "b", **box),
        make_tldraw_shape("d", "geo", "a", **box),
        make_tldraw_shape("e", "geo", **box),
    )
    erased = make_scene(
        {**line, "groupIds": ["a"]},
        {**line, "y": 220},
        {**line, "x": 110, "y": 195, "points": [[0, 0], [0, 10]], "strokeColor": "#fff"},
    )
    values = scene, canvas, tldraw_file, erased, make_scene(line)
    groups = [write_and_read("a.json", value)[0][0].groups for value in values]
    assert groups == [[0, -1, 1, 0], [0, 0, -1, 1], [0, 0, -1], [0, 0, -1], None]


def test_tldraw_arrow_ends_at_the_shape_that_it_is_bound_to(read_stroke_lists):
    stale_point = {"x": 0, "y": 20}
    arrow = make_tldraw_shape(
        "b", "arrow", start=stale_point, end=stale_point, arrowheadEnd="arrow"
    )
    binding = {
        "typeName": "binding",
        "type": "arrow",
        "fromId": "b",
        "toId": "a",
        "props": {"terminal": "end"},
    }
    box = make_tldraw_shape("a", "geo", x=100, geo="rectangle", w=40, h=40)
    _, shaft, head = read_stroke_lists("a.tldr", make_tldraw_file(box, arrow, binding))
    np.testing.assert_allclose(
        [shaft[0], shaft[-1], head[1]], [(0, 20), (99, 20), (99, 20)], atol=1
    )


@pytest.mark.parametrize(
    ("kind", "area"),
    [("oval", 4463), ("ellipse", 3927), ("diamond", 2500), ("rhombus", 4050), ("arrow-up", 3058)],
)
def test_tldraw_geo_outline_has_the_expected_area(kind, area):
    (outline,) = make_geo_paths({"geo": kind, "w": 100, "h": 50})
    assert abs((outline[:-1].conj() * outline[1:]).imag.sum()) / 2 == pytest.approx(area, rel=0.01)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ({"objects": [{"type": "path"}]}, "Fabric.js drawing lacks 'path'"),
        (make_konva_stage([make_konva_line([1, 2, 3])]), "Konva drawing has a bad number"),
        (
            make_konva_stage([{"className": "Star", "attrs": {"numPoints": 10**9}}]),
            "100,000 points",
        ),
        ({"document": {"pages": {}}}, "tldraw 1: open it in a later tldraw"),
        (make_tldraw_file(), "tldraw document holds no drawings"),
        ([make_point_group(*LINE, ("a", 1))], "not a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_canvas_reports_its_format(read_error_message, value, reason):
    assert reason in read_error_message("a.json", value)


def test_subclass_of_a_line_is_read_as_its_base_class(read_stroke_lists):
    path = {"type": "Path", "stroke": "red", "path": [["M", 0, 0], ["L", 20, 5]]}
    line = {"type": "Line", "stroke": "red", "x1": 0, "y1": 9, "x2": 30, "y2": 0}
    konva_line = make_konva_line(LINE)
    for base, subclass in (
        (make_fabric_canvas(path), make_fabric_canvas({**path, "type": "Highlight"})),
        (make_fabric_canvas(line), make_fabric_canvas({**line, "type": "LineArrow"})),
        (make_konva_stage([konva_line]), make_konva_stage([{**konva_line, "className": "Pen"}])),
    ):
        assert read_stroke_lists("a.json", subclass) == read_stroke_lists("b.json", base)
