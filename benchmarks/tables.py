"""Writes the tables of docs/results.md from the files in results/. With --check, only says whether they are current."""

import json
import re
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from ablation import VARIANTS
from scipy.stats import spearmanr

from mcnet.experiments import tables
from mcnet.experiments.records import AS_TRAINED, HEADLINE, RAW, Record, read_record, read_records
from mcnet.experiments.studies import STUDIES
from mcnet.methods import METHODS, RECONSTRUCTIONS
from mcnet.metrics.statistics import bootstrap_mean

ROOT = Path(__file__).parents[1]


def has_few_masks(record: Record) -> bool:
    """Whether it is one of the default's 10-minute runs."""
    return record.cell.protocol.changes == {"minutes": 10}


def by_protocol(records: list[Record]) -> str:
    texts, order = [], list(METHODS)
    records = sorted(records, key=lambda record: (record.data_name, order.index(record.cell.method)))
    for protocol, name in {repr(one.cell.protocol): (one.cell.protocol, one.data_name) for one in records}.values():
        rows = tables.rows_of([record.cell for record in records if record.cell.protocol == protocol])
        texts.append(
            tables.markdown(
                tables.make_table(tables.title_of(protocol, name), protocol, rows, records, RECONSTRUCTIONS)
            )
        )
    return "\n".join(texts)


def cells_that_ran(table: tables.Table) -> str:
    return tables.markdown(replace(table, lines=[line for line in table.lines if line["seeds"]]))


def paper_tables(records: list[Record]) -> str:
    texts = []
    for study in STUDIES.values():
        wanted = (study.benchmark, study.recipe, {})
        found = (one.cell.protocol for one in records)
        if protocol := next((one for one in found if (one.benchmark, one.recipe, one.changes) == wanted), None):
            table = tables.make_table(study.title, protocol, study.rows, records, RECONSTRUCTIONS, study.with_cost)
            texts.append(cells_that_ran(table))
    return "\n".join(texts)


def reduced_tables() -> str:
    """The paper's tables 1 to 3 with 8 labels, under the reduced protocol."""
    records, texts = read_records(ROOT / "results/reduced"), []
    for study in (STUDIES[number] for number in (1, 2, 3)):
        rows = [replace(row, published={8: row.published[8]}) for row in study.rows if 8 in row.published]
        title = f"Reduced {study.title[0].lower()}{study.title[1:]}"
        table = tables.make_table(title, records[0].cell.protocol, rows, records, RECONSTRUCTIONS)
        for row, line in zip(rows, table.lines, strict=True):
            line |= {f"published_{name}": value for name, value in zip(HEADLINE, row.published[8], strict=True)}
        texts.append(cells_that_ran(table))
    return "\n".join(texts)


def dice_by_seed(records: list[Record]) -> str:
    ordered = sorted(records, key=lambda record: record.cell.seed)
    return ", ".join(f"{tables.case_dice([record]).mean():.2f}" for record in ordered)


def dice_and_hd95(record: Record) -> str:
    protocol = record.cell.protocol
    line = tables.make_table("", protocol, tables.rows_of([record.cell]), [record], ()).lines[0]
    return f"{line['dice']:.2f} | {line['hd95']:.1f} {protocol.unit}"


def gap() -> str:
    """V-Net beside MC-Net under the reduced protocol, by steps and precision."""
    pairs = defaultdict(lambda: defaultdict(list))
    for folder in ("", "float32", "1500-steps/bfloat16", "1500-steps", "1500-steps/float32"):
        for record in read_records(ROOT / "results/reduced" / folder):
            if not record.cell.variant:
                run = f"{record.training['steps']:,} | {record.training['settings']['precision']}"
                pairs[run][record.cell.method].append(record)
    lines = ["| Steps | Precision | V-Net | MC-Net |", "|---" * 4 + "|"]
    for run, pair in pairs.items():
        lines.append(f"| {run} | {dice_by_seed(pair['supervised'])} | {dice_by_seed(pair['mcnet'])} |")
    return "\n".join(lines) + "\n"


