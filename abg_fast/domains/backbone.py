"""The record of how features were made."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import PureWindowsPath
from typing import Any, Literal, get_args

from abg_fast.errors import InputError

Preprocessing = Literal["own", "paper", "0.1"]
_SETTINGS = ("image_size", "mean", "std", "preprocessing", "processor", "clip_stride")
MOST = {"image_size": 2048, "frames": 4096, "clip_stride": 256}


@dataclass(frozen=True)
class Backbone:
    """An image or video model and its preprocessing. Features made elsewhere may record only a name."""

    name: str
    """A Hugging Face name, or any label such as "i3d". Records are shared, so a folder's path is cut
    to "./" and its last part."""
    digest: str | None = None
    """A hash of the weights and configuration, which stays the same when the folder moves."""
    image_size: int | None = None
    """The height in pixels of the model's input."""
    mean: tuple[float, ...] | None = None
    """With `std`, the normalisation, unless the model's own processor does it."""
    std: tuple[float, ...] | None = None
    frames: int | None = None
    """The most frames or clips that were sampled from one video."""
    preprocessing: Preprocessing | None = None
    processor: str | None = None
    """A hash of the settings of the model's own processor."""
    clip_stride: int | None = None
    """For a video model, the step between the frames of a clip."""
    folder: str | None = field(default=None, compare=False, repr=False)
    """The path that `name` was cut from. It is never saved."""

    def __post_init__(self) -> None:
        path = PureWindowsPath(self.name)  # which reads both kinds of separator
        if path.root:
            object.__setattr__(self, "folder", self.name)
            object.__setattr__(self, "name", f"./{path.name}")

    @property
    def is_local(self) -> bool:
        return self.name.startswith("./")

    def to_dict(self) -> dict[str, Any]:
        record = {key: value for key, value in asdict(self).items() if key != "folder"}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in record.items()}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Backbone":
        known = {field.name for field in fields(cls)} - {"folder"}
        if not isinstance(record, Mapping) or "name" not in record or not known.issuperset(record):
            raise InputError(f"a backbone record needs a name and may hold {sorted(known)}; found {record}")
        for key, value in record.items():
            if not _is_valid(key, value):
                raise InputError(f"a backbone record cannot have {value!r} as its {key}")
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
        if values.get("digest"):
            values.setdefault("preprocessing", "0.1")  # that release had only one, and did not name it
        return cls(**values)

    def matches(self, other: "Backbone") -> bool:
        """Whether one video gives the same features under both, as far as both records say."""
        identity = "digest" if self.digest and other.digest else "name"
        pairs = [(getattr(self, key), getattr(other, key)) for key in (identity, *_SETTINGS)]
        return all(ours == theirs for ours, theirs in pairs if ours is not None and theirs is not None)

    def flags(self) -> str:
        """The flags that extract such features."""
        given = {
            "backbone": f"(the path of the folder {self.name[2:]})" if self.is_local else self.name,
            "preprocessing": self.preprocessing,
            "image-size": self.image_size,
            "clip-stride": self.clip_stride,
        }
        return " ".join(f"--{flag} {value}" for flag, value in given.items() if value)

    def __str__(self) -> str:
        details = [
            f"weights {self.digest[:8]}" if self.digest else "",
            f"{self.image_size} px" if self.image_size else "",
            f"{self.preprocessing} preprocessing" if self.preprocessing else "",
            f"processor {self.processor[:8]}" if self.processor else "",
            f"mean {self.mean}, deviation {self.std}" if self.mean else "",
            f"clip stride {self.clip_stride}" if self.clip_stride else "",
        ]
        return f"{self.name} ({', '.join(filter(None, details))})" if any(details) else self.name


def _is_valid(key: str, value: Any) -> bool:
    if value is None:
        return key != "name"
    if key in MOST:
        return isinstance(value, int) and 1 <= value <= MOST[key]
    if key in ("mean", "std"):
        return isinstance(value, list | tuple) and [isinstance(x, int | float) for x in value] == [True] * 3
    return value in get_args(Preprocessing) if key == "preprocessing" else isinstance(value, str)
