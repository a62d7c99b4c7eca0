"""Sphinx's settings. The source folder is the repository, so the Markdown's relative links hold."""

import sys
from pathlib import Path

from smartcal.version import VERSION

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE), str(HERE.parents[1])]

project = html_title = "SmartCal"
release = VERSION
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "examples/*.md", "benchmarks/results/**"]
exclude_patterns = [".*", "build", "site"]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc", "site_pages"]
myst_enable_extensions = ["deflist", "html_image"]
myst_heading_anchors = 4
smartquotes = False  # they would turn --flag into a dash
default_role = "literal"
autodoc_typehints = "none"
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_theme_options = {"top_of_page_buttons": []}
html_static_path = ["static"]
html_css_files = ["site.css"]
templates_path = ["templates"]
html_additional_pages = {"index": "to_first_page.html"}
html_copy_source = html_show_copyright = html_show_sphinx = html_domain_indices = html_use_index = False
html_show_search_summary = False  # it fetches pages, which a browser forbids under file://
