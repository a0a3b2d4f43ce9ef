"""Markdown as Jupyter reads it, with its maths as MathML, which browsers draw with no script or network."""

from html import escape

from latex2mathml.converter import convert
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

OVERLINE = '<mo accent="true">&#x02015;</mo>'


def to_html(markdown: str) -> str:
    """The HTML of a text. Any HTML in the text is shown as text, since it may quote a user's class names."""
    renderer = _WithMathML(escape=True, allow_harmful_protocols=False, exclude_anchor_links=True)
    return MarkdownWithMath(renderer=renderer).render(markdown)


class _WithMathML(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return f'<span class="formula">{_mathml(body, "block")}</span>'

    def latex_environment(self, name: str, body: str) -> str:
        return self.block_math(rf"\begin{{{name}}}{body}\end{{{name}}}")


def _mathml(formula: str, display: str) -> str:
    """A formula with a mistake in it is shown as it was typed."""
    without_tags = formula.replace("<", r"\lt ").replace(">", r"\gt ")  # the converter escapes nothing
    try:
        mathml = convert(without_tags, display=display)
    except Exception:  # its errors have no class in common
        return f"<code>{escape(formula)}</code>"
    return mathml.replace(OVERLINE, '<mo class="overline"></mo>')  # Chromium would not stretch it
