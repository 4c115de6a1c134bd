"""The command line as a whole, the direction of imports, and the docs."""

import ast
import json
import re
import shlex
import subprocess
import sys
from dataclasses import fields
from graphlib import TopologicalSorter

import pytest
from conftest import ROOT

import mcnet
import mcnet.cohort.phantoms
from mcnet.cli.parsing import Parser
from mcnet.cohort.phantoms import write_phantoms
from mcnet.config import sizing
from mcnet.config.settings import PredictionSettings, ReadingSettings, Settings
from mcnet.imaging import ReadOptions
from mcnet.methods import METHODS

LAYERS = ["cli", "workflows", "outputs", "experiments", "report", "training", "methods", "data", "inference",
          "networks", "runtime", "config", "cohort", "metrics", "imaging", "storage", "validation",
          "errors"]  # fmt: skip
COMMANDS = ["demo", "suggest", "check", "train", "predict", "measure", "evaluate", "compare", "prepare", "import",
            "export"]  # fmt: skip
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from [node.module] if isinstance(node, ast.ImportFrom) else (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS[:-2])
def test_imports_point_down(layer):
    used = {name for path in (ROOT / "src/mcnet" / layer).glob("*.py") for name in imports(path)}
    assert {name.split(".")[1] for name in used if name.startswith("mcnet.")} <= set(LAYERS[LAYERS.index(layer) :])
    if layer in ("report", "config", "cohort", "metrics", "imaging", "storage"):
        assert not any(name.startswith("torch") for name in used)
    if layer == "training":
        inside = {name.split(".")[2] for name in used if name.startswith("mcnet.methods.")}
        assert inside <= {"choosing", "identity"}


def test_no_two_modules_import_each_other():
    source = ROOT / "src"
    graph = {
        ".".join(path.relative_to(source).with_suffix("").parts): set(imports(path)) for path in source.rglob("*.py")
    }
    assert len(list(TopologicalSorter(graph).static_order())) >= len(graph)


def test_no_help_imports_anything_heavy():
    calls = [["--help"], *([command, "--help"] for command in COMMANDS), ["train", "--method", "bcp", "-h"]]
    code = f"""
import contextlib, sys, mcnet.cli
for call in {calls}:
    with contextlib.suppress(SystemExit):
        mcnet.cli.main(call)
assert not {{'torch', 'numpy', 'pydantic'}} & set(sys.modules)
"""
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert shown.count("usage: mcnet") == len(calls)


