"""The report in a browser, with 13 classes and names that would be markup."""

import json
import re
import shutil
from dataclasses import replace
from itertools import combinations

import forms
import numpy as np
import pytest
from forms import AFFINE, SHAPE, nifti
from playwright.sync_api import expect, sync_playwright
from skimage.color import deltaE_ciede2000, rgb2lab

import mcnet
from mcnet.imaging.exports import class_colour
from mcnet.report.page import Report, write_report
from mcnet.report.viewer import viewer_file, write_viewer
from mcnet.report.views import UNCERTAINTY_COLOUR, View

HOSTILE = "<img src=x onerror=alert(1)> $\\frac$ '"
CLASSES = [HOSTILE, "</script>", *(f"inferior_vena_cava_{number}" for number in range(11))]
BLOCKS = np.zeros(SHAPE, np.uint8)
for number in range(13):
    x, y = divmod(number, 4)
    BLOCKS[4 + 8 * x : 11 + 8 * x, 4 + 10 * y : 13 + 10 * y, 6:16] = number + 1


def scan(seed):
    return (np.random.default_rng(seed).normal(200, 10, SHAPE) + 30.0 * BLOCKS).astype(np.int16)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    for seed, name in enumerate(["a", "z9", "z10", "<b onclick=x>&amp;", "a_very_long_name_" * 6]):
        nifti(root / f"data/images/{name}.nii", scan(seed))
    forms.dicom(root / "data/images/series", scan(8), name="Phantom^Private{}.dcm".format)
    for path, voxels in (("labels/a", BLOCKS), ("imagesTs/t", scan(9)), ("labelsTs/t", BLOCKS)):
        nifti(root / f"data/{path}.nii", voxels)
    labels = {name: value for value, name in enumerate(CLASSES, 1)}
    (root / "data/dataset.json").write_text(json.dumps({"labels": labels}))
    run = root / 'my "run" <1>'
    mcnet.train(root / "data", run, steps=3, patch=(8, 16, 16))

    # So that the viewer has a known mask to show, on a scan that is stored from head to foot.
    result = json.loads((run / "details/z9.json").read_text())["result"]
    voxels, affine = forms.reoriented(np.stack([scan(1), BLOCKS], -1), (0, 1, 2), (1, 1, -1))
    grid = mcnet.Grid(SHAPE, affine)
    volumes = [mcnet.Volume(part, grid) for part in (voxels[..., 0], voxels[..., 1], voxels[..., 1] / 20)]
    write_viewer(viewer_file(run, "z9"), mcnet.CaseResult(**result), View.of(volumes[0], volumes[1:2], volumes[2]))
    return run / "report.html"


@pytest.fixture
def page(report):
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("Chromium is not on the PATH")
    trouble = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1366, "height": 768})
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("request", lambda sent: sent.url.startswith(("data:", "blob:", "file:")) or trouble.append(sent.url))
        page.goto(report.as_uri())
        yield page
    assert trouble == []


def column(page, number):
    return page.locator(f"#cases tr:visible td:nth-child({number})").all_inner_texts()


def test_the_table_sorts_and_filters_and_text_stays_text(page, report):
    assert not any(field in report.read_text() for field in ("Private", "PRIVATE-123", "19700101"))
    assert "not a medical device" in page.inner_text("header")
    assert re.search(r'my "run" <1>, \d{4}-\d\d-\d\d', page.inner_text("h1"))
    assert HOSTILE in page.inner_text("#cases thead")
    assert column(page, 1) == ["1", "2", "3", "4", "5"]
    page.click("#cases th:nth-child(2)")
    assert column(page, 2)[2:] == ["series", "z9", "z10"]
    for descending in (False, True):
        page.click("#cases th:nth-child(4)")
        assert column(page, 4) == sorted(column(page, 4), key=float, reverse=descending)
    page.fill("#filter", "Z1")
    assert (column(page, 2), page.locator("article:visible").count()) == (["z10"], 1)


@pytest.mark.parametrize("width", [1366, 683])
def test_rows_are_low_and_keep_name_and_flags_in_view(page, width):
    page.set_viewport_size({"width": width, "height": 768})
    page.locator("#cases tbody td").last.scroll_into_view_if_needed()
    assert page.locator(".scroll").evaluate("box => box.scrollLeft") > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for row in page.locator("#cases tbody tr").all():
        name, flags, last = (row.locator("td").nth(number).bounding_box() for number in (1, 2, -1))
        assert name["height"] < 35
        assert 0 < name["x"] < name["x"] + name["width"] <= flags["x"] + 1
        assert flags["x"] + flags["width"] <= last["x"] < width


