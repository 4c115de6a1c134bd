"""Trains nnU-Net's own trainer, or our default, on one core and the same few masks, and records the test Dice.

It needs `pip install nnunetv2`, which mcnet does not depend on.
"""

import json
import os
import shutil
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import torch
import tyro

import mcnet

DATASET = "Dataset901_FewMasks"


def lay_out(data: Path, raw: Path, labelled: int) -> None:
    """The first `labelled` cases of a one-channel data set in the Decathlon's layout, and its test scans."""
    checked = mcnet.check(data, labelled=labelled)
    cohort = checked.cohort
    for folder in ("imagesTr", "labelsTr", "imagesTs"):
        (raw / folder).mkdir(parents=True)
    for case in cohort.labelled:
        shutil.copy(case.images[0], raw / "imagesTr" / f"{case.name}_0000.nii.gz")
        shutil.copy(case.mask, raw / "labelsTr" / f"{case.name}.nii.gz")
    for case in cohort.scorable:
        shutil.copy(case.images[0], raw / "imagesTs" / f"{case.name}_0000.nii.gz")
    labels = {"background": 0} | {name: value for value, name in cohort.classes.by_value.items()}
    description = {"channel_names": {"0": cohort.channels[0]}, "labels": labels}
    (raw / "dataset.json").write_text(json.dumps(description | {"numTraining": labelled, "file_ending": ".nii.gz"}))


def run_nnunet(data: Path, scratch: Path, labelled: int, minutes: float) -> dict[str, Any]:
    """Its plan, loader, step and predictor as they are. Its schedule is fitted to the budget, and it skips validation.

    Its clock is the process's CPU time, so other work on the machine costs it no steps.
    """
    for name in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{name}"] = str(scratch / name)
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.run.run_training import get_trainer_from_args

    lay_out(data, scratch / "raw" / DATASET, labelled)
    planning.extract_fingerprints([901], num_processes=1)
    planning.plan_experiments([901])
    planning.preprocess([901], configurations=["3d_fullres"], num_processes=[1])
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    cpu = torch.device("cpu")
    trainer = get_trainer_from_args(DATASET, "3d_fullres", "all", device=cpu)
    trainer.on_train_start()
    trainer.network.train()
    torch.set_num_threads(1)
    began, steps = time.process_time(), 0
    while (progress := (time.process_time() - began) / (60 * minutes)) < 1:
        trainer.lr_scheduler.step(progress * trainer.num_epochs)
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
    trainer.save_checkpoint(str(Path(trainer.output_folder) / "checkpoint_final.pth"))
    predictor = nnUNetPredictor(perform_everything_on_device=False, device=cpu, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, ["all"])
    (scratch / "out").mkdir()
    predictor.predict_from_files_sequential(str(scratch / "raw" / DATASET / "imagesTs"), str(scratch / "out"))
    return {"version": version("nnunetv2"), "steps": steps}


def run_mcnet(data: Path, scratch: Path, labelled: int, minutes: float) -> dict[str, Any]:
    """The default, with no other flag."""
    model = mcnet.train(data, scratch / "run", labelled=labelled, minutes=minutes, predict=False, device="cpu")
    mcnet.predict(model, data, scratch / "out")
    return {"version": mcnet.__version__, "steps": model.card.training["steps"]}


def main(
    data: tyro.conf.Positional[Path],
    tool: Literal["nnunet", "mcnet"],
    minutes: float,
    labelled: int = 8,
    output: Path = Path("results/nnunet"),
) -> None:
    """Train one tool for one budget, and write its record into `output`."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        run = run_nnunet if tool == "nnunet" else run_mcnet
        record = run(data, Path(scratch), labelled, minutes)
        scores = mcnet.evaluate(Path(scratch) / "out", data)
    record |= {"tool": tool, "data": data.name, "labelled": labelled, "minutes": minutes, "device": "CPU, 1 thread"}
    record |= {"dice": scores.mean["dice"], "case_dice": scores.case_dice()}
    output.mkdir(parents=True, exist_ok=True)
    (output / f"{tool}-{minutes:g}-minutes.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    tyro.cli(main)
