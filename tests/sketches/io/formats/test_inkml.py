import pytest

TRACE, POINTS = "<trace>1 2, 3 4</trace>", [[1, 2], [3, 4]]


def make_ink(body):
    return f'<ink xmlns="http://www.w3.org/2003/InkML">{body}</ink>'


def make_format(*names):
    return (
        f"""<traceFormat>{"".join(f'<channel name="{name}"/>' for name in names)}</traceFormat>"""
    )


def make_group(label, body):
    return f'<traceGroup><annotation type="truth">{label}</annotation>{body}</traceGroup>'


@pytest.mark.parametrize(
    "body",
    [
        TRACE,
        "<trace>\n1 2 0.5 T,\n3 4 0.7 F,\n</trace>",
        "<trace>#1 2.0, !3e0 ! 4</trace>",
        make_format("T", "Y", "X") + "<trace>9 2 1, 9 4 3</trace>",
        '<traceFormat><channel name="X"/><channel name="Y" orientation="-ve"/></traceFormat>'
        "<trace>1-2, 3-4</trace>",
        f'<definitions><context xml:id="a">{make_format("X", "Y")}</context>'
        f'<context xml:id="b"><inkSource>{make_format("Y", "X")}</inkSource></context>'
        '</definitions><traceGroup contextRef="#b"><trace>2 1, 4 3</trace></traceGroup>',
        f'<trace type="penUp">7 7, 8 8</trace>{TRACE}',
        '<trace continuation="begin">1 2</trace><trace continuation="end">3 4</trace>',
        '<definitions><trace xml:id="a">0 0, 1 2, 3 4, 5 6</trace></definitions>'
        '<traceView traceDataRef="#a" from="2" to="3"/>',
    ],
)
def test_equivalent_documents_yield_the_same_points(read_stroke_lists, body):
    assert read_stroke_lists("a.inkml", make_ink(body)) == [POINTS]


def test_differences_are_integrated(read_stroke_lists):
    trace = """<trace>100 200,'2'3,"1"-1,1-1,**,!50'7,'-4!60</trace>"""
    expected = [[100, 200], [102, 203], [105, 205], [109, 206], [114, 206], [50, 213], [46, 60]]
    assert read_stroke_lists("a.xml", make_ink(trace)) == [expected]


def test_document_keeps_its_truth_and_writer(write_and_read):
    annotations = (
        '<annotation type="writer">w7</annotation><annotation type="truth"> cat </annotation>'
    )
    (sketch,), _ = write_and_read(
        "a.inkml", make_ink(f"{annotations}<traceGroup>{TRACE * 2}</traceGroup>")
    )
    assert (sketch.label, sketch.writer, len(sketch.strokes)) == ("cat", "w7", 2)


def test_each_innermost_labeled_group_is_a_drawing(write_and_read):
    traces = "".join(f'<trace id="{n}">{n} 0</trace>' for n in range(4))
    groups = make_group("x", '<traceView traceDataRef="2"/><traceView traceDataRef="0"/>')
    groups += make_group("1", '<traceView traceDataRef="1"/>')
    sketches, _ = write_and_read(
        "rest.inkml", make_ink(traces + make_group("Segmentation", groups))
    )
    expected = [("x", [2, 0]), ("1", [1]), ("rest", [3])]
    assert [(sketch.label, sketch.points[:, 0].tolist()) for sketch in sketches] == expected


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("", "InkML document holds no drawings"),
        ("<trace>1 2, 3</trace>", "lacks X or Y"),
        (make_format("F") + TRACE, "no channels named X and Y"),
        ('<traceView traceDataRef="other.inkml#a"/>', "not in this file"),
        ('<traceGroup xml:id="a"><traceView traceDataRef="#a"/></traceGroup>', "100 levels"),
        (f"<trace>{'1 2,' * 100_002}</trace>", "100,000 points"),
    ],
    ids=lambda value: value if len(value) < 35 else "",
)
def test_invalid_document_reports_one_error(read_error_message, body, reason):
    assert reason in read_error_message("a.inkml", make_ink(body))
