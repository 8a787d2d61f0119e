"""The built-in learners, in the form that takes options.

Pass one wherever a learner's name goes, as in ``learners=[MLP(hidden=3)]``.
"""

from rose_py.learners.logit import FirthLogit, ForwardLogit, Logit, RidgeLogit
from rose_py.learners.mlp import MLP
from rose_py.learners.tree import ClassificationTree

__all__ = ["MLP", "ClassificationTree", "FirthLogit", "ForwardLogit", "Logit", "RidgeLogit"]
