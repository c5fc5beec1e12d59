import pickle

import joblib
import numpy as np
import pandas
from reference import FOLDER, RANDOM, save_answers
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_iris
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def save_classifier(name, model, rows, inputs):
    joblib.dump(model, FOLDER / f"{name}.joblib")
    save_answers(name, inputs, [np.array(model.predict(rows).tolist()), model.predict_proba(rows)])


iris = load_iris()
search = GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {"logisticregression__C": [1, 10]})
search.fit(iris.data, iris.target_names[iris.target])
save_classifier("iris", search, iris.data[::10], {"x": iris.data[::10].astype(np.float32)})

x, y = load_diabetes(return_X_y=True)
trees = GradientBoostingRegressor(n_estimators=20, random_state=0).fit(x, y)
(FOLDER / "trees.pkl").write_bytes(pickle.dumps(trees))
save_answers("trees", {"x": x[:20].astype(np.float32)}, [trees.predict(x[:20])[:, None]])

trips = pandas.DataFrame(
    {"id": range(200), "fare paid": RANDOM.integers(2, 60, 200) / 2, "town": RANDOM.choice(["Åre", "Bath"], 200)}
)
is_dear = (trips["fare paid"] > np.where(trips["town"] == "Bath", 10, 20)).astype(int)
trips.loc[::7, "fare paid"] = np.nan
columns = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), ["fare paid"]), (OneHotEncoder(), ["town"])
)
table = make_pipeline(columns, LogisticRegression()).fit(trips, is_dear)
rows = trips[:10]
inputs = {"fare paid": rows[["fare paid"]].to_numpy(np.float32), "town": rows[["town"]].to_numpy(str)}
save_classifier("table", table, rows, inputs)

texts = ["A good ride", "Très bon trajet", "good and quick", "A bad ride", "Très mauvais trajet", "slow, bad driver"]
reviews = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, ["good"] * 3 + ["bad"] * 3)
save_classifier("reviews", reviews, texts, {"text": np.array(texts)})

joblib.dump(RandomForestClassifier(), FOLDER / "unfitted.joblib")
joblib.dump({"weights": [1, 2]}, FOLDER / "dictionary.joblib")
