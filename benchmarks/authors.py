"""Runs the SmartCal authors' package on in.npz. It shares our import name, so it has its own environment."""

import time

import numpy as np
from smartcal.smartcal.smartcal import SmartCal

with np.load("in.npz") as task:
    p, y, test = task["p"].astype(float), task["y"], task["test"].astype(float)
started = time.process_time()
try:
    theirs = SmartCal(metric="ECE")
    theirs.recommend_calibrators(y, p, n=5)
    fitted = theirs.best_fitted_calibrator(y, p, n_iter=10)
    seconds = time.process_time() - started
    np.savez("out.npz", proba=np.asarray(fitted.predict(test), dtype=float), seconds=seconds)
except Exception as error:  # noqa: BLE001 - a peer's crash is a result
    np.savez("out.npz", error=repr(error), seconds=time.process_time() - started)
