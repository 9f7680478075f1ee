"""`abg-fast train`."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass

from abg_fast.cli.shared import exit_status
from abg_fast.cli.training_inputs import TrainingInputs
from abg_fast.errors import InputError
from abg_fast.report.page import write_report
from abg_fast.training.run_folder import RunFolder
from abg_fast.training.trainer import train
from abg_fast.training.world import is_leader

log = logging.getLogger("abg_fast")


@dataclass(kw_only=True)
class Train(TrainingInputs):
    """Train on a labelled source and a target, then predict the target.

    Ctrl-C saves a checkpoint; repeat the command with --resume to go on.
    """

    resume: bool = False
    """Go on from the folder's last checkpoint."""
    report: bool = True
    """Write report.html, if the plots extra is installed."""

    def run(self) -> int:
        folder = RunFolder(self.out)
        with folder.reserved(self.resume, self.overwrite, self.files()) if is_leader() else nullcontext():
            return self._train(folder)

    def _train(self, folder: RunFolder) -> int:
        source, target, test = self.domains(folder.resumed().recorded() if self.resume else None)
        result = train(
            source,
            target,
            self.out,
            self.config,
            test=test,
            init_from=self.init_from,
            resume=self.resume,
            overwrite=self.overwrite,
        )
        if not result.summary:
            return 0
        for name in ("target", "test"):
            if scores := result.summary.get(name):
                print(f"{name} accuracy: {scores['accuracy']:.1f}% of {scores['videos']} videos")
        if (estimate := result.summary.get("estimated_accuracy")) is not None:
            score = result.summary["label_free_score"]
            print(f"without labels: score {score:.3f}, accuracy roughly {estimate:.0f}%")
        print(f"model: {folder.model}\npredictions: {folder.predictions}")
        if self.report:
            try:
                print(f"report: {write_report(self.out)}")
            except InputError as error:
                log.info("No report: %s, then  abg-fast report %s", error, self.out)
        return exit_status(source, target, test)
