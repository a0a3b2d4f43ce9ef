"""Rich output in a notebook, and plain text in a script, where Jupyter may not be installed."""

import sys


def show(text: str, html: str = "", markdown: str = "", png: bytes = b"", item: str = "") -> None:
    """Print the text in a script. A notebook gets all the forms, and displays the richest.

    `item` names the table or figure that this shows, by which the report finds its place in the notebook.
    """
    ipython = sys.modules.get("IPython")
    if not (ipython and ipython.get_ipython()):
        encoding = sys.stdout.encoding or "utf-8"  # a pipe on Windows cannot encode every sign, such as √
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="\n\n")
        return
    from IPython.display import display

    forms = {"text/plain": text, "text/html": html, "text/markdown": markdown, "image/png": png}
    given = {kind: form for kind, form in forms.items() if form}
    display(given, raw=True, metadata={"item": item} if item else None)


def say(markdown: str) -> None:
    """Show a sentence that quotes a result. Being computed, it stays true under every profile.

    Parameters
    ----------
    markdown : str
        A notebook renders it, and a script prints it as it is.

    Examples
    --------
    >>> say(f"The accuracy is **{accuracy(predictions)}** percent.")
    """
    show(markdown, markdown=markdown)
