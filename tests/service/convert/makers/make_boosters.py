"""Seeded XGBoost and LightGBM models in each of their files, with rows and the library's own answers to them.

SEED and ROUNDS choose other and more models, and ONLY those with that text in their names.
"""

import json
import os
import pickle
import warnings

import lightgbm
import numpy as np
import pandas
import xgboost
from exported import FOLDER, add_case, as_records, save_cases
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

ROWS = 500
EXPORTERS = {".pkl": "from_sklearn", ".json": "from_xgboost", ".ubj": "from_xgboost", ".txt": "from_lightgbm"}
TOWNS = ["Bath", "Leeds", "New York", "Oslo", "york"]
NUMBERS = ["age", "stamp", "count", "member"]


def table(random, rows, towns=TOWNS):
    frame = pandas.DataFrame(
        {
            "age": np.where(random.random(rows) < 0.15, np.nan, random.normal(size=rows).round(1)),
            "town": pandas.Categorical(random.choice([*towns, None], rows), towns),
            "stamp": 1.7e9 + random.integers(0, 2000, rows),
            "shop": pandas.Categorical(random.integers(1, 70, rows) * 10, range(10, 700, 10)),
            "count": random.integers(-1, 4, rows),
            "member": random.random(rows) < 0.5,
        }
    )
    score = frame["age"].fillna(2) + (frame["stamp"] > 1.7e9 + 777) + frame["member"] + 2 * (frame["count"] == 0)
    for name in ("town", "shop"):
        score += np.sin(frame[name].cat.codes * 5.0)
    return frame, score.to_numpy()


def target(kind, score):
    thirds = np.digitize(score, np.quantile(score, [0.3, 0.7]))
    return {
        "value": score + 50,
        "price": 1e6 + 1e4 * score,
        "share": 1 / (1 + np.exp(1 - score)),
        "values": np.c_[score, np.cos(score)],
        "binary": thirds // 2,
        "classes": thirds,
        "names": np.array(["low", "mid", "top"])[thirds],
        "odd": np.array([-1, 7, 7])[thirds],
        "truth": thirds > 0,
        "tags": np.c_[thirds == 0, thirds == 1, score > 1].astype(int),
    }[kind]


def questions(random, frame):
    """Rows like those of training, with gaps where there were none, fractions, and unseen categories."""
    rows = frame.sample(150, random_state=random.integers(99)).reset_index(drop=True)
    for name in ("age", "stamp", "count"):
        shifts = random.choice([0, 0, 0, np.nan, 0.05, -0.5, 0.5, 1e-9, -1e-36, 64], len(rows))
        rows[name] = rows[name] + shifts
    records = as_records(rows)
    for name, unseen in (("town", "Paris"), ("shop", 15)):
        if name in rows:
            rows.loc[:9, name] = np.nan
            for record in records[:10]:
                record[name] = unseen
    return rows, records


def estimator(kind, goal, columns=None, as_array=False, stops=False, towns=TOWNS, fit=None, **settings):
    def make(random):
        frame, score = table(random, ROWS, towns)
        frame, y = frame[columns or frame.columns], target(goal, score)
        rows, records = questions(random, frame)
        if as_array:
            frame, rows = frame.to_numpy(float), rows.to_numpy(float)
            records = [list(each.values()) for each in records]
        model, arguments = booster(kind, random, **settings), dict(fit or {})
        if stops:
            model.set_params(n_estimators=60, learning_rate=0.9, early_stopping_rounds=4)
            arguments["eval_set"] = [(frame[:60], np.r_[y[:30], y[60:90]])]
            arguments |= {"verbose": False} if isinstance(model, xgboost.XGBModel) else {}
        return model.fit(frame, y, **arguments), rows, records

    return make


def booster(kind, random, **settings):
    usual = {"n_estimators": int(random.integers(3, 12)), "max_depth": int(random.integers(3, 7)), "n_jobs": 1}
    if issubclass(kind, xgboost.XGBModel):
        return kind(**usual | {"enable_categorical": "tree_method" not in settings} | settings)
    return kind(**usual | {"verbose": -1, "min_child_samples": 5, "min_data_per_group": 3, "cat_smooth": 1} | settings)


def pipeline(kind, goal, encoder, sparse_threshold=0, scales=True, fit=None, output="default", **settings):
    def make(random):
        frame, score = table(random, ROWS)
        rows, records = questions(random, frame)
        frame, rows = (each.astype({"town": object, "shop": float}) for each in (frame, rows))
        rows.loc[:9, ["town", "shop"]] = "Paris", 15
        numbers = make_pipeline(SimpleImputer(), StandardScaler()) if scales else "passthrough"
        columns = make_column_transformer(
            (encoder(), ["town", "shop"]), (numbers, NUMBERS[:3]), sparse_threshold=sparse_threshold
        )
        model = make_pipeline(columns.set_output(transform=output), booster(kind, random, **settings))
        arguments = {f"{kind.__name__.lower()}__{name}": value for name, value in (fit or {}).items()}
        return model.fit(frame, target(goal, score), **arguments), rows, records

    return make


