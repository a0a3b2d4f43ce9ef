"""The LaTeX of tables compiles with booktabs alone, and fits an A4 page."""

import re
import shutil
import subprocess

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cervix_utils.reporting import latex, tables
from cervix_utils.reporting.provenance import Provenance

AWKWARD = ["[a]_5%&", "*b~^\\{}", "s/√n ≥ −1 µm", "légère ą ß", "細胞 Ж β", "<i>|#$"]


def has_booktabs():
    return shutil.which("pdflatex") and subprocess.run(["kpsewhich", "booktabs.sty"]).returncode == 0


def test_all_tables_compile_and_fit_an_a4_page(rebuilt, tmp_path):
    if not has_booktabs():
        pytest.skip("pdflatex with booktabs is not installed")
    shutil.copytree(rebuilt[0] / "tables", tmp_path, dirs_exist_ok=True)
    table = pd.DataFrame({"class": AWKWARD, "note": AWKWARD, "x": -1.5})
    tables.save(tmp_path / "awkward", table, " ".join(AWKWARD), Provenance(), best=0)
    inputs = [rf"\input{{{path.name}}}\clearpage" for path in sorted(tmp_path.glob("*.tex"))]
    assert len(inputs) > 48
    lines = [
        r"\documentclass[a4paper]{article}\usepackage{booktabs}\begin{document}",
        *inputs,
        r"\end{document}",
    ]
    (tmp_path / "all.tex").write_text("\n".join(lines))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert ran.returncode == 0, ran.stdout[-2000:]
    log = (tmp_path / "all.log").read_text("utf-8", "replace")
    assert not re.findall(r".*\n(?:Overfull|.*Float too large|Missing character).*", log)


def test_a_long_table_goes_on_over_several_floats_and_loses_no_row():
    cells = pd.DataFrame({"cell": [f"row{number}" for number in range(100)]})
    source = latex.table(cells, "Cells.", "", [False], best=99)
    assert re.findall(r"row\d+", source) == cells["cell"].tolist() and r"\textbf{row99}" in source
    assert source.count(r"\begin{table}") == source.count("Continued") + 1 == 3


@given(st.text())
def test_no_text_becomes_a_command_of_its_own(text):
    rest = latex.escape(text)
    for replacement in sorted([*latex.SIGNS.values(), "$-$"], key=len, reverse=True):
        rest = rest.replace(replacement, "")
    assert not set(rest) & set("\\{}%&#_^")
