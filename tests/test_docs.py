"""Runs the examples of the README and the docs.

A page's blocks run in order and share their variables, in a folder that holds a small
`model.onnx` from `x` [N, 3, 95, 95] to `y`. Of a shell block, the `ortact` commands run.
A block that follows the line `<!-- needs a GPU -->` runs only with `--cuda`.
"""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest

import ortact
from models import networks
from ortact import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^(?P<gpu><!-- needs a GPU -->\n+)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S
)


def ortact_commands(script):
    for line in script.replace("\\\n", " ").splitlines():
        for command in line.split("&&"):
            program, *arguments = shlex.split(command, comments=True) or [""]
            if Path(program).name == "ortact":
                yield arguments


@pytest.fixture(scope="module")
def model():
    return networks.build("alexnet", "exported", small=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, model, tmp_path, monkeypatch, pytestconfig):
    monkeypatch.chdir(tmp_path)
    ortact.save(model, "model.onnx")
    example = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", example)  # onnxscript looks a script's module up
    text = page.read_text()
    for block in BLOCK.finditer(text):
        if block["gpu"] and not pytestconfig.getoption("--cuda"):
            continue
        if block["language"] == "python":
            earlier_lines = "\n" * text.count("\n", 0, block.start("code"))
            exec(compile(earlier_lines + block["code"], page, "exec"), vars(example))
        elif block["language"] == "sh":
            for arguments in ortact_commands(block["code"]):
                assert cli.main(arguments) == 0, arguments


@pytest.mark.parametrize("page", [*PAGES, ROOT / "models/README.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    targets = re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
