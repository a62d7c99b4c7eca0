"""A rule's guarantee shows itself, as text and in a notebook."""

from smartcal.guarantees import Guarantee


def test_text_and_html_hold_the_same_figures():
    unmet = Guarantee("max_error", 0.02, 0.9, False, 1700, 0.031, 5200)
    for shown in (str(unmet), unmet._repr_html_()):
        assert all(text in shown for text in ("max_error=0.02", "90%", "1,700", "0.031", "5,200"))
    assert "needed" not in str(Guarantee("max_error", 0.02, 0.9, True, 1700))


def test_text_from_a_file_stays_text():
    assert "<script" not in Guarantee("<script>", 0.02, 0.9, True, 700)._repr_html_()
