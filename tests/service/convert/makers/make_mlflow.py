"""Folders that MLflow itself saves, and skops files, with rows and the answers that MLflow's own loader gives."""

import importlib
import os
import sys

import lightgbm
import mlflow.lightgbm
import mlflow.pyfunc
import mlflow.sklearn
import mlflow.xgboost
import numpy as np
import pandas
import skops.io
import xgboost
from exported import FOLDER, add_case, as_records, save_cases
from mlflow.models import infer_signature
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

random = np.random.default_rng(0)
trips = pandas.DataFrame(
    {
        "fare paid": random.normal(20, 5, 300),
        "stops": random.integers(0, 5, 300),
        "member": random.random(300) < 0.5,
        "weight": random.random(300, np.float32),
        "town": random.choice(["Bath", "Oslo", "York"], 300),
    }
)
cost = (trips["fare paid"] + 3 * trips["stops"] + 4 * trips["member"] + 5 * (trips["town"] == "Oslo")).to_numpy()
is_dear = (cost > 30).astype(int)
verdict = np.array(["cheap", "dear"])[is_dear]
numbers, categories = trips.drop(columns="town"), trips.astype({"town": "category"})


def pipeline(last):
    columns = make_column_transformer((StandardScaler(), ["fare paid", "stops"]), (OneHotEncoder(), ["town"]))
    return make_pipeline(columns, last).fit(trips, is_dear)


def save(name, flavour, model, rows, judge=None, is_signed=True, **settings):
    """`judge` answers in place of MLflow, whose signatures know no categories."""
    if settings.get("serialization_format") == "skops":
        settings["skops_trusted_types"] = skops.io.get_untrusted_types(data=skops.io.dumps(model))
    signature = infer_signature(rows) if is_signed else False
    flavour.save_model(model, str(FOLDER / name), signature=signature, pip_requirements=[], **settings)
    answer = judge[:40] if judge is not None else mlflow.pyfunc.load_model(str(FOLDER / name)).predict(rows[:40])
    add_case(name, "from_mlflow", FOLDER / name, as_records(rows[:40]), [answer])


forest = pipeline(RandomForestClassifier(5, random_state=0))
light = lightgbm.LGBMClassifier(n_estimators=8, verbose=-1).fit(numbers, verdict)
for form in ("pickle", "cloudpickle", "skops"):
    save(f"sklearn-{form}", mlflow.sklearn, forest, trips, serialization_format=form)
    save(f"lightgbm-{form}", mlflow.lightgbm, light, numbers, serialization_format=form)
extreme = xgboost.XGBClassifier(n_estimators=8).fit(numbers, is_dear)
for form in ("json", "ubj", "xgb"):
    save(f"xgboost-{form}", mlflow.xgboost, extreme, numbers, model_format=form)
gaps = numbers.astype({"stops": float}).mask(np.eye(300, 4, dtype=bool) & [True, True, False, True])
gaps = gaps.astype({"member": bool, "weight": np.float32})
add_case("gaps", "from_mlflow", FOLDER / "xgboost-ubj", as_records(gaps[:40]), [extreme.predict(gaps[:40])])
save("xgboost-booster", mlflow.xgboost, extreme.get_booster(), numbers)
save("lightgbm-booster", mlflow.lightgbm, light.booster_, numbers)
save("boosted-pipeline", mlflow.sklearn, pipeline(xgboost.XGBClassifier()), trips, serialization_format="skops")
save("probabilities", mlflow.sklearn, pipeline(LogisticRegression()), trips, pyfunc_predict_fn="predict_proba")
line = LogisticRegression(max_iter=999).fit(numbers.to_numpy(float), verdict)
save("named-by-signature", mlflow.sklearn, line, numbers)
save("tensor", mlflow.sklearn, line, numbers.to_numpy(float))
save("unsigned", mlflow.sklearn, line, numbers.to_numpy(float), is_signed=False)
model = xgboost.XGBRegressor(n_estimators=8, enable_categorical=True).fit(categories, cost)
save("xgboost-categories", mlflow.xgboost, model, trips, model.predict(categories))
model = lightgbm.LGBMRegressor(n_estimators=8, verbose=-1, min_data_per_group=5).fit(categories, cost)
save("lightgbm-categories", mlflow.lightgbm, model.booster_, trips, model.predict(categories))

(FOLDER / "own_steps.py").write_text("import sklearn.linear_model as m\nclass Own(m.LogisticRegression): pass\n")
sys.path.append(str(FOLDER))
own = importlib.import_module("own_steps").Own(max_iter=999).fit(numbers, verdict)
save("own-code", mlflow.sklearn, own, numbers, code_paths=[FOLDER / "own_steps.py"], serialization_format="pickle")


class Python(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input):
        return model_input


mlflow.pyfunc.save_model(str(FOLDER / "python"), python_model=Python(), pip_requirements=[])
add_case("refused-python", "from_mlflow", FOLDER / "python", [], [])

for name, model, rows in [
    ("forest", forest, trips),
    ("histograms", HistGradientBoostingRegressor(max_iter=5).fit(numbers, cost), numbers),
    ("light", light, numbers),
    ("extreme", extreme, numbers),
]:
    skops.io.dump(model, path := FOLDER / f"{name}.skops")
    add_case(name, "from_skops", path, as_records(rows[:40]), [model.predict(rows[:40])])
skops.io.dump(make_pipeline(FunctionTransformer(os.getcwd), line), FOLDER / "untrusted.skops")
save_cases()
