"""Run the command on awkward names, and open what it writes in other programs.

    python -m validation.viewers OUT [--chromium PATH] [--figtree PATH] [--loganalyser PATH]

It needs Playwright for Python, which drives Chromium. LogAnalyser comes with BEAST, and reads the
logs that Tracer does. Screenshots are left in OUT. It stops at the first check that fails.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpyro_phylo as phylo

NAMES = [
    "O'Brien's frog",
    'say "hello"',
    "<script>document.title='x'</script>",
    "<img src=x onerror=alert(1)>",
    "$x^2$ and $",
    "=SUM(A1,A2)",
    "a, b (c): d; e",
    "[&rate=1]",
    "Ñandú & 鳥",
    "</text></svg>",
]


def run(out):
    rows = phylo.read_alignment(Path(__file__).parents[1] / "examples/simulated.fasta").sequences()
    named = dict(zip(NAMES, (row[:200] for row in rows.values()), strict=False))
    phylo.write_alignment(phylo.Alignment.from_sequences(named), path := out / "<b>'.fasta")
    options = "--out", out, "--overwrite", "--clock-rate=0.01", "--clock=relaxed"
    command = sys.executable, "-m", "numpyro_phylo.cli", "run", path, *options
    subprocess.run(command, check=True)


def check_report(out, chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page, events = driver.chromium.launch(executable_path=chromium).new_page(), []
        for kind in "console", "dialog", "pageerror", "request":
            page.on(kind, events.append)
        page.goto(address := (out / "report.html").resolve().as_uri())
        assert all(getattr(x, "url", "").startswith((address, "data:")) for x in events), events
        assert page.title() == "<b>'.fasta"
        assert set(NAMES) <= set(page.locator("svg text").all_text_contents())
        assert not page.locator("script, img, b").count()
        for width in 1100, 390:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.screenshot(path=out / f"report-{width}.png", full_page=True)


def check_figtree(out, figtree):
    for name in "summary", "trees":
        command = figtree, "-graphic", "SVG", out / f"{name}.nex", out / f"{name}.svg"
        subprocess.run(command, check=True, capture_output=True)
        texts = set(ElementTree.parse(command[-1]).getroot().itertext())
        assert set(NAMES) <= texts, set(NAMES) - texts


def check_logs(out, loganalyser):
    command = loganalyser, "-burnin", "0", out / "chain1.log"
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    rows = {line.split()[0]: line.split()[1:] for line in lines if line.strip()}
    for name, values in phylo.read_logs(out / "chain1.log", 0).samples.items():
        assert abs(float(rows[name][0]) - values.mean()) < 1e-4 * max(abs(values.mean()), 1), name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    for program in "chromium", "figtree", "loganalyser":
        parser.add_argument(f"--{program}", default=shutil.which(program))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    run(options.out)
    check_report(options.out, options.chromium)
    check_figtree(options.out, options.figtree)
    check_logs(options.out, options.loganalyser)
    print("Chromium, FigTree and LogAnalyser read them all.")


if __name__ == "__main__":
    main()
