"""Draw a page's summary of speed-ups as an SVG bar chart, so that the two cannot disagree.

It takes the table that has the columns Peers, Mean and Worst, as `./dev bench overview` prints it.
"""

import argparse
import math
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

WIDTH, LEFT, RIGHT, TOP = 760, 230, 20, 58
BAR, PITCH = 14, 42
# The colours tell apart in grey too. The chart brings its background, to suit a page of any theme.
COLOURS = {"Geometric mean": "#1f5fa8", "Worst model": "#f0a030"}


class Row(NamedTuple):
    label: str
    # As the table has them, as in "1.50x" and "0.90x resnet".
    mean: str
    worst: str


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def read_rows(page: str) -> list[Row]:
    for table in re.findall(r"(?:^\|.*\n?)+", page, re.MULTILINE):
        header, _, *lines = map(cells, table.splitlines())
        if {"Peers", "Mean", "Worst"} <= {*header}:
            rows = (dict(zip(header, line, strict=True)) for line in lines)
            return [Row(f"{x[header[0]]}, peers {x['Peers']}", x["Mean"], x["Worst"]) for x in rows]
    return []


def figure_of(cell: str) -> float:
    return float(cell.partition("x")[0])


def add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> None:
    names = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    SubElement(parent, tag, names).text = text


def draw(rows: list[Row]) -> str:
    end = math.ceil(2 * max(figure_of(row.mean) for row in rows) + 0.5) / 2
    bottom = TOP + PITCH * len(rows)

    def x_of(speed_up: float) -> int:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * speed_up / end)

    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {bottom + 24}")
    svg.attrib |= {"width": str(WIDTH), "font-family": "sans-serif", "font-size": "13"}
    add(svg, "rect", width="100%", height="100%", fill="white")
    add(svg, "text", "Speed-up over the faster of onnxruntime and OpenVINO", x=LEFT, y=20)
    for k, (name, colour) in enumerate(COLOURS.items()):
        add(svg, "rect", x=LEFT + 150 * k, y=29, width=BAR, height=BAR, fill=colour)
        add(svg, "text", name, x=LEFT + 150 * k + 20, y=41)
    for tick in range(int(end) + 1):
        stroke = "#888" if tick == 1 else "#ddd"
        add(svg, "path", d=f"M{x_of(tick)} {TOP - 6}V{bottom}", stroke=stroke)
        add(svg, "text", f"{tick}x", x=x_of(tick), y=bottom + 16, text_anchor="middle")
    for index, row in enumerate(rows):
        top = TOP + PITCH * index
        add(svg, "text", row.label, x=LEFT - 8, y=top + BAR + 4, text_anchor="end")
        for k, (cell, colour) in enumerate(zip(row[1:], COLOURS.values(), strict=True)):
            y, right = top + BAR * k, x_of(figure_of(cell))
            add(svg, "rect", x=LEFT, y=y, width=right - LEFT, height=BAR - 1, fill=colour)
            add(svg, "text", cell, x=right + 4, y=y + BAR - 3, font_size=12)
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench chart", description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    args = parser.parse_args()
    if not (rows := read_rows(args.page.read_text())):
        parser.error(f"{args.page} has no table with the columns Peers, Mean and Worst")
    args.chart.write_text(draw(rows))


if __name__ == "__main__":
    main()
