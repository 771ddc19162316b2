"""The HTML report, as headless Chromium lays it out."""

import html
import json
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import varjit as vj
from tests.support.workloads import workloads
from varjit._debug.report import MOST_ROWS

CHROMIUM = shutil.which("chromium")
NASTY = "<img src=x onerror=\"document.title='hit'\"> & 'é'"

# Loads the report in a frame, and prints what a function finds there.
HARNESS = """<!DOCTYPE html><meta charset="utf-8"><pre></pre>{frame}<script>
onload = async () => {{
  const inner = frames[0], all = (query) => [...inner.document.querySelectorAll(query)];
  const middle = (element) => {{
    const box = element.getBoundingClientRect();
    return Math.round(box.top + box.height / 2);
  }};
  const click = (link) => new Promise((done) => {{ inner.onhashchange = done; link.click(); }});
  document.querySelector("pre").textContent = JSON.stringify(await (async () => {{ {body} }})());
}};
</script>"""

INSPECTION = """
  const route = [];
  for (const query of ["td.bar a", ":target a[href^='#time']", ":target a[href^='#source']"]) {
    await click(all(query)[0]);
    route.push(all(":target")[0].textContent);
  }
  return {
    route,
    text: inner.document.body.textContent,
    titles: all("[title]").map((element) => element.title),
    tags: [...new Set(all("*").map((element) => element.localName))],
    broken: all("a").filter((link) => !inner.document.getElementById(link.hash.slice(1))).length,
    rows: all(".op").map(middle),
    dots: all("circle").map(middle),
    boxes: all(".kernel").map((box) => [...box.querySelectorAll(".op > :first-child")]
      .map((cell) => cell.textContent)),
    fetched: inner.performance.getEntriesByType("resource").length,
    scrolled: inner.scrollY > 0,
  };
"""


def profiled(folder):
    """With markup in a file's name, a line's text and a kernel's source."""
    path = folder / f"{NASTY}\udcff.py"
    path.write_text(
        "y = vj.exp(x).cumsum(0)  # </code><script>alert(1)</script>\n"
        "z = vj.code({'y': y}, {'z': y}, cpu='/* </pre><b>bold */', zeroed=True)\n"
        "vj.eval((z + y).sum(1))\n"
    )
    x = vj.ones((256, 256), device="cpu")
    vj.eval(x)
    with vj.profile() as profile:
        exec(compile(path.read_text(), str(path), "exec"), {"vj": vj, "x": x})
    return profile


@unittest.skipUnless(CHROMIUM, "no Chromium")
class InABrowser(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.profile = profiled(self.folder)

    def browse(self, frame):
        page = self.folder / "harness.html"
        page.write_text(HARNESS.format(frame=frame, body=INSPECTION), encoding="utf-8")
        options = "headless no-sandbox disable-gpu disable-background-networking dump-dom "
        options += "allow-file-access-from-files virtual-time-budget=5000"
        command = [CHROMIUM, *(f"--{o}" for o in options.split()), f"--user-data-dir={self.folder}"]
        done = subprocess.run(
            [*command, page.as_uri()], capture_output=True, text=True, timeout=120
        )
        return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", done.stdout, re.S)[1]))

    def check(self, found):
        slowest = self.profile.kernels[0]
        box, timing, source = found["route"]
        self.assertRegex(box, rf"^\d+  {slowest.name}")
        self.assertTrue(timing.startswith(slowest.name))
        self.assertEqual(source, slowest.name + slowest.source)
        self.assertEqual((found["broken"], found["fetched"], found["scrolled"]), (0, 0, True))

        self.assertEqual(found["dots"], found["rows"])
        self.assertEqual(found["boxes"], [["exp", "cumsum"], ["code"], ["function", "add", "sum"]])

        for text in (NASTY, "</code><script>alert(1)</script>", "</pre><b>bold"):
            self.assertIn(text, found["text"])
        self.assertIn(f"{self.folder}/{NASTY}\\udcff.py, line 1, in <module>", found["titles"])
        self.assertEqual({"img", "script"} & set(found["tags"]), set())

    def test_a_file(self):
        self.profile.save_html(self.folder / "report.html")
        self.check(self.browse('<iframe src="report.html" width="1000" height="300"></iframe>'))

    def test_in_a_notebook(self):
        frame = self.profile._repr_html_()
        self.assertEqual(frame.count(' sandbox=""'), 1)
        self.check(self.browse(frame.replace(' sandbox=""', ' sandbox="allow-same-origin"')))


class Report(unittest.TestCase):
    def setUp(self):
        self.x = vj.ones((8, 8), device="cpu")
        vj.eval(self.x)

    def test_a_plan(self):
        plan = vj.explain(vj.softmax(self.x @ self.x), target="sm_90")
        text = html.unescape(re.sub("<[^>]*>", "", plan.html()))
        for part in ("2 kernels for sm_90", plan.kernels[1].source, "Apart from 0: matmul has"):
            self.assertIn(part, text)
        self.assertIn("0 kernels", vj.explain(self.x).html())

    def test_every_kind_of_kernel_has_a_box(self):
        for expected, vars in workloads():
            with self.subTest(expected):
                plan = vj.explain(vars, target="sm_90")
                self.assertEqual(plan.html().count('class="row head"'), len(plan.kernels))

    def test_a_huge_graph_is_cut_short(self):
        y = self.x
        for _ in range(2 * MOST_ROWS):
            y = vj.sin(y)
        page = vj.explain(y).html()
        self.assertLess(page.count("<circle"), MOST_ROWS * 1.2)
        self.assertRegex(page, r"\d+ more kernels not drawn")
