"""ROSE in scikit-learn's and imbalanced-learn's pipelines. Needs the extra `sklearn`."""

from rose_py._utils.checks import import_optional

import_optional("sklearn", "sklearn")

from rose_py.sklearn.classifier import ResampledClassifier  # noqa: E402
from rose_py.sklearn.sampler import ROSESampler  # noqa: E402

__all__ = ["ROSESampler", "ResampledClassifier"]


class _Resampled:
    """The attributes of a fitted classifier in a pickle of format 1, which names this class."""
