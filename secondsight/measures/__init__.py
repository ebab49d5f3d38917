"""Statistics on plain NumPy arrays. Nothing here imports JAX or a model.

Modules:
    bootstrap: `Estimate`, a value with a paired bootstrap interval, and basic estimators.
    calibration: Calibration error, Brier score, type-2 AUROC and risk-coverage curves.
    agreement: Confidence of any classifier, from its agreement on perturbed inputs.
    signal_detection: d' and meta-d'.
    advice: The weight of advice in a judge-advisor task.
    validation: Conversion of user arguments to arrays.
    trials: Reads a CSV table of trials and measures each subject.
"""
