"""R's ROSE for Python: resampling, accuracy and case-control regression for a rare class."""

from rose_py import datasets, learners, testing
from rose_py._case_control.api import case_control_logit
from rose_py._case_control.result import CaseControlFit
from rose_py._evaluation.compare import Comparison, compare
from rose_py._evaluation.evaluate import CrossValidation, evaluate
from rose_py._evaluation.optimism import Optimism, estimate_optimism
from rose_py._evaluation.ratio_study import RatioStudy, RatioTests, ratio_study
from rose_py._evaluation.rose_eval import Evaluation, ROSE_eval
from rose_py._evaluation.selection import Selection
from rose_py._metrics.api import Accuracy, RocAccuracy, accuracy_meas, roc_accuracy
from rose_py._metrics.calibration import correct_probabilities
from rose_py._metrics.roc import RocCurve, RocTest, roc_curve, roc_test
from rose_py._model.model import Model, fit_model
from rose_py._sampling.api import ROSE, Sample, ovun_sample
from rose_py._serialization.files import load
from rose_py._serialization.html_report import write_report
from rose_py.stream import RStream

__version__ = "0.3.0"

__all__ = [
    "ROSE",
    "Accuracy",
    "CaseControlFit",
    "Comparison",
    "CrossValidation",
    "Evaluation",
    "Model",
    "Optimism",
    "ROSE_eval",
    "RStream",
    "RatioStudy",
    "RatioTests",
    "RocAccuracy",
    "RocCurve",
    "RocTest",
    "Sample",
    "Selection",
    "accuracy_meas",
    "case_control_logit",
    "compare",
    "correct_probabilities",
    "datasets",
    "estimate_optimism",
    "evaluate",
    "fit_model",
    "learners",
    "load",
    "ovun_sample",
    "ratio_study",
    "roc_accuracy",
    "roc_curve",
    "roc_test",
    "testing",
    "write_report",
]
