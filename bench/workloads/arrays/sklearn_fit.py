"""Cross-validated scaler, PCA and logistic regression on 50,000 x 60 (0.4-24 MB arrays)."""

import json
import time

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

rng = np.random.default_rng(0)
X = rng.normal(size=(50_000, 60))
y = (X @ rng.normal(size=(60, 4)) + rng.normal(size=(50_000, 4))).argmax(axis=1)

start = time.perf_counter()
model = make_pipeline(StandardScaler(), PCA(40, random_state=0), LogisticRegression())
scores = cross_val_score(model, X, y, cv=4)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(scores.mean())}))
