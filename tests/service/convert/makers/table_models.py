"""Seeded tables, and the models to fit on them. Each case gives a fitted model, and rows to ask it about."""

import numpy as np
import pandas
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

NUMBERS = ["age", "income", "joined at", "dose"]
TEXTS = ["city", "plan"]
CATEGORIES = [*TEXTS, "member", "floor"]
FITTED_ROWS = 300


def people(random, gaps=True, unseen=True, rows=500):
    """The rows past FITTED_ROWS have values that fitting never saw."""
    table = pandas.DataFrame(
        {
            "id": [f"c{number}" for number in range(rows)],
            "age": random.integers(18, 90, rows).astype(float),
            "city": random.choice(["Åre", "Bath", "nan", "a, b", "Rare"], rows, p=[0.4, 0.3, 0.14, 0.14, 0.02]),
            "income": random.lognormal(10, 1, rows).round(2),
            "joined at": 1_700_000_000.0 + random.integers(0, 200, rows),
            "member": random.random(rows) < 0.4,
            "plan": random.choice(["1", "2"], rows),
            "dose": random.integers(1, 30, rows) / 10,
            "floor": random.choice([-1, 0, 7, 20_000_001], rows),
        }
    )
    score = (
        (table["age"] > 50) + (table["joined at"] % 200 > 99) * 2 + (table["city"] == "Bath") + table["member"] * 1.0
    )
    score += table["dose"] - (table["floor"] == 7) + random.normal(0, 0.5, rows)
    if unseen:
        table.loc[FITTED_ROWS::7, "city"] = "Oslo"
        table.loc[FITTED_ROWS::9, "floor"] = 20_000_000
    if gaps:
        for name in ("age", "income", "city"):
            table.loc[random.random(rows) < 0.15, name] = np.nan
        # These have none in fitting.
        table.loc[FITTED_ROWS::5, ["dose", "plan"]] = np.nan
    return table, score.to_numpy()


def target(score, kind):
    thirds = np.digitize(score, np.quantile(score, [1 / 3, 2 / 3]))
    return {
        "value": score,
        "count": np.abs(score).round() + 1,
        "far": score + 1.7e9,
        "values": np.column_stack([score, score**2]),
        "two": (thirds > 0).astype(int),
        "truth": thirds > 0,
        "three": np.array(["low", "middle", "top"])[thirds],
        "several": np.column_stack([thirds, score > np.median(score)]),
        "tags": np.column_stack([thirds > 0, thirds > 1]).astype(int),
    }[kind]


def case(model, kind, columns=None, gaps=True, unseen=True, change=lambda table: table):
    def make(random):
        table, score = people(random, gaps, unseen)
        table = change(table if columns is None else table[columns])
        model.set_params(**{name: 0 for name in model.get_params() if name.endswith("random_state")})
        return model.fit(table[:FITTED_ROWS], target(score, kind)[:FITTED_ROWS]), table

    return make


def textbook(last, encoder=None, scaler=None, **options):
    numbers = make_pipeline(SimpleImputer(strategy="median"), scaler or StandardScaler())
    texts = make_pipeline(SimpleImputer(strategy="most_frequent"), encoder or OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer((numbers, NUMBERS), (texts, TEXTS), ("passthrough", ["member"]), **options)
    return make_pipeline(columns, last)


def encoded(encoder, last, columns=CATEGORIES):
    return make_pipeline(make_column_transformer((encoder, columns), ("passthrough", NUMBERS)), last)


def forest(**options):
    return ensemble.RandomForestClassifier(5, **options)


def boosted():
    return ensemble.GradientBoostingClassifier(n_estimators=10)


def histograms(**options):
    return ensemble.HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=3, **options)


def logistic():
    return linear_model.LogisticRegression()


def on_numbers(model, kind, **options):
    return case(model, kind, NUMBERS, **options)


def scaled(*steps, kind):
    return on_numbers(make_pipeline(StandardScaler(), *steps), kind, gaps=False)


def as_categories(table):
    return table.astype(dict.fromkeys(CATEGORIES, "category"))


def with_none(table):
    return table.astype({"city": object, "plan": object}).assign(
        city=lambda t: t["city"].where(t["city"].notna(), None)
    )


def with_prose(table):
    notes = np.where(table["age"] > 50, "Très bon, the good good ride", "a BAD ride and slow")
    return table.assign(notes=notes + " to " + table["city"])


