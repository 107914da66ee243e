"""Draws the "Speed" columns of docs/benchmarks.md as docs/benchmarks.svg."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
WIDTH, LABELS, ROW = 820, 400, 22


def speeds(page: str) -> Iterator[tuple[str, float]]:
    """Each table row's first cell and speed, in the tables that compare with a peer."""
    for block in page.split("\n\n"):
        header, *rows = [line.strip("| ").split(" | ") for line in block.splitlines() if line[:2] == "| "] or [[]]
        if "Speed" in header and "lakeskip" in header:
            prefix = {"Peer, keys": "ZORDER against ", "Spark's, keys": "Against Spark's "}.get(header[0])
            for row in rows:
                yield f"{prefix}{row[0]} keys" if prefix else row[0], float(row[header.index("Speed")].rstrip("x"))


def chart(bars: list[tuple[str, float]]) -> Iterator[str]:
    scale, height = (WIDTH - LABELS - 50) / max(speed for _, speed in bars), ROW * (len(bars) + 2)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" style="font: 13px sans-serif">'
    yield f'<rect width="{WIDTH}" height="{height}" fill="white"/>'
    yield f'<text x="{LABELS}" y="18" font-weight="bold">Times as fast; the line is equal speed</text>'
    for place, (label, speed) in enumerate(bars):
        top = ROW * (place + 1.5)
        yield f'<text x="{LABELS - 8}" y="{top + 13}" text-anchor="end">{escape(label)}</text>'
        yield f'<rect x="{LABELS}" y="{top}" width="{speed * scale:.0f}" height="{ROW - 5}" fill="#2a7ab0"/>'
        yield f'<text x="{LABELS + speed * scale + 6:.0f}" y="{top + 13}">{speed:g}x</text>'
    yield f'<path d="M{LABELS + scale:.0f} {ROW + 6}V{height - 10}" stroke="black"/></svg>'


if __name__ == "__main__":
    PAGE.with_suffix(".svg").write_text("\n".join(chart(list(speeds(PAGE.read_text())))) + "\n")
