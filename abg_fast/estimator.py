"""Training and prediction as a scikit-learn classifier, with skada's `sample_domain`."""

from dataclasses import fields, replace
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import numpy as np

from abg_fast.checks import check_count
from abg_fast.domains.domain import Domain
from abg_fast.errors import InputError, import_extra
from abg_fast.training.config import TrainConfig
from abg_fast.training.trainer import train

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.metrics import accuracy_score  # noqa: E402
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d  # noqa: E402

_OPTIONS = frozenset(field.name for field in fields(TrainConfig))
_ROUTED = {"sample_domain": True, "allow_source": True}


class ABGClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that adapts from source rows to target rows.

    `X` is (videos, T, D), (videos, T * D) or a list of (T, D). As in skada, `sample_domain` is negative
    for target rows and not for source rows, and -1 in `y` is no label.

    Args:
        input_frames: T, where `X` is two-dimensional, as most of scikit-learn needs it to be.
        **options: Fields of `TrainConfig`. Any can be searched over, whether or not it is given here.

    Attributes:
        classes_: The source's labels, sorted.
        model_: The trained `ABG`, which can be saved or exported.
        summary_: As in a run's summary.json.
    """

    __metadata_request__fit: ClassVar = {"sample_domain": True}
    __metadata_request__predict: ClassVar = _ROUTED
    __metadata_request__predict_proba: ClassVar = _ROUTED
    __metadata_request__score: ClassVar = _ROUTED

    def __init__(self, input_frames: int = 1, **options: Any) -> None:
        self.input_frames = input_frames
        self.set_params(**options)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"input_frames": self.input_frames, **self._options()}

    def set_params(self, **params: Any) -> "ABGClassifier":
        if unknown := params.keys() - _OPTIONS - {"input_frames"}:
            raise InputError(f"{min(unknown)} is no option; choose from {', '.join(sorted(_OPTIONS))}")
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def fit(self, X: Any, y: Any, sample_domain: Any = None) -> "ABGClassifier":
        """Train. Without `sample_domain`, the rows with no label are the target.

        The target's labels are not trained on unless `labelled_share` asks.
        """
        videos, y = self._videos(X), column_or_1d(y)
        check_consistent_length(X, y)
        unlabelled = np.array([label in (-1, "-1") for label in y.tolist()])
        in_target = unlabelled if sample_domain is None else _in_target(sample_domain, len(y))
        if in_target.all() or not in_target.any():
            raise InputError(
                "fit needs source and target rows: mark the target's with a negative sample_domain, or y = -1"
            )
        if (unlabelled & ~in_target).any():
            raise InputError(f"row {(unlabelled & ~in_target).argmax()} is of the source, and has no label")
        classes = np.unique(y[~in_target])
        numbers = {label: number for number, label in enumerate(classes.tolist())}
        labels = np.array([numbers.get(label, -1) for label in y.tolist()])
        names = tuple(map(str, numbers))
        source, target = (
            replace(videos.select(rows), labels=labels[rows], class_names=names)
            for rows in (~in_target, in_target)
        )
        with TemporaryDirectory() as folder:
            self.model_, self.summary_ = train(source, target, folder, progress=False, **self._options())
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any, sample_domain: Any = None, allow_source: bool = True) -> np.ndarray:
        """Probabilities (videos, classes). Rows are of the target unless `sample_domain` says otherwise."""
        check_is_fitted(self)
        videos = self._videos(X)
        in_target = _in_target(-1 if sample_domain is None else sample_domain, len(videos))
        if in_target.all():
            return self.model_.predict(videos).numpy()
        if not allow_source:
            raise InputError("sample_domain marks source rows, and allow_source is False")
        probabilities = np.empty((len(videos), len(self.classes_)), np.float32)
        probabilities[~in_target] = self.model_.predict(videos.select(~in_target), "source").numpy()
        if in_target.any():
            probabilities[in_target] = self.model_.predict(videos.select(in_target)).numpy()
        return probabilities

    def predict(self, X: Any, sample_domain: Any = None, allow_source: bool = True) -> np.ndarray:
        """The most probable of `classes_` for each video."""
        best = self.predict_proba(X, sample_domain, allow_source).argmax(1)
        return self.classes_[best]

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, sample_domain: Any = None, allow_source: bool = True
    ) -> float:
        """Accuracy, from 0 to 1."""
        return accuracy_score(y, self.predict(X, sample_domain, allow_source), sample_weight=sample_weight)

    def _options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in _OPTIONS}

    def _videos(self, X: Any) -> Domain:
        check_count("input_frames", self.input_frames)
        if not (isinstance(X, list | tuple) and X and np.ndim(X[0]) == 2):
            X = np.asarray(X)
            if X.ndim == 2:
                if X.shape[1] % self.input_frames:
                    raise InputError(f"X has {X.shape[1]} columns, which are not {self.input_frames} frames")
                X = X.reshape(len(X), self.input_frames, X.shape[1] // self.input_frames)
        return Domain.from_arrays(X, origin="X")


def _in_target(sample_domain: Any, videos: int) -> np.ndarray:
    domains = np.asarray(sample_domain)
    if domains.dtype.kind not in "iuf" or domains.shape not in ((), (videos,)):
        raise InputError(f"sample_domain must be {videos} numbers, negative for the target")
    return np.broadcast_to(domains < 0, videos).copy()
