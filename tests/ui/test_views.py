"""HTML and terminal output."""

import json
import re
from html.parser import HTMLParser

import pytest
from numba import float32
from rich.cells import cell_len

from codediff import Bench, call, code_diff, code_for, cuda_stats
from codediff.gpu.messages import Samples, Setup
from codediff.render import terminal
from tests.support.cells import kernel
from tests.support.diffs import programs
from tests.support.pages import visible

HOSTILE = '</pre><script>alert("$x$")</script><img src=x onerror=1> [bold] \x1b[2J'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, name):
        return sum(tag == name for tag, _ in self.tags)


@pytest.fixture(scope="module")
def jobs():
    return [
        call(kernel(f"x[i] = x[i] * {factor}  # {HOSTILE}"))[1, 64](float32[::1]) for factor in (0.1, 0.3)
    ]


@pytest.fixture(scope="module")
def results(jobs):
    return [
        code_for(jobs[0]),
        code_for(jobs[0], linked=True),
        code_diff(*jobs, source=True),
        cuda_stats(jobs[0]),
        cuda_stats(*jobs),
    ]


def test_text_stays_text_and_nothing_loads(results):
    for result in results:
        page = Page(result.to_html())
        assert "<script>alert" in page.text
        assert page.count("script") <= 1
        assert "alert" not in "".join(re.findall("<script>.*?</script>", result.to_html()))
        assert not page.count("link")
        assert all(attributes.get("src", "data:").startswith("data:") for _, attributes in page.tags)
        assert "\x1b" not in str(result) + page.text


def test_results_are_json_and_can_be_saved(results, tmp_path):
    for result in results:
        assert json.loads(result.save(tmp_path / "x.json").read_text()) == result.to_dict()
        assert result.save(tmp_path / "x.html").read_text().startswith("<!DOCTYPE html>")
        assert result.save(tmp_path / "x.txt").read_text().strip()
    for suffix in ("sass", "cubin"):
        assert code_diff(results[0], results[0].save(tmp_path / f"x.{suffix}")).identical


def test_a_changed_row_marks_its_operand_without_colour(jobs):
    html = code_diff(*jobs, "ptx").to_html()
    assert re.search(r"<del><span class=n>0d3FB9\w+</span></del>", html)
    assert re.search(r"<ins><span class=n>0d3FD3\w+</span></ins>", html)
    assert "</tt>! " in html
    assert "<details><summary>" in html
    assert 'title="Multiplies' in html


def test_linked_columns_share_a_tag_for_each_source_line(jobs):
    html = code_for(jobs[0], ("ptx", "sass")).to_html()
    columns = html.split("<pre class=")[1:]
    assert len(columns) == 3
    assert set.intersection(*(set(re.findall(r"class=(t\d+)", column)) for column in columns))


def test_a_big_diff_is_cut_inline_and_whole_when_saved(tmp_path):
    diff = code_diff(*(programs.text(programs.program(seed, 9000), "sass") for seed in (0, 1)))
    inline = json.dumps({"text/html": diff._repr_html_(), "text/plain": repr(diff)})
    assert len(inline) < 1_000_000
    assert visible(diff.to_html()).startswith("Left out")
    whole = diff.save(tmp_path / "x.html").read_text()
    assert "Left out" not in whole
    assert whole.count("</tt></div>") == len(diff.rows)


def test_the_terminal_fits_its_width(jobs):
    blocks = list(code_diff(*jobs, "ptx")._blocks())
    wide, narrow = (terminal.text(blocks, width=width) for width in (140, 60))
    assert any("0d3FB9" in line and "0d3FD3" in line for line in wide.split("\n"))
    assert re.search(r"^- .*0d3FB9.*\n\+ .*0d3FD3", narrow, re.MULTILINE)
    assert max(map(cell_len, wide.split("\n"))) <= 140
    assert max(map(cell_len, narrow.split("\n"))) <= 60
    assert "\x1b[" in terminal.text(blocks, colour=True)


def test_colour_needs_a_terminal_and_no_no_color(monkeypatch):
    assert not terminal.wants_colour()
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert terminal.wants_colour()
    monkeypatch.setenv("NO_COLOR", "1")
    assert not terminal.wants_colour()


@pytest.mark.parametrize(
    ("fault", "compared", "check"),
    [
        (None, True, "The second's results are exactly equal to the first."),
        ("x[3] is 2 and not 1", True, "The results differ: x[3] is 2 and not 1."),
        (None, False, "The results were not compared."),
    ],
)
def test_a_timing_is_praised_only_if_the_results_match(results, fault, compared, check):
    setup = Setup("a stand-in GPU", "driver 13.0", 2e-6, "exactly equal to the baseline")
    times = [[seconds * (1 + step / 1e4) for step in range(60)] for seconds in (2e-6, 1e-6)]
    timing = Bench([results[0]._compilation] * 2, Samples(times, [None, fault], [True, compared], setup))
    for text in (visible(timing.to_html()), " ".join(str(timing).split())):
        assert "Verdict: faster. 1.003 µs against 2.006 µs: a speed-up of 2.000" in text
        assert check in text
        assert "On a stand-in GPU" in text
    assert ("<p class=good" in timing.to_html()) == (compared and not fault)
