import gzip

import numpy as np

LINE = '<stroke tool="pen" color="#3333ccff" width="1.4 0.9">0 0 100 0</stroke>'
WHITEOUT = '<stroke tool="eraser" color="#ffffffff" width="20">50 -10 50 60</stroke>'


def make_page(*layers):
    background = '<background type="solid" color="#ffffe0ff" style="graph"/>'
    return f"<page>{background}{''.join(f'<layer>{layer}</layer>' for layer in layers)}</page>"


def test_each_page_with_strokes_is_a_drawing(write_and_read):
    pages = make_page(LINE), make_page("<text>hi</text>"), make_page(LINE, WHITEOUT)
    pages += (make_page("<stroke>1 2 3</stroke>"),)
    notebook = gzip.compress(f"<xournal>{''.join(pages)}</xournal>".encode())
    (whole, split), (error,) = write_and_read("rod.xopp", notebook)
    assert (whole.label, whole.points.tolist()) == ("rod", [[0, 0], [100, 0]])
    np.testing.assert_allclose(split.strokes, [[(0, 0), (40, 0)], [(60, 0), (100, 0)]], atol=0.3)
    assert error.startswith("rod.xopp:3: the Xournal drawing has a bad number")
