"""Recognising an output folder without a mark by its content: one of format 1 or 2, or a copy without hidden files."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

_PREDICTION_FILES = {
    "prediction.json": rb'\{.*"the model"',
    "details/*.json": rb'\{.*"scan": "[0-9a-f]{32}"',
    "uncertainty/*.nii.gz": rb"\x1f\x8b",
    "probabilities/*.nii.gz": rb"\x1f\x8b",
    "volumes.csv": rb"\xef\xbb\xbfcase,class,volume_ml,voxels,review_rank,confidence,flags[a-z_,]*\r\n",
    "report.html": rb".*<title>Segmentation report</title>",
    "viewer/*.js": rb"showViewer\(",
}
_RUN_FILES = {
    "cases.json": rb'\{.*"labelled"',
    "log.jsonl": rb'\{"step": ',
    "model.safetensors": rb'.{8}\{"',
    "resume/**/*.ckpt": rb"",
    "resume/**/cache/*.npy": rb"\x93NUMPY",
}
_FILES = {
    "predict": _PREDICTION_FILES,
    "train": {
        **_PREDICTION_FILES,
        **_RUN_FILES,
        **{f"resume/fold-*/{pattern}": start for pattern, start in _RUN_FILES.items()},
        "resume/fold-*/model.json": rb'\{\s*"format"',
        "accuracy.json": rb'\[.*"basis"',
    },
    "compare": {
        **{f"runs/*/{pattern}": start for pattern, start in _RUN_FILES.items()},
        "results.md": rb"\*\*.*\n\n\| Method \| Labels \|",
        "results.tex": rb"\\begin\{table\}\n\\caption\{[^\n]*recipe ",
        "results.csv": rb"\xef\xbb\xbftable,unit,method,labelled,seeds,",
        **{f"figures/{name}.png": rb"\x89PNG.*Matplotlib" for name in ("methods", "uncertainty", "decoders")},
    },
}
"""For each command: the files that it may write again or remove, and how each begins."""


def _has_keys(path: Path, *keys: str) -> bool:
    try:
        content = json.loads(path.read_bytes())
    except OSError, ValueError:
        return False
    return isinstance(content, dict) and set(keys) <= set(content)


def owner(folder: Path) -> str | None:
    """The command whose own records the folder holds."""
    for key in ("identity", "fingerprints"):
        if _has_keys(folder / "cases.json", "labelled", "unlabelled", "held_out", key):
            return "train"
    if _has_keys(folder / "prediction.json", "classes", "settings") and any(files(folder, "predict")):
        return "predict"
    if (folder / "records").is_dir() and any(files(folder, "compare")):
        return "compare"
    return None


def files(folder: Path, command: str) -> Iterator[Path]:
    """Those that the command wrote there."""
    for pattern, start in _FILES[command].items():
        for path in folder.glob(pattern):
            if path.is_file():
                with path.open("rb") as file:
                    if re.match(start, file.read(1 << 16), re.DOTALL):
                        yield path
