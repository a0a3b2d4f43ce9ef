"""A table as LaTeX that needs only booktabs, and fits the text of an A4 page.

No TeX runs here, so the widths of texts are estimated. They are counted in the widths of a digit.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from string import ascii_lowercase

import pandas as pd

# The digits that fit on a line of LaTeX's `article` class, which is narrower than most journals' pages.
LINE_WIDTHS = {"footnotesize": 77, "scriptsize": 85, "tiny": 99}
COLUMN_GAP = 1.5
LINES_PER_PAGE = 34  # which leaves room for the caption and the notes

GREEK = {"α": "alpha", "β": "beta", "γ": "gamma", "Δ": "Delta", "κ": "kappa", "μ": "mu", "σ": "sigma"}
SIGNS = {sign: f"\\{sign}" for sign in "&%$#_{}"}
SIGNS |= {letter: f"$\\{name}$" for letter, name in GREEK.items()}
SIGNS |= {
    "\xa0": "~",
    "\n": " ",
    "\\": r"$\backslash$",
    "~": r"$\sim$",
    "^": r"\^{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "*": "{*}",  # at the start of a row, it or a bracket would be read as an option
    "[": "{[}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "√": r"$\surd$",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≈": r"$\approx$",
    "→": r"$\to$",
    "·": r"$\cdot$",
    "²": "$^2$",
    "µ": r"$\mu$",
    "§": r"$\mathsection$",
}
KNOWN_TO_LATEX = "–—‘’“”…ßæÆøØœŒłŁı"
ACCENTED_LETTER = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")


def table(
    cells: pd.DataFrame, caption: str, footer: str, numeric: Sequence[bool], best: int | None = None
) -> str:
    """The LaTeX of a table. A long one becomes several floats with the same number.

    Parameters
    ----------
    cells : DataFrame of str
    caption, footer : str
        They stand above and below the table.
    numeric : list of bool
        Whether each column holds numbers, which are set flush right.
    best : int, optional
        The position of a row to set in bold.
    """
    cells, notes = _with_footnotes(cells)
    rows = [list(map(str, cells.columns)), *cells.to_numpy().tolist()]
    rows = [[cell.replace("\xa0±\xa0", "±") for cell in row] for row in rows]
    columns = list(zip(*rows, strict=True))
    size, widths = _fit(columns)

    formats, alignments = [], []
    for column, width, is_numeric in zip(columns, widths, numeric, strict=True):
        if width >= max(map(_width, column)):
            formats.append("r" if is_numeric else "l")
            alignments.append("")
        else:
            formats.append(f"p{{{width / LINE_WIDTHS[size]:.3f}\\linewidth}}")
            alignments.append(r"\raggedleft " if is_numeric else r"\raggedright ")

    heading = _row(rows[0], alignments, is_bold=False)
    body = [_row(row, alignments, is_bold=number == best) for number, row in enumerate(rows[1:])]
    floats: list[str] = []
    for page in _pages(rows[1:], widths):
        title = rf"\caption{{{escape(caption)}}}"
        if floats:
            title = r"\addtocounter{table}{-1}\caption[]{Continued.}"
        lines = [
            r"\begin{table}[htbp]",
            title,
            rf"\smallskip\centering\{size}\setlength{{\tabcolsep}}{{3pt}}",
        ]
        lines += [rf"\begin{{tabular}}{{@{{}}{''.join(formats)}@{{}}}}", r"\toprule", heading, r"\midrule"]
        lines += [*body[page], r"\bottomrule", r"\end{tabular}"]
        lines += [r"\par\smallskip\raggedright " + escape(notes + footer), r"\end{table}", ""]
        floats.append("\n".join(lines))
    return "% Needs \\usepackage{booktabs}\n" + "\n".join(floats)


def escape(text: str) -> str:
    """The text as pdflatex can set it. A sign that its fonts lack is given by its code, such as U+7D30."""
    escaped = "".join(map(_escape_sign, unicodedata.normalize("NFC", text)))
    return re.sub(r"(?<![\w)-])-(?=\d)", "$-$", escaped)  # a minus, not a hyphen


def _escape_sign(sign: str) -> str:
    if sign in SIGNS:
        return SIGNS[sign]
    is_plain = sign.isascii() and sign.isprintable()
    is_european = sign < "ƀ" and ACCENTED_LETTER.fullmatch(unicodedata.normalize("NFD", sign))
    if is_plain or is_european or sign in KNOWN_TO_LATEX:
        return sign
    return f"(U+{ord(sign):04X})"


def _with_footnotes(cells: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The table with a letter for each text in its column `note`, and what the letters stand for."""
    if "note" not in cells:
        return cells, ""
    letters = dict(zip(filter(None, cells["note"].unique()), ascii_lowercase, strict=False))
    notes = "".join(f"({letter})\xa0{note}. " for note, letter in letters.items())
    marks = {note: f"({letter})" for note, letter in letters.items()}
    return cells.assign(note=cells["note"].replace(marks)), notes


def _width(text: str) -> float:
    narrow = sum(sign in "fijlt.,:;'()[] \xa0" for sign in text)
    wide = sum(sign.isupper() or sign in "mw%±×&+-" for sign in text)
    return max(1, len(text) - 0.35 * narrow + 0.55 * wide)


def _fit(columns: Sequence[Sequence[str]]) -> tuple[str, list[float]]:
    """The size of the type, and each column's width. The widest columns wrap first, and no word is broken."""
    longest_cells = [max(map(_width, column)) for column in columns]
    longest_words = [max(map(_width, " ".join(column).split(" "))) for column in columns]
    unwrapped_rows = [max(map(_width, [*heading.split(" "), *cells])) for heading, *cells in columns]
    least_widths = {"footnotesize": unwrapped_rows, "scriptsize": longest_words, "tiny": longest_words}
    gaps = COLUMN_GAP * (len(columns) - 1)
    for size, line_width in LINE_WIDTHS.items():
        for limit in range(line_width, 0, -1):
            limited = [min(cell, limit) for cell in longest_cells]
            widths = list(map(max, limited, least_widths[size]))
            if sum(widths) + gaps <= line_width:
                return size, widths
    return "tiny", longest_words


def _pages(rows: Sequence[Sequence[str]], widths: Sequence[float]) -> Iterator[slice]:
    """The rows that go on each page."""
    start, lines = 0, 0
    for number, row in enumerate(rows):
        height = max(math.ceil(_width(cell) / width) for cell, width in zip(row, widths, strict=True))
        if lines + height > LINES_PER_PAGE and number > start:
            yield slice(start, number)
            start, lines = number, 0
        lines += height
    yield slice(start, None)


def _row(row: Sequence[str], alignments: Sequence[str], is_bold: bool) -> str:
    cells = []
    for text, alignment in zip(row, alignments, strict=True):
        form = r"{}\textbf{{{}}}" if is_bold else "{}{}"
        cells.append(form.format(alignment, escape(text)) if text else "")
    return " & ".join(cells) + r" \tabularnewline"
