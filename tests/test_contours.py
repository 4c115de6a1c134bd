"""From RTSTRUCT contours and SEG frames to voxels."""

import forms
import numpy as np
import pytest
from forms import AFFINE, LABELS, SHAPE, dicom
from matplotlib.path import Path as Polygon

from mcnet import Refusal, read_volume
from mcnet.imaging import Grid, ReadOptions, read_mask
from mcnet.imaging.contours import filled


def square(low, high):
    return np.array([(low, low), (high, low), (high, high), (low, high)], float)


@pytest.mark.parametrize(
    ("contours", "exclusive", "pixels"),
    [
        ([square(1.5, 11.5)], False, 100),
        ([square(2, 11) + 0.003], False, 100),
        ([square(2, 11), square(2, 11)[::-1]], False, 100),
        ([square(1.5, 11.5), square(6.5, 16.5)], False, 175),
        ([square(1.5, 11.5), square(6.5, 16.5)], True, 150),
        ([square(2, 11), square(4, 9)], False, 100 - 16),
        ([square(5.5, 7.5), square(1.5, 11.5), square(3.5, 9.5)], False, 100 - 36 + 4),
        ([square(-5.5, 3.5), square(30, 40), np.array([[9.0, 9]])], False, 17),
    ],
)
def test_contours_combine(contours, exclusive, pixels):
    assert filled(contours, (20, 20), exclusive).sum() == pixels


@pytest.mark.parametrize("seed", range(8))
def test_a_contour_holds_the_pixels_that_matplotlib_finds_in_it(seed):
    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, 30))
    points = 12 + rng.uniform(4, 16, (30, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    theirs = Polygon(points).contains_points(np.indices((24, 26)).reshape(2, -1).T).reshape(24, 26)
    ours = filled([points], (24, 26), False)
    assert (ours & ~theirs).sum() <= 8 and (theirs & ~ours).sum() <= 1


def test_thick_frames_are_filled_and_finer_pixels_resampled_on_request(tmp_path):
    fine = np.diag([1, 1, 1 / 3, 1]) + np.outer([0, 0, -1 / 3, 0], [0, 0, 0, 1])
    path = forms.dicom_seg(tmp_path / "a.dcm", dicom(tmp_path / "ct"))
    assert np.array_equal(read_mask(path, Grid((40, 48, 72), AFFINE @ fine), ReadOptions()).values, LABELS.repeat(3, 2))
    wide = Grid((80, 48, 24), forms.shifted([-0.25, 0, 0]) @ np.diag([0.5, 1, 1, 1]))
    with pytest.raises(Refusal, match="--mask-grid resample"):
        read_mask(path, wide, ReadOptions())
    assert np.array_equal(read_mask(path, wide, ReadOptions(mask_grid="resample")).values, LABELS.repeat(2, 0))


def test_a_mask_of_another_examination_is_refused(tmp_path):
    grid, path = (
        read_volume(dicom(tmp_path / "ours")).grid,
        forms.dicom_seg(tmp_path / "a.dcm", dicom(tmp_path / "other")),
    )
    with pytest.raises(Refusal, match="another frame of reference"):
        read_mask(path, grid, ReadOptions())
    assert np.array_equal(read_mask(path, grid, ReadOptions(mask_grid="adopt")).values, LABELS)


def test_a_couch_may_run_past_the_scan(tmp_path):
    path = forms.rtstruct(
        tmp_path / "a.dcm", {"big": [((5, 8, 4), (17, 22, 11))], "couch": [((0, 44, -5), (50, 48, 30))]}
    )
    mask = read_mask(path, Grid(SHAPE, AFFINE), ReadOptions())
    assert np.bincount(mask.values.ravel())[1:].tolist() == [12 * 14 * 7, 40 * 4 * 24]
    assert "'couch' runs past" in mask.notes[0]
