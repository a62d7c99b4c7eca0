"""The figures of `assess` against R's rms::val.prob, relplot and dcurves, on the clinical files.

It needs R and its package rms (r-cran-rms on Debian).

python -m benchmarks.check_peers --data FOLDER
"""

import argparse
import csv
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks._real_data import RESULTS
from smartcal.assessment import assess

R_SCRIPT = """
suppressMessages(library(rms))
cat(as.character(packageVersion("rms")), "\\n")
for (path in commandArgs(TRUE)) {
  d <- read.csv(path)
  v <- suppressWarnings(val.prob(d$p, d$y, pl = FALSE))
  inner <- d[d$p > 0 & d$p < 1, ]
  shift <- coef(glm(y ~ 1, binomial, inner, offset = qlogis(p)))
  found <- c(v[c("Slope", "C (ROC)", "Brier", "Eavg", "E90")], shift, somers2(d$p, d$y)["C"])
  cat(sprintf("%.12g", found), "\\n")
}
"""
R_FIGURES = ("slope", "auc", "brier", "ici", "e90", "intercept", "all_auc")

NOTES = """
## Differences of definition

- **Probabilities of 0 and 1.** Both leave them out of the slope. `val.prob` also leaves them out of its
  AUC, which drops the surest forecasts, right or wrong; SmartCal keeps them. `Hmisc::somers2` is R's AUC on
  all rows.
- **Intercept.** `val.prob` reports that of the fit with a free slope. SmartCal holds the slope at 1, as
  `glm` with an offset does.
- **ICI and E90.** Both use `lowess` with a span of 2/3 and no robustness steps. SmartCal fits it on at most
  300 runs of near-equal rows, where R interpolates over steps of 1% of the range. Beyond 10,000 rows
  SmartCal narrows the span.
- **Smooth ECE.** `relplot` finds the bandwidth to the nearest 1/1024. Its reflection also counts a row at
  exactly 0 or 1 half, where SmartCal counts it whole. It cuts its kernel off at a distance of 0.5, which
  shows only where the error is far larger than these.
"""


def clinical_files(data):
    with (data / "deployed.csv").open(encoding="utf-8", newline="") as lines:
        for entry in csv.DictReader(lines):
            if (entry["role"], entry["domain"]) == ("knowledge", "clinical"):
                with np.load(data / entry["file"]) as arrays:
                    p = arrays["probs"].astype(float).reshape(len(arrays["labels"]), -1)[:, -1]
                    # The files hold float32, and the scores had no more decimals than these.
                    yield entry["name"], pd.DataFrame({"p": p.round(6), "y": arrays["labels"].astype(int)})


def in_r(frames):
    """The version of rms, and its figures for each frame of p and y."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.csv") for number in range(len(frames))]
        for frame, path in zip(frames, paths, strict=True):
            frame.to_csv(path, index=False)
        (script := Path(folder, "peer.R")).write_text(R_SCRIPT)
        done = subprocess.run(["Rscript", script, *paths], capture_output=True, text=True, check=True)
    release, *lines = done.stdout.splitlines()
    return release.strip(), [dict(zip(R_FIGURES, map(float, line.split()), strict=True)) for line in lines]


def main():
    import dcurves
    import relplot

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="The folder of deployed.csv")
    files = dict(clinical_files(parser.parse_args().data))
    release, figures = in_r(list(files.values()))
    table = {}
    for (name, rows), r in zip(files.items(), figures, strict=True):
        found, inner = assess(rows.p, rows.y), rows[(rows.p > 0) & (rows.p < 1)]
        ours, without = found.table.value, assess(inner.p, inner.y).table.value
        curve = found.decision_curve
        theirs = dcurves.dca(rows.copy(), "y", ["p"], thresholds=curve.threshold.tolist())
        benefit = theirs[theirs.model == "p"].net_benefit.to_numpy()
        worst = np.abs(curve.net_benefit - benefit).argmax()
        table[name] = {
            "Slope | `val.prob`": (ours.slope, r["slope"]),
            "Intercept | `glm`": (ours.intercept, r["intercept"]),
            "AUC | `somers2`": (ours.auc, r["all_auc"]),
            "AUC, without 0 and 1 | `val.prob`": (without.auc, r["auc"]),
            "Brier score | `val.prob`": (ours.brier, r["brier"]),
            "ICI | `val.prob`": (ours.ici, r["ici"]),
            "E90 | `val.prob`": (ours.e90, r["e90"]),
            "Smooth ECE | `relplot`": (ours.smooth_ece, relplot.smECE(rows.p.to_numpy(), rows.y.to_numpy())),
            "Smooth ECE, without 0 and 1 | `relplot`": (
                without.smooth_ece,
                relplot.smECE(inner.p.to_numpy(), inner.y.to_numpy()),
            ),
            "Net benefit, worst of 99 thresholds | `dcurves`": (curve.net_benefit[worst], benefit[worst]),
        }
    lines = [
        "# `assess` against its peers\n",
        f"`python -m benchmarks.check_peers --data FOLDER`, with rms {release}, "
        f"relplot {version('relplot')} and dcurves {version('dcurves')}.",
        "The rows are the SUPPORT study's forecasts of death, by its model and by physicians.",
        "Each cell is SmartCal / the peer.\n",
        f"| Figure | Peer | {' | '.join(table)} | Largest difference |",
        "|---" * (len(table) + 3) + "|",
    ]
    for figure in next(iter(table.values())):
        pairs = [column[figure] for column in table.values()]
        cells = " | ".join(f"{a:.4f} / {b:.4f}" for a, b in pairs)
        lines.append(f"| {figure} | {cells} | {max(abs(a - b) for a, b in pairs):.1g} |")
    print(text := "\n".join(lines) + "\n" + NOTES)
    (RESULTS / "check_peers.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