def test_nothing_is_cut_on_a4(page):
    printable = round(190 / 25.4 * 96)
    page.set_viewport_size({"width": printable, "height": 1000})
    page.emulate_media(media="print")
    cut = page.evaluate(
        """width => [...document.querySelectorAll("section *")]
            .filter(one => one.getBoundingClientRect().right > width ||
                           one.clientWidth && one.scrollWidth > one.clientWidth + 1)
            .map(one => one.outerHTML.slice(0, 80))""",
        printable,
    )
    assert cut == []
    assert page.locator("#cases th .swatch:visible").count() == 13
    assert page.locator("#cases tbody tr").first.locator("td:visible").count() == 4 + 13
    assert page.pdf(prefer_css_page_size=True).count(b"/MediaBox [0 0 59") > 1


def test_the_viewer(page, report, tmp_path):
    assert len(list(report.parent.glob("viewer/*.js"))) == page.locator("button.open").count() == 5
    page.set_viewport_size({"width": 700, "height": 600})
    page.locator("article[data-case=z9] button").click()
    viewer = page.locator("#viewer:not(.waiting)")
    viewer.wait_for(timeout=90_000)
    # The blocks begin on the 7th of 24 slices from the feet.
    assert "Axial, 18 of 24" in viewer.inner_text()
    canvas = viewer.locator("canvas")

    def changes(act):
        before = canvas.screenshot()
        act()
        return canvas.screenshot() != before

    box = canvas.bounding_box()
    left, top, width, height = page.evaluate("viewer.screenSlices.find(one => !one.axCorSag).leftTopWidthHeight")
    # The patient's right is on the left, and the front at the top: this is the voxel (16, 18).
    page.mouse.move(box["x"] + left + width / 2 + 3.5 / 48 * height * 0.8 / 1.1, box["y"] + top + 29.5 / 48 * height)
    expect(viewer.locator("output")).to_have_text(CLASSES[BLOCKS[16, 18, 6] - 1])
    page.mouse.wheel(0, -100)
    expect(viewer).to_contain_text(re.compile("Axial, 1[79] of 24"))
    assert changes(lambda: viewer.get_by_label("</script>").uncheck())
    assert changes(lambda: viewer.get_by_label("Uncertainty").check())
    assert changes(lambda: viewer.get_by_label("Brightness").fill("1"))
    assert changes(lambda: viewer.get_by_label("Zoom").fill("2"))

    page.goto(shutil.copy(report, tmp_path / "mailed.html").as_uri())
    page.locator("button.open").first.click()
    expect(page.locator("[role=status]")).to_contain_text("beside its own viewer folder")


def test_a_large_cohort_shows_its_first_rows_and_all_the_rest_on_request(page, report, tmp_path):
    one = mcnet.CaseResult(**json.loads((report.parent / "details/z9.json").read_text())["result"])
    results = [replace(one, name=f"</noscript>{number}") for number in range(130)]
    card = mcnet.load(report.parent).card
    write_report(tmp_path / "large.html", Report(card.classes, card.training, {}, [], results, [], None))
    page.goto((tmp_path / "large.html").as_uri())
    assert len(column(page, 1)) == 100
    page.fill("#filter", ">129")
    assert (column(page, 2), page.locator("article:visible").count()) == (["</noscript>129"], 1)
    page.fill("#filter", "")
    page.emulate_media(media="print")
    assert len(column(page, 1)) == page.locator("article").count() == 130
    page.emulate_media(media="screen")
    page.click("#all")
    assert len(column(page, 1)) == 130


def test_no_two_of_16_classes_look_alike_nor_like_the_uncertainty():
    colours = rgb2lab(np.array([*map(class_colour, range(16)), UNCERTAINTY_COLOUR]) / 255)
    assert min(deltaE_ciede2000(*pair) for pair in combinations(colours, 2)) > 15


def test_a_scan_with_a_few_very_bright_voxels_is_not_shown_black():
    voxels, grid = scan(0).astype(np.float32), mcnet.Grid(SHAPE, AFFINE)
    voxels[:2], voxels[-2:] = 9000, 0
    view = View.of(mcnet.Volume(voxels, grid), [mcnet.Volume(BLOCKS, grid)], cropped=False)
    assert np.median(view.grey) > 40
