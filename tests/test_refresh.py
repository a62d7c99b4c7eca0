"""Refreshing a page rewrites what its code prints and draws, and nothing else."""

import os

import pytest

from tests.support.refresh import refresh

PAGE = """# A page

```python
import numpy as np
from matplotlib import pyplot

rng = np.random.default_rng(0)
scores = rng.random(300)
rows = np.c_[scores, rng.random(300) < scores]
np.savetxt("scores.csv", rows, fmt="%g", delimiter=",", header="score,label", comments="")
pyplot.plot(np.sort(scores))
pyplot.savefig("curve.png")
print("rows:", len(rows))
```

```text
stale
```

![The curve](images/page/curve.png)

```sh
export ROWS=1
head -$ROWS scores.csv
sleep 600 &
smartcal check absent.csv  # exits 2
smartcal --version
```
```text
```

```sh
echo '<h1>A report</h1>' > report.html
```

![The report](images/page/report.png)

Not an output:

```text
kept
```
"""


@pytest.mark.slow
def test_outputs_and_pictures_are_rewritten_and_then_stay_the_same(tmp_path):
    page, picture = tmp_path / "page.md", tmp_path / "images/page/curve.png"
    page.write_text(PAGE)
    refresh(page)
    first = page.read_text(), picture.read_bytes()
    assert "```text\nrows: 300\n```" in first[0] and "stale" not in first[0]
    assert "```text\nscore,label\n" in first[0] and "```text\nkept\n```" in first[0]
    assert picture.with_name("report.png").exists() and "ROWS" not in os.environ
    refresh(page)
    assert (page.read_text(), picture.read_bytes()) == first
