"""Fit as in scikit-learn, export to ONNX, and predict with onnxruntime alone.

Needs  pip install ".[sklearn,onnx]" onnxruntime
"""

import json
import tempfile

import numpy as np
import onnxruntime

import abg_fast

random = np.random.default_rng(0)
y = np.tile(["jump", "run", "walk"], 80)
sample_domain = np.repeat([1, -1], 120)  # negative for the target, whose labels are not trained on
X = np.tile(random.normal(size=(3, 1, 32)), (80, 1, 1)) + random.normal(size=(240, 5, 32))
X[120:] += 4

classifier = abg_fast.ABGClassifier(method="abg", width=16, batch_size=16, steps=60)
classifier.fit(X, y, sample_domain)

with tempfile.TemporaryDirectory() as folder:
    abg_fast.export(classifier.model_, f"{folder}/model.onnx")
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
class_names = np.array(json.loads(session.get_modelmeta().custom_metadata_map["class_names"]))
(probabilities,) = session.run(None, {"features": X[120:].astype(np.float32)})
print(f"target accuracy: {100 * np.mean(class_names[probabilities.argmax(1)] == y[120:]):.0f}%")
