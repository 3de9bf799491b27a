import inspect

import numpy as np
import pytest
import sklearn
from sklearn import calibration, ensemble, feature_selection, inspection, linear_model, model_selection, pipeline, tree
from sklearn.utils.estimator_checks import parametrize_with_checks
from tables import learner, mixed, numeric

import fasttree
from fasttree.estimators.loading import LEARNERS

pytestmark = pytest.mark.slow

DRAWN = "a bootstrap draws rows, so a weight of 2 is not two rows; scikit-learn's own forests fail this too"
DEALT = "rows are dealt into folds, so a weight of 2 is not two rows"
QUICK = {"n_estimators": 10, "effort": "low"}
FRACTIONS = "the check ignores the tag for categorical input and passes fractions, which ID3 refuses by design"
NAMESAKES = [name for name in LEARNERS if name.startswith(("Decision", "RandomForest", "Extra"))]
# docs/scikit-learn.md explains these.
ABSENT_ARGUMENTS = {"check_input"}


def expected_failures(estimator):
    if getattr(estimator, "bootstrap", False) or isinstance(estimator, fasttree.IsolationForest):
        return dict.fromkeys([f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")], DRAWN)
    if hasattr(estimator, "effort"):
        return dict.fromkeys([f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")], DEALT)
    if isinstance(estimator, fasttree.ID3Classifier):
        checks = "sample_weight_equivalence_on_dense_data estimators_nan_inf classifiers_one_label_sample_weights"
        return {f"check_{name}": FRACTIONS for name in [*checks.split(), "class_weight_classifiers"]}
    return {}


@parametrize_with_checks(
    [
        kind(**{name: x for name, x in QUICK.items() if hasattr(kind, name)})
        for kind in LEARNERS.values()
        if kind._estimator_type not in ("ranker", "survival")
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMESAKES)
def test_signatures_and_fitted_attributes_cover_scikit_learns(name):
    ours, theirs = getattr(fasttree, name)(), getattr(tree if name.startswith("Decision") else ensemble, name)()
    assert theirs.get_params().items() <= ours.get_params().items()
    for model in ours, theirs:
        model.set_params(**{"oob_score": True, "bootstrap": True} if hasattr(model, "bootstrap") else {}).fit(
            *numeric(100)
        )
    for attribute in (x for x in dir(theirs) if not x.startswith("_") and hasattr(theirs, x)):
        mine, reference = getattr(ours, attribute, None), getattr(theirs, attribute)
        if inspect.ismethod(reference) and attribute.endswith("_request"):
            assert mine or attribute.startswith("set_predict")  # those only request check_input
        elif inspect.ismethod(reference):
            arguments = [x.name for x in inspect.signature(reference).parameters.values() if x.kind != x.VAR_KEYWORD]
            assert set(arguments) - ABSENT_ARGUMENTS <= set(inspect.signature(mine).parameters)
        elif attribute.endswith("_"):
            assert hasattr(ours, attribute), attribute
            assert not isinstance(reference, np.ndarray) or mine.shape == reference.shape


def test_meta_estimators_accept_ours():
    (X, y), test, forest = numeric(600), numeric(seed=1), learner("RandomForest", 2, n_estimators=20)
    members = [("forest", forest), ("booster", learner("GradientBoosting", 2))]
    for model in (
        calibration.CalibratedClassifierCV(forest, cv=3),
        ensemble.StackingClassifier(members, linear_model.LogisticRegression(), cv=3),
        ensemble.AdaBoostClassifier(learner("DecisionTree", 2, max_depth=3), n_estimators=20),
        selector := feature_selection.RFE(forest, n_features_to_select=4),
    ):
        assert model.fit(X, y).score(*test) > 0.78
    assert selector.support_.tolist() == [True] * 4 + [False] * 2
    for _, model in members:
        curve = inspection.PartialDependenceDisplay.from_estimator(model.fit(X, y), X, [0]).pd_results[0].average[0]
        assert curve[-1] > curve[0] + 0.2


@pytest.mark.parametrize("is_binned", [False, True])
def test_searches_run_on_tables_and_on_binned_datasets(is_binned):
    X, y, _ = mixed(600)
    search = model_selection.GridSearchCV(
        pipeline.make_pipeline(learner("RandomForest", 2)),
        {"randomforestclassifier__max_depth": [1, 5]},
        error_score="raise",
    )
    assert search.fit(fasttree.BinnedDataset(X) if is_binned else X, y).best_params_ == {
        "randomforestclassifier__max_depth": 5
    }


def test_weights_are_routed_as_metadata():
    X, y, weights = mixed()
    with sklearn.config_context(enable_metadata_routing=True):
        model = learner("DecisionTree", 2).set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
        result = model_selection.cross_validate(model, X, y, params={"w": weights}, cv=2, return_estimator=True)
        with pytest.raises(ValueError, match="not explicitly set as requested"):
            model_selection.cross_validate(learner("DecisionTree", 2), X, y, params={"sample_weight": weights})
    assert sum(fold.tree_.weight[0] for fold in result["estimator"]) == pytest.approx(weights.sum())
