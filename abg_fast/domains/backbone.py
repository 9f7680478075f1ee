"""The record of how features were made."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from abg_fast.errors import InputError


@dataclass(frozen=True)
class Backbone:
    """An image model and its preprocessing. Features made elsewhere may record only a name."""

    name: str
    """A Hugging Face name, a folder, or any label such as "i3d"."""
    digest: str | None = None
    """A hash of the weights and configuration, which stays the same when the folder moves."""
    image_size: int | None = None
    """The short side is scaled to this many pixels, then the centre square is cut out."""
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    frames: int | None = None
    """The most frames that were sampled from one video."""

    def to_dict(self) -> dict[str, Any]:
        return {
            key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()
        }

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Backbone":
        known = {field.name for field in fields(cls)}
        if not isinstance(record.get("name"), str) or not known.issuperset(record):
            raise InputError(f"a backbone record needs a name and may hold {sorted(known)}; found {record}")
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
        return cls(**values)

    def matches(self, other: "Backbone") -> bool:
        """Whether one frame gives the same features under both, as far as both records say."""
        identity = "digest" if self.digest and other.digest else "name"
        pairs = [(getattr(self, key), getattr(other, key)) for key in (identity, "image_size", "mean", "std")]
        return all(ours == theirs for ours, theirs in pairs if ours is not None and theirs is not None)

    def __str__(self) -> str:
        details = [
            f"weights {self.digest[:8]}" if self.digest else "",
            f"{self.image_size} px" if self.image_size else "",
            f"mean {self.mean}, deviation {self.std}" if self.mean else "",
        ]
        return f"{self.name} ({', '.join(filter(None, details))})" if any(details) else self.name
