import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT

import mcnet
import mcnet.cohort.phantoms
from mcnet.cohort.benchmarks import LA_TEST, PANCREAS_TEST, PANCREAS_TRAINING, recognise
from mcnet.experiments import tables
from mcnet.experiments.records import AS_TRAINED, Cell, Protocol, Record, read_records
from mcnet.experiments.studies import STUDIES

QUICK = ("--steps", 3, "--width", 4)
PROTOCOL = Protocol("0", "la", "paper", {}, "voxel", "")


def record(method, seed, dice, protocol=PROTOCOL):
    scores = {AS_TRAINED: {f"case{n}": {"atrium": [value, value / 2, 4.0, 1.0]} for n, value in enumerate(dice)}}
    cell = Cell(protocol, method, {}, 8, seed)
    unused = {"masks": "", "reconstruction": False, "training": {}, "versions": {}, "postprocessing": "none"}
    return Record(
        name=cell.name, cell=cell, data_name="la", cost={AS_TRAINED: [5, 6]}, scores=scores, confidence={}, misses=0,
        **unused,
    )  # fmt: skip


RECORDS = [
    record("supervised", 0, [0.7, 0.8]),
    record("supervised", 1, [0.8, 0.9]),
    record("mcnet", 0, [0.8, 0.8]),
    record("mcnet", 1, [0.9, 0.9]),
]


def test_a_table_by_hand():
    table = tables.make_table("50% & more_", PROTOCOL, STUDIES[1].rows, RECORDS, ["dap"])
    ours = next(line for line in table.lines if line["method"] == "MC-Net")
    found = [ours[name] for name in ("dice", "dice_sd", "gain", "gain_low", "gain_high", "published_dice")]
    assert found == pytest.approx([85, np.std([80, 90], ddof=1), 5, 0, 10, 87.71])
    assert "| MC-Net | 8 | 2 | 85.00 ± 7.07 |" in tables.markdown(table)
    assert "| DAP (reconstruction) | 8 |  | not run |" in tables.markdown(table)
    assert r"50\% \& more\_" in tables.latex(table)
    assert r"85.00 $\pm$ 7.07" in tables.latex(table)


@pytest.mark.parametrize("change", [{"changes": {"steps": 10}}, {"benchmark": None}, {"recipe": "auto"}])
def test_another_protocol_gets_neither_our_records_nor_the_published_figures(change):
    table = tables.make_table("", replace(PROTOCOL, **change), STUDIES[1].rows, RECORDS, [])
    assert {(line["dice"], line["published_dice"]) for line in table.lines} == {(None, None)}


def test_the_studies_hold_the_papers_figures():
    source = ROOT.parent / "shared" / "published.csv"
    if not source.exists():
        pytest.skip("the table of published figures is not beside the checkout")
    theirs = {
        (int(row[0][-1]), row[2], int(row[3])): tuple(map(float, row[5:9]))
        for row in csv.reader(source.read_text().splitlines())
        if row[0].startswith("MC-Net paper")
    }
    ours = {
        (n, row.label, count): found
        for n, study in STUDIES.items()
        for row in study.rows
        for count, found in row.published.items()
    }
    assert ours == theirs


def test_only_the_published_splits_are_recognised():
    training = [f"{number:020d}" for number in range(80)]
    assert [recognise(names, LA_TEST) for names in (training, training[::-1], training[1:])] == ["la", None, None]
    assert (
        recognise(*([f"image{n:04d}" for n in numbers] for numbers in (PANCREAS_TRAINING, PANCREAS_TEST))) == "pancreas"
    )


def test_compare_runs_skips_merges_and_keeps_protocols_apart(phantoms, tmp_path, run):
    here, there = tmp_path / "here", tmp_path / "there"
    command = ("compare", phantoms, "--labelled", 2, *QUICK, "--json", "-o")
    assert len(run(*command, here, "--time-limit", 0).json["not_run"]) == 2
    assert "2 run(s) to do: about" in run(*command, here).err
    assert "to do" not in run(*command, here).err
    run(*command, there, "--seeds", 1)
    merged = run(*command, here, "--seeds", 0, 1, "--merge", there)
    assert "to do" not in merged.err
    assert [(line["method"], line["seeds"]) for line in merged.json["tables"][0]["lines"]] == [
        ("supervised", 2),
        ("mcnet-st", 2),
    ]

    first = read_records(here / "records")[0]
    mcnet.predict(here / "runs" / first.name, phantoms, tmp_path / "out")
    separately = mcnet.evaluate(tmp_path / "out", phantoms).cases
    recorded = {case: row["wall"][0] for case, row in first.scores[AS_TRAINED].items()}
    assert recorded == pytest.approx({case: row["wall"].dice for case, row in separately.items()}, abs=1e-5)
    assert len(run(*command, here, "--methods", "supervised", "--learning-rate", 0.1).json["tables"]) == 2
    assert all((here / name).exists() for name in ("results.md", "results.tex", "results.csv", "figures/methods.png"))


def test_timed_runs_with_and_without_bfloat16_never_share_a_row(phantoms, tmp_path, monkeypatch):
    for seed, has_bfloat16 in enumerate((False, True)):
        monkeypatch.setattr("mcnet.runtime.devices.has_fast_bfloat16", lambda _, answer=has_bfloat16: answer)
        done = mcnet.compare(phantoms, tmp_path, methods=["supervised"], seeds=[seed], minutes=0.002, width=2)
    assert [("CPU with bfloat16" in table.title, table.lines[0]["seeds"]) for table in done.tables] == [
        (True, 1),
        (False, 1),
    ]


