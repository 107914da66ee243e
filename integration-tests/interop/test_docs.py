"""Every example in the manual runs, page by page, and every link in it leads somewhere."""

import json
import os
import re
import runpy
import subprocess
from pathlib import Path

import pytest

from harness import servers
from harness.cli import Lakeskip, lakeskip

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

# `integration-tests/installs` and CI run what a console block shows.
NOT_RUN = {"console", "json", "text"}


def examples(page):
    blocks = re.findall(r"^```(.*)\n((?:.*\n)*?)```$", page.read_text(), re.MULTILINE)
    return [(language, code) for language, code in blocks if language not in NOT_RUN]


def run_rust(program):
    """Links against the libraries that `cargo test` builds, since a project of its own would compile them all again."""
    build = ["cargo", "test", "--workspace", "--locked", "--no-run", "--message-format=json"]
    messages = map(json.loads, subprocess.run(build, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout.splitlines())
    files = [Path(name) for message in messages for name in message.get("filenames", [])]
    flags = []
    for crate in ["delta_backend", "tokio"]:
        [library] = {file for file in files if file.match(f"lib{crate}-*.rlib")}
        flags += [f"--extern={crate}={library}", f"-Ldependency={library.parent}"]
    subprocess.run(["rustc", "--edition=2024", "-", "-o", "example", *flags], input=program.encode(), check=True)
    subprocess.run(["./example"], check=True)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, request):
    """A page finds the demo's rows in data.parquet, some queries, and the demo's table unless it makes its own."""
    text, names = "".join(code for _, code in examples(page)), {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(os.environ["LAKESKIP"]).parent), prepend=os.pathsep)
    lakeskip("demo", folder := "source" if re.search(r'write[ (]"?events', text) else ".")
    lakeskip("scan", f"{folder}/events", "--output=data.parquet")
    Path("queries.sql").write_text(
        "".join(f"SELECT * FROM events WHERE userId = {user};" for user in range(4000, 4020))
    )
    if "spark=" in text:
        names["spark"] = request.getfixturevalue("spark")
    if "s3://" in text:
        minio = request.getfixturevalue("minio")
        Lakeskip(*minio.flags)(
            "write", f"s3://{servers.BUCKET}/events", "data.parquet", "--property=delta.dataSkippingNumIndexedCols=-1"
        )
        for key, value in minio.options.items():
            monkeypatch.setenv(key.upper(), value)
    if "spark=" in text:
        # Spark may have started before the keys were in the environment, and tasks carry none.
        for key, value in minio.options.items():
            monkeypatch.setitem(names["spark"].sparkContext.environment, key.upper(), value)
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        elif language == "rust,no_run":
            run_rust(code)
        else:
            subprocess.run({"sh": ["bash", "-euc"], "sql": ["lakeskip", "sql"]}[language] + [code], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings], (
            target
        )


def test_the_chart_shows_the_benchmark_pages_figures():
    script = runpy.run_path(ROOT / "benchmarks/chart.py")
    drawn = script["chart"](list(script["speeds"](script["PAGE"].read_text())))
    assert (ROOT / "docs/benchmarks.svg").read_text().splitlines() == list(drawn), "run benchmarks/chart.py"
