"""Meta-learning: describe a task, and predict which settings will do well on it."""

from smartcal.meta._catalogue import KINDS, meta_model_from_document, read_meta_model
from smartcal.meta._features import FEATURE_VERSION, meta_features
from smartcal.meta._model import MetaModel, Query, Ranked
from smartcal.meta._recommend import (
    Recommendation,
    Recommendations,
    advise,
    recommend,
    shortlist,
    similar_tasks,
)
from smartcal.meta._results import OBJECTIVES, MetaDataset, near, regrets
from smartcal.meta._training import (
    family_folds,
    loss_of_shortlists,
    score_meta_model,
    shortlists,
    train_meta_model,
)

__all__ = [
    "FEATURE_VERSION",
    "KINDS",
    "OBJECTIVES",
    "MetaDataset",
    "MetaModel",
    "Query",
    "Ranked",
    "Recommendation",
    "Recommendations",
    "advise",
    "family_folds",
    "loss_of_shortlists",
    "meta_features",
    "meta_model_from_document",
    "near",
    "read_meta_model",
    "recommend",
    "regrets",
    "score_meta_model",
    "shortlist",
    "shortlists",
    "similar_tasks",
    "train_meta_model",
]