def test_check_suggest_measure_and_evaluate_need_no_torch(phantoms, tmp_path):
    code = """
import sys
from mcnet.cli import main
assert main(['check', sys.argv[1], '-o', sys.argv[2], '--minutes', '5', '--device', 'cuda']) == 0
assert main(['suggest', sys.argv[1], '-n', '1']) == 0
assert main(['evaluate', '-i', sys.argv[1] + '/labelsTs', '--truth', sys.argv[1]]) == 0
assert main(['measure', '-i', sys.argv[1], '--masks', sys.argv[1] + '/labelsTr', '-o', sys.argv[2] + '/t.csv']) == 0
assert 'torch' not in sys.modules
"""
    outcome = subprocess.run([sys.executable, "-c", code, phantoms, tmp_path], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr


def test_trains_help_starts_with_ten_flags(run, capsys):
    with pytest.raises(SystemExit, match="0"):
        run("train", "--help")
    first = capsys.readouterr().out.partition("Further options")[0]
    assert re.findall(r"^  (?:-o, )?--([a-z]+)", first, re.MULTILINE) == [
        "output", "minutes", "steps", "folds", "resume", "from", "labelled", "unlabelled", "device", "method",
    ]  # fmt: skip


@pytest.mark.parametrize("method", METHODS)
def test_help_shows_every_setting(method, run, capsys):
    with pytest.raises(SystemExit, match="0"):
        run("train", "--method", method, "--help")
    shown = capsys.readouterr().out
    assert all(f"--{field.name.replace('_', '-')}" in shown for field in fields(METHODS[method]))
    assert all(f"--{name.replace('_', '-')}" in shown for name in Settings.__annotations__)
    assert "duwm (a reconstruction)" in shown


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method mcent", "Did you mean 'mcnet'"),
        ("--recipe papre", "Did you mean 'paper'"),
        ("--steps 5 --minutes 1", "not both"),
        ("--steps 0", "steps must"),
        ("--minutes nan", "minutes must"),
        ("--seed -1", "seed must"),
        ("--labelled 99", "have 4 masks"),
        ("--patch 15 16 16", "multiple of"),
        ("--patch 8 8 8 --labelled-patches 1 --recipe paper", "multiple of"),
        ("--temperature 0", "temperature"),
        ("--device cuda:7", "cuda:7"),
        ("--device gpu", "cpu, cuda"),
        ("--folds 1", "at least 2"),
        ("--schedule cosin", "Did you mean 'cosine'"),
        ("--minuts 1", "Did you mean '--minutes'"),
        ("--steps many", "invalid int"),
        ("--method nowhere:Mine", "cannot be imported"),
        ("--method mcnet.methods:MCNett", "Did you mean 'MCNet'"),
        ("--structures wal", "no mask names its structures"),
    ],
)
def test_a_bad_setting_gets_one_message(flags, message, phantoms, tmp_path, run):
    outcome = run("train", phantoms, "-o", tmp_path / "run", *flags.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert not (tmp_path / "run").exists()


def test_flags_reach_the_method_and_the_recipe(phantoms, tmp_path, run):
    flags = (
        "--recipe=authors --minutes 0.002 --patch 32 16 16 --width 2 --detach --no-quarter-turns --no-predict --json"
    )
    settings = run("train", phantoms, "-o", tmp_path, *flags.split(), "--decoders", "nearest", "nearest").json[
        "settings"
    ]
    expected = {
        "steps": None,
        "schedule": "constant",
        "detach": True,
        "quarter_turns": False,
        "decoders": ["nearest"] * 2,
    }
    assert {name: settings[name] for name in expected} == expected


def test_demo(tmp_path, run):
    outcome = run("demo", "-o", tmp_path, "--minutes", 0.02, "--json")
    assert "synthetic" in outcome.err
    assert len(outcome.json["cases"]) == 6
    assert all((tmp_path / name).exists() for name in ("overlay.png", "run/report.html", "held_out/volumes.csv"))


def test_the_speed_benchmarks_baseline_agrees_with_the_tuned_path(phantoms):
    sys.path.insert(0, str(ROOT / "benchmarks"))
    import speed

    root = phantoms.parent / "binary"
    for number in range(5):
        scan, mask = mcnet.cohort.phantoms.phantom(number, (24, 20, 18))
        scan.save(root / ("imagesTr" if number else "imagesTs") / f"{number}.nii")
        mcnet.Volume(mask.voxels % 2, mask.grid).save(root / ("labelsTr" if number else "labelsTs") / f"{number}.nii")
    cohort, device = speed.valid_cohort(root, ReadOptions(), 2), speed.choose_device("cpu")
    flags = {"width": 16, "patch": (32, 16, 16), "precision": "float32"}
    for plain, tuned in speed.time_step(cohort, device, flags)["losses"]:
        assert tuned == pytest.approx(plain, rel=1e-3)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = (line.strip() for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("mcnet ")]


def test_the_tutorial_and_the_python_reference_run(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    write_phantoms(tmp_path / "cohort", 5, 2, 2, (16, 16, 16))
    for old, new in (
        ("imagesTr", "cohort/images"),
        ("labelsTr", "cohort/labels"),
        ("imagesTs", "new_scans"),
        ("labelsTs", "true_masks"),
    ):
        (tmp_path / "cohort" / old).rename(new)
    (tmp_path / "scan.nii.gz").write_bytes(next((tmp_path / "new_scans").iterdir()).read_bytes())
    monkeypatch.setitem(sizing.DEFAULT_STEPS, "cpu", 3)
    for command in commands(ROOT / "docs/tutorial.md"):
        assert run(*command).status == 0, command
    for block in blocks(ROOT / "docs/reference.md", "python"):
        exec(block.replace("steps=2000", "steps=3"), {})
    assert json.loads((tmp_path / "run/model.json").read_text())["format"] == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_documented_command_parses_and_every_link_leads_somewhere(page, monkeypatch, run):
    class Parsed(BaseException):
        pass

    def parse_only(*arguments, parse=Parser.keywords):
        parse(*arguments)
        raise Parsed

    monkeypatch.setattr(Parser, "keywords", parse_only)
    monkeypatch.chdir(ROOT / "examples")
    for command in commands(page):
        with pytest.raises(Parsed):
            run(*command)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_reference_names_every_option():
    text = (ROOT / "docs/reference.md").read_text()
    names = [
        name.replace("_", "-")
        for kind in (Settings, ReadingSettings, PredictionSettings)
        for name in kind.__annotations__
    ]
    assert [name for name in names if name not in text] == []


def test_the_docs_tables_are_those_of_the_records():
    assert subprocess.run([sys.executable, ROOT / "benchmarks/tables.py", "--check"]).returncode == 0


def test_the_python_reference_is_that_of_the_docstrings():
    assert subprocess.run([sys.executable, ROOT / "scripts/python_reference.py", "--check"]).returncode == 0