def on_prose(*steps):
    return case(make_pipeline(*steps), "two", gaps=False, change=lambda table: with_prose(table)["notes"])


def gap_goes_left(_):
    rows = np.array([[0], [1], [2], [3], [np.nan]])
    return tree.DecisionTreeClassifier().fit(rows, [0, 0, 1, 1, 0]), rows


def timestamps(_):
    rows = 1_700_000_000.0 + np.arange(200)[:, None]
    return make_pipeline(StandardScaler(), tree.DecisionTreeClassifier()).fit(rows, np.arange(200) >= 100), rows


def many_categories(random):
    table = pandas.DataFrame({"shop": pandas.Categorical([f"s{each}" for each in random.integers(0, 200, 2000)])})
    return histograms().fit(table[:1500], random.random(200)[table["shop"].cat.codes[:1500]] > 0.5), table


def random_pipeline(random):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    p = preprocessing
    scaler = pick(p.StandardScaler(), p.MinMaxScaler(clip=True), p.RobustScaler(), p.MaxAbsScaler(), "passthrough")
    encoder = pick(
        OneHotEncoder(handle_unknown="ignore", drop=pick(None, "first", "if_binary")),
        OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3, sparse_output=False),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, min_frequency=pick(None, 20)),
    )
    last = pick(forest(), ensemble.ExtraTreesClassifier(5), boosted(), histograms(), tree.DecisionTreeClassifier())
    return case(textbook(last, encoder, scaler), pick("two", "three", "truth"))(random)