def one_hot():
    return OneHotEncoder(handle_unknown="ignore")


def ordinal():
    return OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


def ordered(random):
    frame, score = table(random, ROWS)
    frame = frame.drop(columns="member").assign(town=frame["town"].cat.as_ordered())
    return booster(LR, random).fit(frame, score), *questions(random, frame)


def calibrated(random):
    frame, score = table(random, ROWS)
    forest = booster(LC, random, boosting_type="rf", subsample=0.6, subsample_freq=1)
    return CalibratedClassifierCV(forest, cv=2).fit(frame, target("binary", score)), *questions(random, frame)


def survival(random):
    frame, score = table(random, ROWS)
    bounds = {"label_lower_bound": score + 9, "label_upper_bound": score + 10}
    data = xgboost.DMatrix(frame, enable_categorical=True, **bounds)
    return xgboost.train({"objective": "survival:aft", "nthread": 1}, data, 5), *questions(random, frame)


def squared_error(y, predicted):
    return predicted - y, np.ones_like(y)


XC, XR, LC, LR = xgboost.XGBClassifier, xgboost.XGBRegressor, lightgbm.LGBMClassifier, lightgbm.LGBMRegressor
GROUPS = {"group": [ROWS // 10] * 10}
XGBOOST_VALUES = "reg:squarederror reg:absoluteerror reg:gamma reg:tweedie"
LIGHTGBM_VALUES = "regression regression_l1 huber fair poisson quantile mape gamma tweedie"
MODELS = {
    **{f"x-{each}": estimator(XR, "value", objective=each) for each in XGBOOST_VALUES.split()},
    **{f"x-{each}": estimator(XR, "value", objective=each) for each in ("count:poisson", "survival:cox")},
    **{f"x-{each}": estimator(XC, "binary", objective=f"binary:{each}") for each in ("logistic", "logitraw", "hinge")},
    **{f"x-{each}": estimator(XC, "classes", objective=f"multi:{each}") for each in ("softprob", "softmax")},
    **{f"x-{each}": estimator(XR, "share", objective=f"reg:{each}error") for each in ("squaredlog", "pseudohuber")},
    "x-softprob-of-two": estimator(XC, "binary", objective="multi:softprob", num_class=2),
    "x-share": estimator(XR, "share", objective="reg:logistic", base_score=0.2),
    "x-quantiles": estimator(XR, "value", objective="reg:quantileerror", quantile_alpha=[0.1, 0.5, 0.9]),
    "x-custom": estimator(XR, "value", objective=squared_error),
    "x-survival": survival,
    "x-ranker": estimator(xgboost.XGBRanker, "classes", fit=GROUPS),
    "x-long-sum": estimator(XR, "price", NUMBERS, objective="reg:gamma", n_estimators=1500, max_depth=2, eta=0.01),
    "x-outputs": estimator(XR, "values"),
    "x-vector-leaves": estimator(XR, "values", NUMBERS, multi_strategy="multi_output_tree"),
    "x-tags": estimator(XC, "tags"),
    "x-stops": estimator(XC, "classes", stops=True, num_parallel_tree=2),
    "x-dart": estimator(XC, "classes", booster="dart", rate_drop=0.4),
    "x-forest": estimator(xgboost.XGBRFClassifier, "binary"),
    "x-linear": estimator(XC, "classes", ["age", "count", "stamp"], booster="gblinear", max_depth=None),
    "x-linear-outputs": estimator(XR, "values", ["age", "count", "stamp"], booster="gblinear", missing=-1),
    "x-pruned": estimator(XR, "value", NUMBERS, tree_method="exact", gamma=8),
    "x-one-hot-splits": estimator(XR, "value", max_cat_to_onehot=100),
    "x-missing": estimator(XR, "value", ["age", "stamp", "count"], missing=-1),
    "x-missing-zero": estimator(XR, "value", missing=0),
    "x-array": estimator(XC, "binary", NUMBERS, as_array=True, feature_types=["q", "q", "q", "c"]),
    "x-sparse": pipeline(XC, "binary", one_hot, sparse_threshold=1, scales=False),
    "x-dense": pipeline(XR, "value", one_hot),
    "x-codes": pipeline(XR, "value", ordinal, feature_types=["c", "c", "q", "q", "q"]),
    **{f"l-{each}": estimator(LR, "value", objective=each) for each in LIGHTGBM_VALUES.split()},
    **{f"l-{each}": estimator(LR, "share", objective=each) for each in ("cross_entropy", "cross_entropy_lambda")},
    **{f"l-{goal}": estimator(LC, goal, towns=[*TOWNS, "Åre"]) for goal in ("binary", "names", "odd", "truth")},
    "l-slope": estimator(LC, "binary", sigmoid=0.4),
    "l-one-against-all": estimator(LC, "classes", objective="multiclassova", sigmoid=2),
    "l-root": estimator(LR, "value", reg_sqrt=True),
    "l-custom": estimator(LR, "value", objective=squared_error),
    "l-ranker": estimator(lightgbm.LGBMRanker, "classes", fit=GROUPS),
    "l-stops": estimator(LC, "classes", stops=True),
    "l-dart": estimator(LC, "binary", boosting_type="dart", drop_rate=0.5, skip_drop=0),
    "l-forest": estimator(LC, "names", boosting_type="rf", subsample=0.6, subsample_freq=1),
    "l-zeros": estimator(LR, "value", zero_as_missing=True),
    "l-no-gaps": estimator(LR, "value", use_missing=False),
    "l-calibrated": calibrated,
    "l-ordered": ordered,
    "l-also-codes": estimator(LR, "value", ["town", *NUMBERS], fit={"categorical_feature": ["town", "count"]}),
    "l-array": estimator(LC, "binary", NUMBERS, as_array=True, fit={"categorical_feature": [2]}),
    "l-sparse": pipeline(LC, "names", one_hot, sparse_threshold=1),
    "l-codes": pipeline(LR, "value", ordinal, fit={"categorical_feature": [0, 1]}, output="pandas"),
    "refused-doubt": estimator(LR, "value", fit={"categorical_feature": ["town", "shop", "count"]}),
    "refused-linear": estimator(LR, "value", linear_tree=True),
    "refused-custom": estimator(LC, "binary", objective=squared_error),
    "refused-letters": estimator(XR, "value", towns=[*TOWNS, "Åre"]),
}


def saved(model, form, stem):
    """The file, and what the library makes of it."""
    is_xgboost = isinstance(model, xgboost.XGBModel)
    if form == 1 and is_xgboost and np.isnan(model.missing):  # which only a pickle keeps
        model.save_model(path := stem.with_suffix(".json"))
        return path, model
    if form in (2, 3) and is_xgboost:
        model = model.get_booster()
    if form in (1, 2) and isinstance(model, lightgbm.LGBMModel):
        model = model.booster_
    if (form == 2 and isinstance(model, xgboost.Booster)) or (form == 1 and isinstance(model, lightgbm.Booster)):
        model.save_model(path := stem.with_suffix(".ubj" if form == 2 else ".txt"))
    else:
        (path := stem.with_suffix(".pkl")).write_bytes(pickle.dumps(model))
    return path, model


def answers(model, rows):
    if isinstance(model, xgboost.Booster):
        return [model.predict(xgboost.DMatrix(rows, enable_categorical=True))]
    return [getattr(model, name)(rows) for name in ("predict", "predict_proba") if hasattr(model, name)]


warnings.simplefilter("ignore")
first = int(os.environ.get("SEED", 0))
for seed in range(first, first + int(os.environ.get("ROUNDS", 1))):
    for number, (kind, make) in enumerate(MODELS.items()):
        if os.environ.get("ONLY", "") not in kind:
            continue
        name = f"{kind.replace(':', '-')}-{seed}"
        model, rows, records = make(np.random.default_rng([seed, number]))
        # Most of these differ in how their classes answer, so the estimator itself comes first.
        is_about_its_class = hasattr(model, "classes_") or kind.startswith(("refused", "x-missing"))
        forms = [0, 1 + (seed + number) % 3] if is_about_its_class else [(seed + number) % 4]
        for form in forms[: 1 if kind.startswith("refused") or hasattr(model, "steps") else 2]:
            path, judge = saved(model, form, FOLDER / f"{name}-{form}")
            add_case(path.stem, EXPORTERS[path.suffix], path, records, answers(judge, rows))

model, rows, records = estimator(LR, "value")(np.random.default_rng(first))
text = model.booster_.model_to_string().replace("member", "a_member")
records = [{name.replace("member", "a member"): cell for name, cell in each.items()} for each in records]
(path := FOLDER / "windows.model").write_text(text.replace("\n", " \n") + "\n\n", "utf-8-sig", newline="\r\n")
add_case("windows", "from_lightgbm", path, records, answers(model, rows))
(path := FOLDER / "cut.txt").write_text(text.partition("pandas_categorical")[0][:-50])
add_case("refused-cut-text", "from_lightgbm", path, [], [])

model, rows, records = estimator(XR, "value")(np.random.default_rng(first))
document = json.loads(model.get_booster().save_raw("json"))
(path := FOLDER / "indented.bst").write_text(json.dumps(document, indent=2), "utf-8-sig", newline="\r\n")
add_case("indented", "from_xgboost", path, records, answers(model, rows))
for form in ("json", "ubj"):
    (path := FOLDER / f"cut.{form}").write_bytes(model.get_booster().save_raw(form)[:-900])
    add_case(f"refused-cut-{form}", "from_xgboost", path, [], [])
del document["learner"]["gradient_booster"]["model"]["cats"]
(path := FOLDER / "old.json").write_text(json.dumps(document | {"version": [2, 1, 4]}))
add_case("refused-old-categories", "from_xgboost", path, [], [])
save_cases()
