"""What the outputs say of the data, the folds and the scores is true."""

import json

import forms
import numpy as np
import pytest
from forms import AFFINE, LABELS, clean, nifti, plain_cohort
from medpy.metric import binary
from test_methods import trainer_for

import mcnet
from mcnet.cohort.patients import patient_groups, unit_of_split
from mcnet.metrics import score


@pytest.mark.parametrize(
    ("flags", "used", "words"),
    [
        ("--steps 2", 0, "none of the 4 unlabelled"),
        ("--steps 2 --method supervised", 0, "none of the 4 unlabelled"),
        ("--steps 2 --method mcnet --no-use-unlabelled", 0, "none of the 4 unlabelled"),
        ("--steps 1 --method mcnet", 2, "2 of the 4 unlabelled"),
        ("--steps 4 --rounds 1 --trusted-share 1", 4, "and 4 unlabelled"),
    ],
)
def test_every_output_says_what_the_model_learned_from(phantoms, tmp_path, run, flags, used, words):
    outcome = run("train", phantoms, "-o", tmp_path, "--width", 2, "--no-predict", *flags.split())
    report = (tmp_path / "report.html").read_text()
    assert mcnet.load(tmp_path).card.training["unlabelled"] == used
    assert words in outcome.out
    assert words in report
    assert f"<b>4 + {used}</b>" in report


@pytest.mark.parametrize("method", ["mcnet", "mcnet-st"])
def test_the_control_is_the_same_method_and_no_unlabelled_scan_reaches_it(phantoms, method):
    cohort = mcnet.check(phantoms).cohort
    ours, control = (trainer_for(cohort, method, use_unlabelled=choice) for choice in (True, False))
    assert (control.method, control.nets.student.spec) == (ours.method, ours.nets.student.spec)
    assert [phase.patches for phase in control.phases] == [phase.patches for phase in ours.phases]
    assert {case.name for case in control.loader.store.cases} == {case.name for case in cohort.labelled}


def test_folds_train_that_control(phantoms, tmp_path, monkeypatch):
    from mcnet.experiments import folds

    fit, trained = folds.fit_request, []
    monkeypatch.setattr(folds, "fit_request", lambda *given: trained.append(fit(*given)) or trained[-1])
    mcnet.train(phantoms, tmp_path, method="mcnet", folds=2, steps=2, width=2, predict=False)
    cards = [model.card.training for model in trained]
    assert [(card["settings"]["method"], card["unlabelled"]) for card in cards] == [("mcnet", 4)] * 2 + [
        ("mcnet", 0)
    ] * 2
    accuracy = json.loads((tmp_path / "accuracy.json").read_text())[0]
    assert accuracy["basis"].endswith("by scan")
    assert accuracy["control"].startswith("mcnet without the unlabelled scans")


@pytest.mark.parametrize(
    ("names", "patients", "unit"),
    [
        (["patient001_frame01", "patient001_frame12", "patient002_frame01"], 2, "by patient"),
        (["sub-01_ses-1_T1w", "sub-01_ses-2_T1w", "sub-010_T1w"], 2, "by patient"),
        (["p1", "p1_followup", "p10_baseline"], 2, "by scan"),
        (["liver_1", "liver_10", "liver_1_0"], 3, "by scan"),
    ],
)
def test_the_usual_names_link_a_patients_scans(tmp_path, names, patients, unit):
    cohort = mcnet.check(plain_cohort(tmp_path, 3, 0, names=names)).cohort
    assert len(set(patient_groups(cohort).values())) == patients
    assert unit_of_split(cohort.labelled, cohort) == unit


@pytest.mark.parametrize(("patient", "refused"), [("MRN-7", True), ("ANONYMOUS", False), ("", False)])
def test_a_dicom_patient_may_not_be_on_both_sides_unless_a_table_says_otherwise(tmp_path, patient, refused):
    for seed, side in enumerate(("Tr", "Ts")):
        forms.dicom(
            tmp_path / f"images{side}/{side}", clean(seed)[0], edit=lambda one, _: setattr(one, "PatientID", patient)
        )
        nifti(tmp_path / f"labels{side}/{side}.nii", LABELS)
    problems = mcnet.check(tmp_path).problems
    assert ["DICOM PatientID" in problem and "MRN" not in problem for problem in problems] == [True] * refused
    (tmp_path / "cases.csv").write_text(
        "image,mask,patient,split\nimagesTr/Tr,labelsTr/Tr.nii,A,train\nimagesTs/Ts,,B,test"
    )
    assert mcnet.check(tmp_path).problems == []


def test_a_truth_that_lost_its_header_is_named_and_the_remedy_gives_the_right_scores(tmp_path):
    truth, predicted = (
        nifti(tmp_path / "truth.nii", LABELS, np.eye(4)),
        nifti(tmp_path / "out.nii", np.roll(LABELS, 1, 2)),
    )
    for remedy in ("same", "resample", "cropped"):
        with pytest.raises(mcnet.Refusal, match=r"^\S*truth\.nii: .*--mask-grid adopt") as caught:
            mcnet.evaluate(predicted, truth, mask_grid=remedy)
        assert "resample" not in str(caught.value).rpartition("truth.nii")[2]
    assert mcnet.evaluate(predicted, truth, mask_grid="adopt").mean["hd95"] == pytest.approx(2.5)


def test_where_either_header_may_be_wrong_both_are_named_and_a_mask_is_never_resampled_away(tmp_path):
    truth, predicted = (
        nifti(tmp_path / "truth.nii", LABELS, forms.shifted([0, 0, 9])),
        nifti(tmp_path / "out.nii", LABELS),
    )
    with pytest.raises(mcnet.Refusal, match=r"truth\.nii and \S*out\.nii.*Either header"):
        mcnet.evaluate(predicted, truth)
    with pytest.raises(mcnet.Refusal, match="lie outside"):
        mcnet.evaluate(predicted, truth, mask_grid="resample")


@pytest.mark.parametrize("box", [np.s_[18:30, 20:28, 17:31], np.s_[0:2, 0:2, 0:1]], ids=["deep inside", "a far speck"])
def test_distances_of_a_poor_mask_equal_medpys(box):
    truth, predicted = np.zeros((2, 48, 48, 48), bool)
    truth[3:45, 4:44, 5:46] = predicted[box] = True
    spacing = np.diag(AFFINE)[:3]
    ours = score(predicted, truth, spacing)
    expected = [measure(predicted, truth, spacing) for measure in (binary.hd95, binary.asd, binary.assd)]
    assert [ours.hd95, ours.asd, ours.assd] == pytest.approx(expected)