def readings() -> str:
    """Other readings of the paper with 16 labels, each in a folder of its name."""
    lines = ["| Run | Dice by seed | Median scan | Worst scan |", "|---" * 4 + "|"]
    for name in ("v-net", "mc-net", "constant-rate", "no-dropout", "detached"):
        records = read_records(ROOT / "results/reduced/16-labels" / name)
        dice = tables.case_dice(records)
        lines.append(f"| {name} | {dice_by_seed(records)} | {np.median(dice):.1f} | {dice.min():.1f} |")
    return "\n".join(lines) + "\n"


def on_a_gpu() -> str:
    lines = ["| Data | Masks | Card | Steps | Dice | HD95 | Misses |", "|---" * 7 + "|"]
    rows = []
    for folder, card in (("records", "Whole"), ("shared-card", "A third")):
        for record in read_records(ROOT / "results/gpu" / folder):
            run = f"{record.data_name} | {record.cell.labelled} | {card} | {record.training['steps']:,}"
            rows.append(f"| {run} | {dice_and_hd95(record)} | {record.misses} |")
    return "\n".join(lines + sorted(rows)) + "\n"


def trials() -> str:
    """Changes to the default on development cases, in folders by data set and change."""
    lines = ["| Data | Run | Dice by seed | Change [95%] |", "|---" * 4 + "|"]
    for default in sorted((ROOT / "results/trials").glob("*/default")):
        data, baseline = default.parent.name, read_records(default)
        lines.append(f"| {data} | default | {dice_by_seed(baseline)} | |")
        for folder in sorted(set(default.parent.glob("*/")) - {default}):
            records = read_records(folder)
            lines.append(f"| {data} | {folder.name} | {dice_by_seed(records)} | {change_in_dice(records, baseline)} |")
    return "\n".join(lines) + "\n"


def partial_masks() -> str:
    lines = ["| Data | What is drawn | Scans | Minutes | Steps | Dice | HD95 |", "|---|---|---|---|---|---|---|"]
    rows = []
    for record in read_records(ROOT / "results/partial"):
        protocol, drawn = record.cell.protocol, "Strokes on every slice"
        if count := protocol.changes.get("slices"):
            axes = "axes in turn" if len(protocol.changes["slice_axes"]) > 1 else "parallel"
            drawn = f"{count} slice(s) in each, {axes}"
        budget = f"{protocol.changes['minutes']:g} | {record.training['steps']:,}"
        rows.append(f"| {record.data_name} | {drawn} | {record.cell.labelled} | {budget} | {dice_and_hd95(record)} |")
    return "\n".join(lines + sorted(rows)) + "\n"


def flags() -> str:
    runs = [run for path in sorted((ROOT / "results/flags").glob("*.json")) for run in json.loads(path.read_text())]

    def flagged(cases: list[list]) -> str:
        bad, good = [case[2] for case in cases if case[0] < 0.6], [case[2] for case in cases if case[0] > 0.85]
        return " | ".join(f"{sum(map(bool, group))} of {len(group)}" for group in (bad, good))

    lines = ["| Data | Masks | Subset | Dice | Flagged, under 60 | Flagged, over 85 | Spearman |", "|---" * 7 + "|"]
    for run in runs:
        cases = list(run["cases"].values())
        dice, confidence, _ = zip(*cases, strict=True)
        figures = f"{100 * np.mean(dice):.1f} | {flagged(cases)} | {spearmanr(dice, confidence)[0]:.2f}"
        lines.append(f"| {run['data']} | {run['labelled']} | {run['subset']} | {figures} |")
    few = [case for run in runs if run["labelled"] < 3 for case in run["cases"].values()]
    return "\n".join([*lines, f"| All | 1 or 2 | | | {flagged(few)} | |"]) + "\n"


def change_in_dice(records: list[Record], baseline: list[Record]) -> str:
    """Paired by case, with its interval."""
    change = bootstrap_mean(tables.case_dice(records) - tables.case_dice(baseline))
    return f"{change.mean:+.2f} [{change.low:+.2f}, {change.high:+.2f}]"


