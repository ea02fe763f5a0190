"""The HTML page, in Chromium with no network."""

import shutil
import time

import numpy as np
import pytest

import mempool

pytest.importorskip("plotly")

MARKUP = "</script><!--<b>$title</b><img src=x onerror='window.ran=1'>"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser, tmp_path):
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request))

    def load(trace):
        trace.write_html(tmp_path / "run.html")
        page.goto((tmp_path / "run.html").as_uri())
        return page

    yield load
    page.close()
    assert problems == []


@pytest.mark.linux
def test_the_page_zooms_sorts_folds_and_shows_source(open_page):
    kept = []
    with mempool.trace() as trace:
        for name, megabytes in (("middle", 2), ("heavy", 5), ("light", 1)):
            with mempool.span(name):
                kept.append(np.ones(megabytes * 2**17))
    page = open_page(trace)
    assert "blocks in host memory: peak 8.00 MiB" in page.inner_text("header")
    legend = page.locator(".timeline .legendtext").all_text_contents()
    assert legend == ["live", "reserved", "resident"]
    assert "ones numeric.py" in page.text_content(".flame")

    width = "document.querySelector('.timeline').layout.xaxis.range.reduce((a, b) => b - a)"
    whole = page.evaluate(width)
    area = page.locator(".timeline .nsewdrag")
    area.drag_to(
        area, source_position={"x": 200, "y": 90}, target_position={"x": 400, "y": 90}, force=True
    )
    page.wait_for_function(f"() => {width} < {whole / 2}")

    names = page.locator("#tree tbody td:first-child > :first-child")
    page.click("#tree th:has-text('peak')")
    assert names.all_text_contents() == ["trace", "heavy", "middle", "light"]
    page.click("#tree th:has-text('peak')")
    assert names.all_text_contents() == ["trace", "light", "middle", "heavy"]
    names.first.click()
    assert names.all_text_contents() == ["trace"]

    page.locator("summary").first.click()
    assert "kept.append(np.ones" in page.locator("mark").first.inner_text()


def test_dragging_lists_what_grew_in_that_stretch(open_page):
    with mempool.trace() as trace:
        time.sleep(0.1)
        early = np.ones(2**20)
        time.sleep(0.5)
        late = np.ones(2**21)
        time.sleep(0.2)
    page = open_page(trace)
    area = page.locator(".timeline .nsewdrag")
    width = area.bounding_box()["width"]
    start, end = ({"x": width * share, "y": 90} for share in (0.45, 0.98))
    area.drag_to(area, source_position=start, target_position=end, force=True)
    [row] = page.locator(".grew tr").all_inner_texts()
    assert "late = np.ones" in row and "16." in row and late.nbytes == 2 * early.nbytes
    area.dblclick(force=True)
    page.wait_for_selector(".grew tr", state="detached")


def test_a_search_finds_rows_beyond_those_first_shown(open_page):
    with mempool.trace() as trace, mempool.span("outer"), mempool.span("inner"):
        kept = [eval(compile(f"np.empty({99 - n})", f"part{n}.py", "eval")) for n in range(50)]
    page = open_page(trace)
    rows = page.locator("table.figures").first.locator("tbody tr:visible")
    assert rows.count() == 20
    page.fill("#search", "PART47 module")
    assert rows.count() == 1 and "part47.py:1" in rows.inner_text()
    page.fill("#search", "inner")
    assert rows.count() == 0 and page.locator("#tree tbody tr").count() == 1
    page.fill("#search", "")
    page.locator("caption button").first.click()
    assert rows.count() >= len(kept)


def test_names_and_paths_stay_text(open_page):
    code = compile("np.empty(2**18)", "<b>path", "eval").replace(co_name=MARKUP)
    with mempool.trace(MARKUP) as trace, mempool.span(MARKUP) as span:
        span.attach(MARKUP, eval(code))
    page = open_page(trace)
    assert page.title() == f"{MARKUP} - mempool"
    assert page.locator("#tree td > :first-child").all_text_contents() == [MARKUP] * 3
    assert f"{MARKUP} <b>path:1" in page.text_content(".flame")
    assert page.evaluate("window.ran") is None and page.locator("img, b").count() == 0


def test_an_empty_trace_has_a_page(open_page):
    with mempool.trace() as trace:
        pass
    assert "No arrays were allocated" in open_page(trace).inner_text("header")


def test_a_large_trace_gives_a_small_page_that_keeps_the_heaviest_span(tmp_path):
    with mempool.trace() as trace:
        for step in range(12_000):
            with mempool.span(f"step {step}."):
                np.empty(10**6 if step == 11_111 else 1)
    trace.write_html(tmp_path / "run.html")
    page = (tmp_path / "run.html").read_bytes()
    assert len(page) < 10 * 2**20 and b'"name":"step 11111."' in page
