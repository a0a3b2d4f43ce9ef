"""The companion to two papers on classifying Pap-smear cells. docs/api.md describes these names.

Each is imported when it is first used, so that `import cervix_utils` is instant.
"""

from importlib import import_module
from typing import Any

# The public API, by the module that defines it.
_NAMES = {
    "study": ["Study"],
    "profiles": ["Profile"],
    "errors": ["CervixError"],
    "data.cells": ["Cells"],
    "data.splits": ["Split"],
    "data.windows": ["Window"],
    "training.catalogue": ["architecture"],
    "training.recipes": ["Recipe"],
    "training.runs": ["Run", "every_fold"],
    "training.results": ["Result", "outcomes"],
    "stats.statistics": [
        "Estimate",
        "accuracy",
        "auc",
        "difference",
        "f1_difference",
        "grouped_mean",
        "holm",
    ],
    "stats.t_tests": ["paired_t", "pairwise_tests"],
    "stats.metrics": ["score_runs", "summarise", "mean_by", "weighted_scores", "implied_accuracy"],
    "stats.calibration": ["reliability", "calibration_error", "brier_score", "recalibrate", "at_sensitivity"],
    "experiments.paper_b": ["PaperB"],
    "experiments.selection": ["Swarm", "Search", "Rank", "Classify"],
    "experiments.svm": ["SVM"],
    "experiments.swarm": ["swarm_search", "SwarmSelector"],
    "experiments.attention": [
        "Explain",
        "LayerGradients",
        "map_measurements",
        "nucleus_table",
        "mean_maps",
        "map_pictures",
    ],
    "experiments.costs": ["Cost"],
    "experiments.generalisation": ["Transfer", "Rescore", "Colours", "neighbours_vote", "transfer_outcomes"],
    "experiments.shifts": ["Shift"],
    "reporting.display": ["say"],
    "runner.gather": ["gather_records"],
    "deploy.training": ["train"],
    "deploy.prediction": ["predict"],
    "deploy.evaluation": ["evaluate"],
    "deploy.comparing.fold_tables": ["folds"],
    "deploy.comparing.comparison": ["compare"],
    "deploy.exporting.onnx_export": ["export"],
}
# The modules that are public as a whole.
_MODULES = {
    "colab": "colab",
    "diagrams": "reporting.diagrams",
    "papers": "reporting.papers",
    "plots": "reporting.plots",
    "rule": "reporting.rule",
}
_HOME = {name: module for module, names in _NAMES.items() for name in names}

__all__ = [*_HOME, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOME:
        return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
