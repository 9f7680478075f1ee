import pickle

import numpy as np
import pytest
from support import TINY, assert_same_weights, make_domain

pytest.importorskip("sklearn")

import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from abg_fast import InputError, train
from abg_fast.estimator import ABGClassifier

OPTIONS = TINY | {"method": "abg", "steps": 40}
SOURCE, TARGET = make_domain(), make_domain(shift=4, seed=1)
X = np.concatenate([SOURCE.frames, TARGET.frames]).reshape(48, 4, 10)
FLAT, Y = X.reshape(48, 40), np.concatenate([SOURCE.labels, TARGET.labels])
DOMAINS = np.repeat([1, -2], 24)


def test_it_trains_as_train_does_and_never_on_target_labels(tmp_path):
    want = train(SOURCE, TARGET, tmp_path, progress=False, **OPTIONS).model
    masked = np.where(DOMAINS < 0, -1, Y)
    for fitted in (
        ABGClassifier(**OPTIONS).fit(X, Y, DOMAINS),
        ABGClassifier(**OPTIONS).fit(list(X), masked),
        ABGClassifier(4, **OPTIONS).fit(FLAT, np.r_[Y[:24], Y[:24] + 1], DOMAINS),
    ):
        assert_same_weights(fitted.model_, want)
    probabilities = pickle.loads(pickle.dumps(fitted)).predict_proba(FLAT, DOMAINS)
    np.testing.assert_allclose(probabilities[:24], want.predict(SOURCE, "source"), atol=1e-6)
    np.testing.assert_allclose(probabilities[24:], want.predict(TARGET), atol=1e-6)


@pytest.mark.parametrize("classes", [["walk", "jump", "run"], [10, 2, 33]], ids=["names", "numbers"])
def test_in_a_pipeline(classes):
    y, pipeline = np.array(classes)[Y], make_pipeline(StandardScaler(), ABGClassifier(4, **OPTIONS))
    with sklearn.config_context(enable_metadata_routing=False):
        fitted = clone(pipeline).fit(FLAT, y, abgclassifier__sample_domain=DOMAINS)
        assert fitted.classes_.tolist() == sorted(classes)
        assert fitted.score(FLAT[24:], y[24:]) > 0.9


def test_in_a_search_with_routed_domains():
    search = GridSearchCV(
        ABGClassifier(**OPTIONS), {"learning_rate": [0.0, 0.04]}, cv=[(np.arange(48), np.arange(48))]
    )
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, Y, sample_domain=DOMAINS)
    assert search.best_params_ == {"learning_rate": 0.04} and search.best_score_ > 0.9


def test_in_skadas_pipeline():
    with sklearn.config_context(enable_metadata_routing=True):
        skada = pytest.importorskip("skada")
        pipeline = skada.make_da_pipeline(StandardScaler(), ABGClassifier(4, **OPTIONS))
        pipeline.fit(FLAT, np.where(DOMAINS < 0, -1, Y), sample_domain=DOMAINS)
        assert pipeline.score(FLAT[24:], Y[24:], sample_domain=DOMAINS[24:]) > 0.9


def test_bad_input():
    calls = {
        "source and target rows": lambda: ABGClassifier().fit(X, Y),
        "48 numbers": lambda: ABGClassifier().fit(X, Y, DOMAINS[1:]),
        "row 0 is of the source": lambda: ABGClassifier().fit(X, Y - 1, DOMAINS),
        "not 7 frames": lambda: ABGClassifier(7).fit(FLAT, Y, DOMAINS),
        "colour is no option": lambda: ABGClassifier(colour=1),
    }
    for message, call in calls.items():
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(NotFittedError):
        ABGClassifier().predict(X)
