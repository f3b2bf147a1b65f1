"""Draw the speed-ups in a Markdown page as an SVG bar chart, so that the two cannot disagree.

It takes each table that has the columns Model and Speed-up, as `./dev bench` prints them.
"""

import argparse
import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

SpeedUps = dict[str, list[float]]

WIDTH, LEFT, RIGHT, TOP = 760, 170, 50, 56
BAR, GAP = 11, 9
# The colours tell apart in grey too. The chart brings its background, to suit a page of any theme.
COLOURS = ["#1f5fa8", "#f0a030", "#4a9a6a", "#a04a8a"]


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def read_speed_ups(page: str) -> SpeedUps:
    found = {}
    for table in re.findall(r"(?:^\|.*\n?)+", page, re.MULTILINE):
        header, *rows = map(cells, table.splitlines())
        for row in rows[1:] if {"Model", "Speed-up"} <= {*header} else []:
            figures = re.findall(r"([\d.]+)x", row[header.index("Speed-up")])
            found[row[header.index("Model")]] = list(map(float, figures))
    return found


def add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> None:
    names = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    SubElement(parent, tag, names).text = text


def draw(speed_ups: SpeedUps, threads: list[int]) -> str:
    most = max(max(figures) for figures in speed_ups.values())
    end, pitch = max(2, math.ceil(most)), BAR * len(threads) + GAP
    bottom = TOP + pitch * len(speed_ups)

    def x_of(speed_up: float) -> int:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * speed_up / end)

    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {bottom + 28}")
    svg.attrib |= {"width": str(WIDTH), "font-family": "sans-serif", "font-size": "12"}
    add(svg, "rect", width="100%", height="100%", fill="white")
    add(svg, "text", "Speed-up over the faster peer", x=LEFT, y=20, font_size=14)
    for k, count in enumerate(threads):
        add(svg, "rect", x=LEFT + 100 * k, y=30, width=BAR, height=BAR, fill=COLOURS[k])
        add(svg, "text", f"{count} thread{'s' * (count != 1)}", x=LEFT + 100 * k + 16, y=40)
    for tick in range(end + 1):
        stroke = "black" if tick == 1 else "#ddd"
        add(svg, "path", d=f"M{x_of(tick)} {TOP - GAP}V{bottom}", stroke=stroke)
        add(svg, "text", f"{tick}x", x=x_of(tick), y=bottom + 16, text_anchor="middle")
    for row, (model, figures) in enumerate(speed_ups.items()):
        top = TOP + pitch * row
        add(svg, "text", model, x=LEFT - 8, y=top + (pitch - GAP) // 2 + 4, text_anchor="end")
        for k, figure in enumerate(figures):
            y, right = top + BAR * k, x_of(figure)
            add(svg, "rect", x=LEFT, y=y, width=right - LEFT, height=BAR - 1, fill=COLOURS[k])
            add(svg, "text", f"{figure:.2f}", x=right + 4, y=y + BAR - 2, font_size=10)
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench chart", description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    parser.add_argument(
        "--threads", type=int, nargs="+", default=[1, 2], help="what the figures of a cell are for"
    )
    args = parser.parse_args()
    if len(args.threads) > len(COLOURS):
        parser.error(f"a chart has room for {len(COLOURS)} thread counts")
    if not (speed_ups := read_speed_ups(args.page.read_text())):
        parser.error(f"{args.page} has no table with the columns Model and Speed-up")
    for model, figures in speed_ups.items():
        if len(figures) != len(args.threads):
            parser.error(f"{model} has {len(figures)} speed-ups; say for what with --threads")
    args.chart.write_text(draw(speed_ups, args.threads))


if __name__ == "__main__":
    main()
