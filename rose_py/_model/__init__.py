"""The one fit: impute, rebalance, fit the learner and calibrate."""
