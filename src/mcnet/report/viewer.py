"""The files beside a report that hold its viewer and the scans' voxels. A page opened from disk loads only scripts."""

import base64
import json
import math
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import nibabel as nib
import numpy as np
from isal import igzip

from mcnet.report.results import CaseResult
from mcnet.report.views import View
from mcnet.storage.files import digest, write_bytes, write_text

_LIBRARY = "viewer/library/niivue.js"
_MOST_VOXELS = 12e6


def viewer_file(folder: Path, case: str) -> Path:
    """Where a case's voxels are."""
    return folder / "viewer" / f"{case}.js"


def viewer_link(result: CaseResult) -> tuple[str, str]:
    """That file's URL; and the key in it, so that a page never shows the file of another run that lies beside it."""
    return f"viewer/{quote(result.name)}.js", digest([result.name, result.voxels, result.picture])


def write_library(folder: Path) -> None:
    """NiiVue, after its licence."""
    vendor = files("mcnet.report") / "vendor"
    notice, library = ((vendor / name).read_bytes() for name in ("NOTICE", "niivue.umd.js.gz"))
    write_bytes(folder / _LIBRARY, b"/*\n" + notice + b"*/\n" + igzip.decompress(library))


def write_viewer(path: Path, result: CaseResult, view: View) -> None:
    """One case's grey values, mask and uncertainty."""
    assert view.uncertainty is not None
    steps = np.ones(3, int)
    while math.prod(view.grey.shape / steps) > _MOST_VOXELS:
        steps[np.argmin(view.spacing * steps)] += 1
    affine, thinned = np.diag([*(view.spacing * steps), 1.0]), tuple(slice(None, None, step) for step in steps)

    def packed(voxels: np.ndarray) -> str:
        return base64.b64encode(
            igzip.compress(nib.Nifti1Image(voxels[thinned], affine).to_bytes(), 2, mtime=0)
        ).decode()

    planes = []
    for axis, name in view.planes.items():
        numbers = [index + 1 for index in view.indices[axis][thinned[axis]]]
        start = view.busiest(axis) // int(steps[axis])
        planes.append({"axis": axis, "name": name, "numbers": numbers, "of": view.scan_shape[axis], "start": start})
    content = {
        "grey": packed(view.grey),
        "mask": packed(view.masks[0]),
        "uncertainty": packed(view.uncertainty & 0xF8),
        "planes": planes,
        "oriented": view.oriented,
    }
    write_text(path, f'receiveScan("{viewer_link(result)[1]}", {json.dumps(content)});\n')
