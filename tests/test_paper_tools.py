import re
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from PIL import Image

from benchmarks import convert_stanford, paper
from tests.model.scenes import scene

ROOT = Path(__file__).parent.parent


def test_the_published_stanford_form_becomes_a_report(tmp_path, monkeypatch):
    source, data = tmp_path / "published", tmp_path / "data"
    for folder in ("images", "labels"):
        (source / folder).mkdir(parents=True)
    for number in range(5):
        image, mask = scene(number, (64, 96))
        Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(source / f"images/{number}.jpg")
        regions = np.array([0, 2, 7])[mask]
        regions[0] = -1
        np.savetxt(source / f"labels/{number}.regions.txt", regions, "%d")

    def convert():
        return CliRunner().invoke(convert_stanford.main, [str(source), str(data)])

    assert convert().exit_code == 0
    assert_array_equal(Image.open(data / "test/masks/4.png"), np.where(regions < 0, 255, regions))
    assert [path.name for path in (data / "test/images").iterdir()] == ["4.jpg"]
    assert "exists" in convert().output

    names = ["dependency-tree", "mesh, mixture"]
    monkeypatch.setattr(paper, "VARIANTS", {name: paper.VARIANTS[name] for name in names})
    arguments = ["--data", str(data), "-o", str(tmp_path / "out"), "--block", "8"]
    result = CliRunner().invoke(paper.main, arguments)
    assert result.exit_code == 0, result.output
    row = next(line for line in result.stdout.splitlines() if line.startswith("mesh, mixture"))
    assert float(row.split()[3]) > 95
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("<img") == page.count('src="data:image/') == 7


def test_the_examples_of_the_field_run():
    page, names = (ROOT / "docs/field.md").read_text(), {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert names["posterior"].exact
    assert names["exact"].probabilities.shape == (120, 2)


def test_the_map_of_the_papers_names_real_tests_and_code():
    page = (ROOT / "docs/papers.md").read_text()
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert [n for n in re.findall(r"`(test_\w+)`", page) if f"def {n}(" not in tests] == []
    for name in re.findall(r"`((?:field|features|model|priors|training)\.[\w.]+)`", page):
        assert resolve_name(f"hmfseg.{name}")
