"""The step that every canvas format shares: from painted marks to the pen strokes that show.

A reader lists what its file paints, in order, as `marks.Mark` objects. `visible` then removes the
page's background and ruling, interprets the fills, and applies the erasers and masks.
"""
