"""report.html: every table and figure in an output folder on one self-contained page, scorecard first."""

import base64
from pathlib import Path

import jinja2

from cervix_utils.files import atomic
from cervix_utils.reporting.records import read_records


def write_report(out: Path, notice: str = "") -> Path:
    records = read_records(out)
    for record in records.values():
        for name, item in record["items"].items():
            if not item["html"] and (png := out / "figures" / f"{name}.png").exists():
                item["png"] = base64.b64encode(png.read_bytes()).decode()
    sections = sorted(records.items(), key=lambda pair: "scorecard" not in pair[0])
    template = jinja2.Template(Path(__file__).with_name("report.html.j2").read_text("utf-8"), autoescape=True)
    synthetic = any(record["profile"]["synthetic"] for record in records.values())
    with atomic(out / "report.html") as draft:
        draft.write_text(template.render(sections=sections, notice=notice, synthetic=synthetic), "utf-8")
    return out / "report.html"