ignoring = {"handle_unknown": "ignore"}
members = [("trees", forest()), ("bins", histograms())]
CASES = {
    "gap-goes-left": gap_goes_left,
    "timestamps": timestamps,
    "many-categories": many_categories,
    **{f"random-{number}": random_pipeline for number in range(8)},
    "textbook": case(textbook(logistic()), "three"),
    "textbook-sparse": case(textbook(forest(), sparse_threshold=1), "two"),
    "textbook-frames": case(
        textbook(forest(), OneHotEncoder(sparse_output=False, **ignoring)).set_output(transform="pandas"), "two"
    ),
    "closed": case(textbook(forest(), OneHotEncoder(drop="first")), "two", unseen=False),
    "forest": on_numbers(forest(), "three"),
    "forest-array": on_numbers(ensemble.ExtraTreesRegressor(5), "values", change=np.asarray),
    "forest-targets": on_numbers(forest(), "several"),
    "far-target": on_numbers(tree.DecisionTreeRegressor(), "far"),
    "one-leaf": on_numbers(tree.DecisionTreeClassifier(min_samples_split=999), "two"),
    "boosted-exponential": scaled(boosted().set_params(loss="exponential"), kind="two"),
    "boosted-huber": scaled(ensemble.GradientBoostingRegressor(n_estimators=10, loss="huber"), kind="value"),
    "histograms": case(histograms(), "three", NUMBERS + CATEGORIES, change=as_categories),
    "histograms-poisson": on_numbers(ensemble.HistGradientBoostingRegressor(max_iter=10, loss="poisson"), "count"),
    "histograms-codes": case(
        encoded(
            OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan),
            histograms(categorical_features=[0, 1, 2, 3]),
        ),
        "two",
    ),
    "gap-as-category": case(
        encoded(OneHotEncoder(min_frequency=20, **ignoring), forest()).set_params(
            columntransformer__sparse_threshold=0
        ),
        "two",
    ),
    "none-as-category": case(
        encoded(OneHotEncoder(sparse_output=False, **ignoring), forest()), "two", change=with_none
    ),
    "target-encoder": case(encoded(preprocessing.TargetEncoder(), histograms()), "three"),
    "long-ids": case(
        encoded(OneHotEncoder(sparse_output=False, **ignoring), forest(), ["floor"]),
        "two",
        change=lambda table: table.assign(floor=table["floor"] + 2**60),
    ),
    "mixed-imputer": case(
        encoded(
            make_pipeline(
                SimpleImputer(strategy="most_frequent", add_indicator=True),
                OneHotEncoder(sparse_output=False, **ignoring),
            ),
            forest(),
        ),
        "two",
    ),
    "remainder": case(
        make_pipeline(
            make_column_transformer(
                ("drop", [0]),
                (
                    make_pipeline(SimpleImputer(strategy="constant", fill_value="?"), OneHotEncoder(**ignoring)),
                    make_column_selector("city|plan"),
                ),
                remainder="passthrough",
            ),
            histograms(),
        ),
        "two",
    ),
    "mixed-array": case(
        make_pipeline(
            make_column_transformer((OneHotEncoder(**ignoring), [0]), remainder=SimpleImputer(add_indicator=True)),
            forest(),
        ),
        "two",
        ["city", *NUMBERS],
        change=np.asarray,
    ),
    "encoder-first": case(make_pipeline(OneHotEncoder(**ignoring), logistic()), "two", CATEGORIES),
    "named-label": case(
        make_pipeline(make_column_transformer((StandardScaler(), ["label"])), forest()),
        "two",
        change=lambda table: table.rename(columns={"age": "label"}),
    ),
    "sentinel": on_numbers(
        make_pipeline(SimpleImputer(missing_values=-1), forest()), "two", change=lambda table: table.fillna(-1)
    ),
    "search": case(RandomizedSearchCV(textbook(logistic()), {"logisticregression__C": [1, 9]}, n_iter=2, cv=2), "two"),
    "inner-search": case(textbook(GridSearchCV(forest(), {"max_depth": [2, 4]}, cv=2)), "two"),
    "logarithm": case(textbook(histograms(), scaler=FunctionTransformer(np.log1p)), "two"),
    "power": case(
        textbook(histograms(), scaler=make_pipeline(StandardScaler(), preprocessing.PowerTransformer())), "two"
    ),
    "quantiles": on_numbers(make_pipeline(preprocessing.QuantileTransformer(n_quantiles=99), histograms()), "two"),
    "bins": case(textbook(logistic(), scaler=preprocessing.KBinsDiscretizer()), "two"),
    "union": scaled(make_union(PCA(2, whiten=True), SelectKBest(k=2), preprocessing.Binarizer()), forest(), kind="two"),
    "polynomial": scaled(
        preprocessing.PolynomialFeatures(3), preprocessing.Normalizer(), linear_model.Ridge(), kind="values"
    ),
    "line-on-timestamps": on_numbers(linear_model.LinearRegression(), "value", gaps=False),
    "poisson": scaled(linear_model.PoissonRegressor(), kind="count"),
    "margins-only": scaled(svm.LinearSVC(), kind="three"),
    "ridge-classifier": scaled(linear_model.RidgeClassifier(), kind="two"),
    "descent": scaled(linear_model.SGDClassifier(loss="log_loss"), kind="three"),
    "discriminant": scaled(LinearDiscriminantAnalysis(), kind="three"),
    "elimination": scaled(RFE(logistic()), kind="two"),
    "network": scaled(MLPClassifier([8], max_iter=20), kind="three"),
    "network-tags": scaled(MLPClassifier([8], max_iter=20), kind="tags"),
    "network-values": scaled(MLPRegressor(hidden_layer_sizes=[8], activation="tanh", max_iter=20), kind="value"),
    "soft-voting": on_numbers(ensemble.VotingClassifier(members, voting="soft", weights=[1, 2]), "three"),
    "hard-voting": on_numbers(ensemble.VotingClassifier([*members, ("tree", tree.DecisionTreeClassifier())]), "three"),
    "bagging": on_numbers(ensemble.BaggingClassifier(n_estimators=3, max_features=0.8), "three"),
    "adaptive": scaled(ensemble.AdaBoostClassifier(n_estimators=9), kind="three"),
    "adaptive-two": scaled(ensemble.AdaBoostClassifier(n_estimators=9), kind="two"),
    "adaptive-values": scaled(ensemble.AdaBoostRegressor(n_estimators=9), kind="value"),
    "stacking": on_numbers(ensemble.StackingClassifier(members, cv=2), "two"),
    "against-the-rest": on_numbers(OneVsRestClassifier(histograms()), "three"),
    "targets": on_numbers(MultiOutputClassifier(forest()), "several"),
    "values": on_numbers(MultiOutputRegressor(tree.DecisionTreeRegressor()), "values"),
    "calibrated": case(CalibratedClassifierCV(textbook(svm.LinearSVC()), cv=2), "three"),
    "isotonic": on_numbers(CalibratedClassifierCV(forest(), method="isotonic", cv=2), "two"),
    "threshold": on_numbers(FixedThresholdClassifier(forest(), threshold=0.3), "two"),
    "tuned-threshold": case(TunedThresholdClassifierCV(textbook(logistic()), cv=2), "two"),
    "log-target": case(
        TransformedTargetRegressor(textbook(linear_model.Ridge()), func=np.log1p, inverse_func=np.expm1), "count"
    ),
    "transformer": case(textbook("passthrough"), "two"),
    "kernel": case(textbook(svm.SVC()), "three"),
    "kernel-values": scaled(svm.SVR(), kind="value"),
    "bayes": case(textbook(GaussianNB()), "truth"),
    "neighbours": scaled(KNeighborsClassifier(), kind="three"),
    "clusters": scaled(KMeans(3), kind="two"),
    "outliers": scaled(ensemble.IsolationForest(n_estimators=5), kind="two"),
    "discriminant-first": scaled(LinearDiscriminantAnalysis(), forest(), kind="three"),
    "clusters-first": scaled(KMeans(3), logistic(), kind="three"),
    "imputed-integers": case(
        encoded(make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), forest(), ["floor"]),
        "two",
        unseen=False,
    ),
    "imputed-booleans": case(
        encoded(
            make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(drop="if_binary")),
            forest(),
            ["member"],
        ),
        "two",
        change=lambda table: table.assign(member=table["member"].astype(object).where(table["age"].notna())),
    ),
    "constant-imputer": case(
        encoded(
            make_pipeline(
                SimpleImputer(strategy="constant", fill_value="?"), OneHotEncoder(sparse_output=False, **ignoring)
            ),
            forest(),
        ),
        "two",
    ),
    "none-past-an-imputer": case(
        encoded(
            make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder(sparse_output=False, **ignoring)),
            forest(),
            TEXTS,
        ),
        "two",
        change=lambda table: with_none(table).fillna({"plan": "1"}),
    ),
    "imputer-first": case(
        make_pipeline(
            SimpleImputer(strategy="most_frequent").set_output(transform="pandas"),
            make_column_transformer((OneHotEncoder(**ignoring), CATEGORIES), (StandardScaler(), NUMBERS)),
            forest(),
        ),
        "two",
        NUMBERS + CATEGORIES,
    ),
    "quadratic": scaled(QuadraticDiscriminantAnalysis(), kind="three"),
    "one-against-one": scaled(OneVsOneClassifier(svm.LinearSVC()), kind="three"),
    "embedding": on_numbers(
        make_pipeline(ensemble.RandomTreesEmbedding(3, max_depth=3, sparse_output=False), logistic()), "two", gaps=False
    ),
    "domain": case(textbook(logistic(), scaler=FunctionTransformer(np.log)), "two"),
    "nullable": case(
        textbook(forest()).set_params(**{"columntransformer__pipeline-2__simpleimputer__missing_values": pandas.NA}),
        "two",
        change=lambda table: table.astype({"age": "Int64", "city": "string", "plan": "string"}),
    ),
    "single-precision": case(textbook(histograms()), "two", change=lambda table: table.astype({"dose": np.float32})),
    "wrapped-numbers": case(
        CalibratedClassifierCV(make_pipeline(make_column_transformer((SimpleImputer(), NUMBERS)), forest()), cv=2),
        "two",
    ),
    "prose-pairs": on_prose(TfidfVectorizer(stop_words="english", ngram_range=(1, 3)), logistic()),
    "prose-letters": on_prose(TfidfVectorizer(analyzer="char", ngram_range=(2, 3)), logistic()),
    "prose-column": case(
        make_pipeline(
            make_column_transformer(
                (TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2)), "notes"), ("passthrough", ["dose"])
            ),
            forest(),
        ),
        "two",
        gaps=False,
        change=with_prose,
    ),
    "prose": on_prose(CountVectorizer(stop_words="english", binary=True), MultinomialNB()),
}


class Doubled(StandardScaler):
    def transform(self, X):
        return 2 * super().transform(X)


REFUSED = {
    "nearest-imputer": on_numbers(make_pipeline(KNNImputer(), logistic()), "two"),
    "hidden-trees": scaled(OneVsOneClassifier(histograms()), kind="three"),
    "own-function": scaled(FunctionTransformer(lambda x: x + 1), forest(), kind="two"),
    "own-class": scaled(Doubled(), forest(), kind="two"),
    "no-converter": scaled(preprocessing.SplineTransformer(), forest(), kind="two"),
}
