"""Tolerances against R, as fractions of each quantity's largest value."""

TOLERANCES = {
    # Python and R invert the same uniforms, with algorithms that agree to about 1e-15. Indices are
    # below 1e9, so at this tolerance they must be equal.
    "stream": 1e-12,
    # The noise differs as above, and R sums a variance in extended precision.
    "samplers": 1e-12,
    # Sums of up to 1e5 terms, taken in another order.
    "measures": 1e-10,
    # The metrics are ratios of counts, so one differently ranked row would show as about 1e-5.
    "evaluation": 1e-8,
    # Iterative fits in Python and R, run to tight convergence.
    "case_control": 1e-8,
    # Closed forms, and lists of terms that must be equal.
    "studies": 1e-10,
    # Iterative fits again, and predictions from them.
    "formulas": 1e-8,
    # The same, with a root search for the profile likelihood limits in Python and R.
    "designs": 1e-6,
    # Closed forms, and two iterative fits for calibration.
    "reports": 1e-8,
    # Iterative fits, and contrasts of them.
    "effects": 1e-6,
    # Ratios of counts.
    "trees": 1e-12,
    # glmnet's coordinate descent converges slowly.
    "penalized": 1e-6,
}
