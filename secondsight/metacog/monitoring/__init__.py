"""Metacognitive monitoring: how far F can be trusted, and the decisions that depend on that.

- `calibrator`: the learned calibration of F's probabilities.
- `estimators`: that and seven other confidence estimators, for comparison.
- `decisions`: whether to answer a question, decline it, fixate first or wait.
- `gate`: whether to run M after a fixation.
- `change_rate`: how soon the scene is likely to change.
"""
