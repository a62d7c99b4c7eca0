import numpy as np

import smartcal
from smartcal.meta import Recommendation, Recommendations


def test_recommendations_are_a_list_that_prints_as_a_table():
    scores = np.random.default_rng(0).random(300)
    found = smartcal.recommend(scores, np.random.default_rng(1).random(300) < scores**2, top_k=3)
    assert isinstance(found, list)
    assert [line.split()[0] for line in str(found).splitlines()[1:4]] == [each.name for each in found]
    assert found[0].reason in str(found) and "version" not in str(found)


def test_a_data_sets_name_stays_text_in_a_notebook():
    found = Recommendations([Recommendation("beta", 0.5, {}, "The closest is <script>.")], meta_model=3)
    assert "&lt;script&gt;" in found._repr_html_() and "version 3" in found._repr_html_()
