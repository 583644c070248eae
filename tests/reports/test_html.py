import re
import shutil
import subprocess

import pytest

from headcheck.reports import html

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = '"><img src=x id="planted"></pre><script>document.title="ran"</script>'


@pytest.fixture
def full_of_markup(report):
    report.path = report.components[0].name = report.components[0].problem = report.components[0].builder = MARKUP
    report.checks[1].id = report.checks[1].reason = report.ignored[0].name = MARKUP
    report.sources["gpt.py"] += f"# {MARKUP}\n"
    for field in ("message", "component", "snippet", "evidence", "rule"):
        setattr(report.findings[0], field, MARKUP)
    return report


def test_the_finding_stands_beside_its_marked_line(report):
    [marked] = re.findall(r'<span class="line here">(.*?)<span class="line">', html.page([report]))
    assert re.sub("<.*?>", "", marked).split() == ["5", "hide", "=", "ones.triu(2)"]


def test_heatmaps_frame_the_leak_and_show_nan(report):
    page = html.page([report])
    assert re.findall("<figcaption>(.*?)<", page) == ["Yours", "Expected", "Difference"]
    assert re.findall(r'class="[^"]*leak"[^>]*>(.*?)<', page) == ["0.40"]
    assert ">NaN<" in page and ">-0.40<" in page


def test_their_text_stays_text_and_nothing_is_fetched(full_of_markup, clean):
    page = html.page([full_of_markup, clean])
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|<img|<link|url\(|https?:", page)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_browser_draws_the_leak_in_red(full_of_markup, tmp_path):
    image = pytest.importorskip("PIL.Image")
    (tmp_path / "page.html").write_text(html.page([full_of_markup]), encoding="utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    flags += [
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--screenshot={tmp_path / 'a.png'}",
        "--window-size=1200,1200",
    ]
    command = [CHROMIUM, *flags, (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    assert "<title>headcheck: " in dom and not re.search(r"<(img|script)", re.sub(r'title="[^"]*"', "", dom))
    colours = {colour: pixels for pixels, colour in image.open(tmp_path / "a.png").convert("RGB").getcolors(2**24)}
    assert colours.get((0xE5, 0x12, 0x1F), 0) > 200


def test_heatmaps_without_a_leak_claim_none(report):
    report.findings[0].heatmaps.theirs = [[1.0, 0.0], [0.5, 0.5]]
    page = html.page([report])
    assert ">0.20<" in page and "red frame" not in page
