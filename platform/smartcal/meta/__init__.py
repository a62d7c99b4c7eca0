"""Meta-learning: describe a task, and predict which settings will do well on it."""

from smartcal.meta._features import meta_features

__all__ = ["meta_features"]
