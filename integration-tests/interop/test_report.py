"""The report page, as a browser builds it."""

from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest

from harness import data
from harness.browser import chromium
from harness.cli import lakeskip


class Page(HTMLParser):
    def __init__(self, table, folder, *options):
        super().__init__()
        self.elements, self.texts, self.figures = [], [], []
        lakeskip("report", table, "--output", path := folder / "page.html", *options)
        self.feed(chromium(path, "--dump-dom"))
        self.text = "\n".join(self.texts)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag == "svg":
            self.figures.append([])
        elif tag == "rect":
            self.figures[-1].append(dict(attrs))

    def handle_data(self, data):
        self.texts.append(data)


def meet(a, b):
    def spans(box):
        return [
            (float(box[start]), float(box[start]) + float(box[side]))
            for start, side in [("x", "width"), ("y", "height")]
        ]

    return all(x[0] <= y[1] and y[0] <= x[1] for x, y in zip(spans(a), spans(b), strict=True))


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_the_boxes_under_the_query_are_the_files_that_are_read(tmp_path, table_format):
    table, predicate = tmp_path / "t", "id BETWEEN 4000 AND 9000 AND key BETWEEN 300 AND 350"
    lakeskip.write(table, data.events(0, 20_000), "--format", table_format, "--max-rows-per-file=500")
    kept = [lakeskip.kept(table, predicate)]
    lakeskip("optimize", table, "--zorder-by=id,key", "--max-rows-per-file=400")
    kept.append(lakeskip.kept(table, predicate))
    page = Page(table, tmp_path, "--where", predicate)
    assert [len(figure) - 1 for figure in page.figures] == [40, lakeskip("files", table)["files_total"]]
    for (*files, query), count in zip(page.figures, kept, strict=True):
        assert sum("kept" in file["class"] for file in files) == count
        assert all(meet(file, query) for file in files if "kept" in file["class"])
        assert sum(meet(file, query) for file in files) <= count + 2
    assert all(title in page.text for title in ("Advice", "File sizes", "Overlap depth", "from the data alone"))


def test_names_and_values_stay_text(tmp_path):
    name, value = '</text><script>document.title="run"</script>', "<img src=x>"
    rows = pa.table({name: np.arange(400), "b'\"&": [value, "<b>z"] * 200})
    lakeskip.write(table := tmp_path / "<i>t", rows, "--format=iceberg", "--max-rows-per-file=100")
    page = Page(table, tmp_path, "--where", f"`{name}` < 5 AND `b'\"&` = '{value}'")
    assert not {tag for tag, _ in page.elements} & {"script", "img", "i", "link"}
    assert not any("src" in attributes or "href" in attributes for _, attributes in page.elements)
    assert name in page.text and value in page.text and "<i>t" in page.text


def test_a_table_of_many_files_is_drawn_from_a_sample(tmp_path):
    lakeskip.write(table := tmp_path / "t", data.events(0, 2000), "--max-rows-per-file=1")
    page = Page(table, tmp_path)
    assert [len(figure) for figure in page.figures] == [1500] and "2,000 files" in page.text


def test_the_workload_is_drawn_over_the_boxes(tmp_path):
    lakeskip.write(table := tmp_path / "t", data.events(0, 20_000), "--max-rows-per-file=500")
    (queries := tmp_path / "queries.sql").write_text("id < 400 AND key > 900; id > 19600; part = 1")
    *files, first, second = Page(table, tmp_path, "--workload", queries, "--keys=id,key").figures[-1]
    assert [frame["class"] for frame in (first, second)] == ["asked", "asked"]
    assert [sum(meet(file, frame) for file in files) for frame in (first, second)] == [1, 1]
