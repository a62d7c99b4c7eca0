"""Results show themselves as text and as HTML, from one description."""

from html.parser import HTMLParser

from smartcal.display import Cell, Heading, Headline, Paragraph, Plot, Plots, Shown, Table

HOSTILE = '<script>alert("x")</script><img src=x onerror=y>&amp;'


class Read(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts += [data] * bool(data.strip())


class Result(Shown):
    def _blocks(self):
        return [
            Headline(HOSTILE, HOSTILE, [HOSTILE]),
            Heading("only on a page"),
            Paragraph("only on a page", look="help"),
            Plots([Plot("only on a page", print)]),
            Paragraph(HOSTILE),
            Table([HOSTILE, HOSTILE], [[HOSTILE, Cell(HOSTILE, HOSTILE)]], meanings=["only on a page"]),
        ]


def test_html_holds_what_the_text_holds_and_names_stay_text():
    shown = Read(Result()._repr_html_())
    assert shown.texts == [HOSTILE] * str(Result()).count(HOSTILE) == [HOSTILE] * 9
    assert not shown.tags & {"script", "img", "style"}