def test_scored_cases_may_not_be_trained_on(phantoms, tmp_path):
    with pytest.raises(mcnet.Refusal, match=r"phantom_01.*trained on"):
        mcnet.compare(phantoms, tmp_path, labelled=[2], cases=["phantom_01", "phantom_03"], steps=1)
    done = mcnet.compare(phantoms, tmp_path, methods=["supervised"], labelled=[2], cases=["phantom_03"], steps=1)
    assert done.not_run == []
    assert list(read_records(tmp_path / "records")[0].scores[AS_TRAINED]) == ["phantom_03"]


def test_studies_share_their_runs_and_draw_the_papers_figures(tmp_path):
    mcnet.cohort.phantoms.write_phantoms(tmp_path / "data", 9, 0, 1, (16, 16, 16))
    options = {"steps": 2, "patch": (32, 16, 16), "width": 2}
    third = mcnet.compare(tmp_path / "data", tmp_path / "out", study=3, labelled=[8, 9], **options).tables[0]
    lines = {line["method"]: line for line in third.lines}
    assert lines["V-Net"]["parameters"] == lines["Decoder A"]["parameters"] < lines["Decoder B"]["parameters"]
    assert lines["Decoder B"]["macs"] < lines["MC-Net"]["macs"]
    second = mcnet.compare(tmp_path / "data", tmp_path / "out", study=2, labelled=[8], **options).tables[0]
    assert second.lines[-1]["dice"] == lines["MC-Net"]["dice"]
    assert len(read_records(tmp_path / "out/records")) == 3 + 5
    assert {path.stem for path in (tmp_path / "out/figures").iterdir()} == {"methods", "uncertainty", "decoders"}


def test_results_from_before_a_mask_was_corrected_are_not_passed_off_as_new(phantoms, tmp_path):
    data, options = shutil.copytree(phantoms, tmp_path / "data"), {"methods": ["supervised"], "steps": 1}
    mcnet.compare(data, tmp_path / "out", **options)
    shutil.copy(data / "labelsTr/phantom_00.nii.gz", data / "labelsTr/phantom_01.nii.gz")
    with pytest.raises(mcnet.Refusal, match="other masks"):
        mcnet.compare(data, tmp_path / "out", mask_grid="adopt", **options)


def test_a_table_of_subsets_and_a_control_by_hand():
    def run(dice, **cell):
        made = record("mcnet", 0, dice)
        return replace(made, cell=replace(made.cell, **cell))

    records = [
        run([0.8, 0.9]),
        run([0.6, 0.7], subset=1),
        run([0.7, 0.7], control=True),
        run([0.6, 0.5], subset=1, control=True),
        run([0.1, 0.1], subset=2, control=True),
    ]
    table = tables.make_table("", PROTOCOL, tables.rows_of([one.cell for one in records]), records, [])
    ours, control = table.lines
    assert (ours["subsets"], ours["seeds"], ours["dice_by_subset"]) == (2, 1, "85.00 65.00")
    # The third subset has no partner, so it is left out of the gain.
    found = [ours[name] for name in ("dice", "control_gain", "control_gain_low", "control_gain_high")]
    assert found == pytest.approx([75, 12.5, 5, 20])
    assert (control["method"], control["control_gain"], ours["published_dice"]) == ("mcnet (control)", None, None)
    assert len({one.cell.name for one in records}) == 5


def test_subsets_take_other_masks_and_bring_their_control(phantoms, tmp_path, run):
    command = ("compare", phantoms, "-o", tmp_path, "--methods", "supervised", "mcnet", "--labelled", 2, *QUICK)
    lines = run(*command, "--subsets", 0, 1, "--json").json["tables"][0]["lines"]
    assert [(line["method"], line["subsets"]) for line in lines] == [
        ("supervised", 2), ("mcnet", 2), ("mcnet (control)", 2),
    ]  # fmt: skip
    assert [line["unlabelled_used"] > 0 for line in lines] == [False, True, False]
    for one in read_records(tmp_path / "records"):
        labelled = json.loads((tmp_path / "runs" / one.name / "cases.json").read_text())["labelled"]
        assert labelled == [f"phantom_0{2 * one.cell.subset + number}" for number in range(2)]
    assert "to do" not in run(*command).err
    assert "2 subset(s) of 2" in run(*command, "--subsets", 2).err
    (tmp_path.parent / "second.list").write_text("phantom_03\n")
    assert "are trained on" in run(*command, "--subsets", 0, 1, "--cases", tmp_path.parent / "second.list").err


def test_a_methods_own_flag_reaches_its_cells_and_is_refused_where_one_lacks_it(phantoms, tmp_path, run):
    command = ("compare", phantoms, "-o", tmp_path, "--labelled", 2, *QUICK, "--temperature", 0.5, "--methods", "mcnet")
    assert "setting of supervised" in run(*command, "supervised").err
    assert run(*command).status == 0
    (found,) = read_records(tmp_path / "records")
    assert (found.cell.variant, found.training["settings"]["temperature"]) == ({"temperature": 0.5}, 0.5)
