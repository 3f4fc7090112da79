"""How soon the viewer's page of L109 opens and how it scrolls, and the README's screenshot."""

import io
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from common import DATA, FIGURES, LOWDOSE, measure, print_machine
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

import keras_lowdose

SCAN = DATA / "ct/L109_quarter_dose.zip"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
SCREEN = {"width": 1440, "height": 630}
OPENINGS = 3

# One step a frame, as when a key is held down.
SCROLL = """async () => {
  const frame = () => new Promise(requestAnimationFrame);
  const began = await frame();
  for (let step = 0; step < 100; step++) {
    const key = step < 50 ? "ArrowUp" : "ArrowDown";
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    await frame();
  }
  return 100_000 / ((await frame()) - began);
}"""

CREDIT = """() => document.body.insertAdjacentHTML("beforeend", `<small style="position: fixed;
  inset: auto 30% 8px; text-align: center; color: #9aa4b3">Scan: Mayo Clinic and AAPM, 2016 Low Dose
  CT Grand Challenge</small>`)"""


def open_page(browser: Browser, path: Path) -> tuple[Page, float, float]:
    """The page, and the seconds until it shows a slice and until it has them all."""
    page = browser.new_page(viewport=SCREEN)
    began = time.perf_counter()
    page.goto(path.as_uri(), wait_until="commit")
    seconds = []
    for states in ("shown|ready", "ready"):
        page.wait_for_function(f"() => /{states}/.test(document.body?.dataset.state)", timeout=0)
        seconds.append(time.perf_counter() - began)
    return page, *seconds


def press(page: Page, *names: str) -> None:
    for name in names:
        page.get_by_role("button", name=name, exact=True).click()


def save_screenshot(page: Page) -> None:
    """A circle in the liver, and the pointer on a kidney."""
    press(page, "Axial", "Circle")
    page.mouse.move(95, 265)
    page.mouse.down()
    page.mouse.move(111, 265)
    page.mouse.up()
    page.mouse.move(810, 330)
    page.evaluate(CREDIT)
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.save(FIGURES / "viewer.png", optimize=True)


def main(folder: Path) -> None:
    print_machine()
    keras_lowdose.denoise_files(SCAN, folder / "out")
    path = folder / "page.html"
    cost = measure(*LOWDOSE, "view", SCAN, folder / "out", "--out", path)
    print(f"lowdose view: {cost}; the page has {path.stat().st_size / 1e6:.0f} MB")

    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET, chromium_sandbox=os.geteuid() != 0
        )
        openings = []
        for _ in range(OPENINGS):
            for earlier in browser.contexts:
                earlier.close()
            page, *seconds = open_page(browser, path)
            openings.append(seconds)
        first, whole = map(statistics.median, zip(*openings, strict=True))
        print(f"Chromium {browser.version}: first slice in {first:.1f} s, all in {whole:.1f} s")
        for cut in ("Axial", "Coronal", "Sagittal"):
            press(page, cut)
            print(f"{cut}: {page.evaluate(SCROLL):.0f} slices a second")
        save_screenshot(page)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
