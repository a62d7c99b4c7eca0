import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import grimp

ROOT = Path(__file__).parent.parent


def test_the_platform_folder_does_not_hide_the_standard_library():
    assert not (ROOT / "platform" / "__init__.py").exists()
    subprocess.run([sys.executable, "-c", "import platform; platform.python_version()"], cwd=ROOT, check=True)


def test_calibrating_imports_nothing_heavy(tmp_path):
    script = """
import sys, numpy, smartcal
from smartcal.conformal import ConformalClassifier
rng = numpy.random.default_rng(0)
scores, y = rng.dirichlet([1, 1, 1], 300), rng.integers(3, size=300)
smartcal.recommend(scores, y)
smartcal.SmartCal().fit(scores, y).save("c.json")
smartcal.load("c.json").predict_proba(scores)
ConformalClassifier().fit(scores, y).predict_sets(scores)
print(sorted({"ray", "sqlalchemy", "openml", "torch", "matplotlib", "sqlglot"} & set(sys.modules)))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout == "[]\n"


def test_no_subpackage_imports_anothers_private_modules():
    reaches = []
    for root in ("platform", "workers", "kb"):
        for path in (ROOT / root).rglob("*.py"):
            own = path.relative_to(ROOT / root).parts[:-1]
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("smartcal"):
                    for name in node.names:
                        parts = [*node.module.split("."), name.name]
                        private = [i for i, part in enumerate(parts) if re.match("_[a-z]", part)]
                        # A private module belongs to its package, and to the packages inside that.
                        if (private and tuple(parts[: private[0]])[: len(own)] != own[: private[0]]) or (
                            private and private[0] - len(own) > (private[0] == len(parts) - 1)
                        ):
                            reaches.append(f"{path.name}: {'.'.join(parts)}")
    assert reaches == []


def test_imports_form_no_circle():
    """Imports inside functions and those for types alone count too."""
    graph = grimp.build_graph(
        "smartcal", "smartcal_workers", "smartcal_kb", "smartcal_migrations", cache_dir=None
    )
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_the_command_line_starts_without_numerical_libraries():
    script = "import sys, smartcal.cli; print(sorted({'numpy', 'sklearn', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
