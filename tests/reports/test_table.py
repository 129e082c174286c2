import csv
import io
import shutil
import subprocess

import pytest

from clrl.analysis.statistics import Estimate
from clrl.reports.escaping import latex, markdown
from clrl.reports.table import Column, Line, Table, duration, number, significant, with_prefix

NAMES = ["=1+1", r"[a] \input{x} & 5% $_#^~", "*a|b*<i>`c`\nd", '--"e"']


def table_of(names):
    lines = [
        Line([name], 3, [Estimate(-0.123456, -0.5, 0.25, 3), Estimate(2, seeds=2), Estimate(None)]) for name in names
    ]
    columns = [Column("a", "Ω a"), Column("b", "P(> b)"), Column("c", "c")]
    return Table("t", "T", "Against\n\\bad{", ["variant"], columns, lines)


def test_cells_show_the_interval_and_a_smaller_number_of_seeds():
    (row,) = table_of(["x"]).shown()
    assert list(map(str, row)) == ["x", "3", "−0.12 [−0.50, 0.25]", "2.00 (n=2)", "–"]


def test_csv_has_full_precision_and_no_formulas():
    rows = list(csv.DictReader(io.StringIO(table_of(NAMES).csv())))
    assert [row["variant"] for row in rows] == ["'=1+1", *NAMES[1:3], f"'{NAMES[3]}"]
    assert [rows[0][key] for key in ("a", "a_low", "b_low", "b_seeds", "c")] == ["-0.123456", "-0.5", "", "2", ""]


def test_markdown_keeps_each_name_in_one_cell():
    assert markdown(NAMES[2]) == r"\*a\|b\*\<i\>\`c\` d"
    rows = table_of(NAMES).markdown().splitlines()[:6]
    assert {row.replace(r"\|", "").count("|") for row in rows} == {6}


def test_latex_escapes():
    assert latex(NAMES[1]) == r"{[}a{]} \textbackslash{}input\{x\} \& 5\% \$\_\#\textasciicircum{}\textasciitilde{}"
    assert latex("a--b-c") == "a-{}-b-c"


def test_latex_bolds_the_best_variants_of_each_column_that_has_a_better_way():
    keys = ("final_score", "forgetting", "stable_rank", "learned_score")
    values = {"a": (0.501, 0.3, 1, 1), "b": (0.499, None, 2, 1), "c": (0.2, -0.1, 3, 1), "reference": (9, -9, 4, 2)}
    lines = [Line([name], 0, [*map(Estimate, row)], name != "reference") for name, row in values.items()]
    rows = Table("t", "T", "", ["variant"], [Column(key, key) for key in keys], lines).latex().splitlines()[5:9]
    bold = [[key for key, cell in zip(keys, row.split("&")[2:], strict=True) if "textbf" in cell] for row in rows]
    assert bold == [["final_score"], ["final_score"], ["forgetting"], []]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    (tmp_path / "table.tex").write_text(table_of(NAMES).latex(), encoding="utf-8")
    page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "page.tex").write_text(page)
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "page"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_numbers():
    assert [number(value) for value in (-0.001, 0.996, -1234.5678)] == ["0.00", "1.00", "−1,235"]
    assert [significant(value) for value in (0.000123456, 0.25, 0)] == ["0.000123", "0.250", "0"]
    assert [with_prefix(value, "B") for value in (0, 79_596, 2.5e9)] == ["0 B", "79.6 kB", "2.5 GB"]
    assert [duration(value) for value in (3.21, 600, 9000)] == ["3.2 s", "10.0 min", "2.5 h"]
