"""`abg-fast export`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from abg_fast.files import check_outputs, output_file
from abg_fast.model.abg import Side, load
from abg_fast.model.serving import check_destination, export
from abg_fast.training.run_folder import run_files


@dataclass
class Export:
    """Write a model that runs without this package: features (videos, frames, width) to probabilities."""

    model: Positional[Path]
    """A run folder, or its model.safetensors."""
    out: Path
    """The file to write: NAME.onnx, or NAME.pt2 for torch.export.load."""
    side: Side = "target"
    """The domain that the videos will come from."""
    overwrite: bool = False
    """Replace an existing file."""

    def run(self) -> int:
        check_destination(self.out)
        check_outputs({"--out": self.out}, run_files(self.model))
        with output_file(self.out, self.overwrite) as file:
            model = load(self.model, "cpu")
            export(model, file, self.side)
        shapes = f"(videos, frames, {model.in_features})", f"(videos, {len(model.class_names)})"
        print(f"{self.out}: features {shapes[0]} to probabilities {shapes[1]}")
        return 0