def beside_supervised() -> str:
    pairs = defaultdict(dict)
    for record in read_records(ROOT / "results/supervised"):
        budget = record.cell.protocol.changes["minutes"]
        pairs[record.data_name, record.cell.labelled, budget][record.cell.method] = record
    lines = ["| Data | Masks | Minutes | Unlabelled used | Default | Supervised | Gain [95%] |", "|---" * 7 + "|"]
    for (data, masks, minutes), pair in sorted(pairs.items()):
        default, supervised = pair["mcnet-st"], pair["supervised"]
        dice = " | ".join(f"{tables.class_dice(record).mean():.2f}" for record in (default, supervised))
        run = f"{data} | {masks} | {minutes:g} | {default.training['unlabelled']}"
        lines.append(f"| {run} | {dice} | {change_in_dice([default], [supervised])} |")
    return "\n".join(lines) + "\n"


def ablation() -> str:
    records = {name: read_record(ROOT / "results/ablation" / f"{name}.json") for name in VARIANTS}
    lines = ["| Variant | Dice | Change [95%] | Dice, no post-processing |", "|---|---|---|---|"]
    for name, record in records.items():
        dice, raw = (tables.case_dice([record], view) for view in (AS_TRAINED, RAW))
        shown = "" if name == "default" else change_in_dice([record], [records["default"]])
        lines.append(f"| {name} | {dice.mean():.2f} | {shown} | {raw.mean():.2f} |")
    return "\n".join(lines) + "\n"


def postprocessing() -> str:
    lines = ["| Data | Labels | Steps | Dice | Change | Least change of a class |", "|---|---|---|---|---|---|"]
    for record in sorted(read_records(ROOT / "results/postprocessing"), key=lambda record: record.data_name):
        dice, raw = (tables.class_dice(record, view) for view in (AS_TRAINED, RAW))
        run = f"{record.data_name} | {record.cell.labelled} | {record.training['steps']:,}"
        lines.append(f"| {run} | {dice.mean():.2f} | {np.mean(dice - raw):+.2f} | {np.min(dice - raw):+.2f} |")
    return "\n".join(lines) + "\n"


def against_nnunet() -> str:
    records = [json.loads(path.read_text()) for path in (ROOT / "results/nnunet").glob("*.json")]
    lines = ["| Tool | Minutes | Steps | Dice |", "|---|---|---|---|"]
    for one in sorted(records, key=lambda record: (record["tool"], record["minutes"])):
        lines.append(
            f"| {one['tool']} {one['version']} | {one['minutes']:g} | {one['steps']:,} | {100 * one['dice']:.2f} |"
        )
    return "\n".join(lines) + "\n"


def main() -> None:
    records, page = read_records(ROOT / "results/records"), ROOT / "docs/results.md"
    timed = [record for record in records if "minutes" in record.cell.protocol.changes]
    current = [record for record in timed if "dice" not in record.cell.protocol.changes]
    few = [record for record in current if has_few_masks(record)]
    made = {
        "default": by_protocol([record for record in current if record not in few]),
        "few": by_protocol(few),
        "supervised": beside_supervised(),
        "gpu": on_a_gpu(),
        "trials": trials(),
        "seeds": by_protocol([record for record in timed if record not in current]),
        "nnunet": against_nnunet(),
        "ablation": ablation(),
        "postprocessing": postprocessing(),
        "partial": partial_masks(),
        "flags": flags(),
        "paper": paper_tables(records),
        "reduced": reduced_tables(),
        "gap": gap(),
        "readings": readings(),
    }
    text = page.read_text(encoding="utf-8")
    written = re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{made[found[1]]}<!-- end -->",
        text,
        flags=re.DOTALL,
    )
    if "--check" in sys.argv:
        sys.exit(None if written == text else "docs/results.md is out of date. Run: python benchmarks/tables.py")
    page.write_text(written, encoding="utf-8")


if __name__ == "__main__":
    main()
