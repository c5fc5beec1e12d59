"""Fits the model of the `tables` works, and saves some records with its own answers. It runs in MLServer's venv."""

import json
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

FITTED_ROWS, ASKED_ROWS = 2000, 4000
NUMBERS = [f"number{place}" for place in range(16)]
CATEGORIES = [f"category{place}" for place in range(4)]


def main(folder: Path) -> None:
    rng, rows = np.random.default_rng(0), FITTED_ROWS + ASKED_ROWS
    numbers, kinds = rng.standard_normal((rows, len(NUMBERS))), rng.integers(8, size=(rows, len(CATEGORIES)))
    frame = pd.DataFrame(numbers, columns=NUMBERS)
    frame[CATEGORIES] = np.char.add("kind", kinds.astype(str))
    score = numbers @ rng.standard_normal(len(NUMBERS)) + (kinds % 3 - 1).sum(axis=1) + rng.standard_normal(rows)
    columns = ColumnTransformer(
        [("numbers", StandardScaler(), NUMBERS), ("categories", OneHotEncoder(handle_unknown="ignore"), CATEGORIES)]
    )
    model = make_pipeline(columns, GradientBoostingClassifier(n_estimators=100, max_depth=5, random_state=0))
    model.fit(frame[:FITTED_ROWS], (score[:FITTED_ROWS] > 0).astype(int))
    joblib.dump(model, folder / "model.joblib")
    asked = frame[FITTED_ROWS:]
    saved = {"records": asked.to_dict("records"), "probabilities": model.predict_proba(asked).tolist()}
    (folder / "asked.json").write_text(json.dumps(saved))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
