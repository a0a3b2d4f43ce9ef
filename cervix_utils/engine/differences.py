"""Say how a job differs from the nearest one that a store holds."""

import json
from typing import Any

from cervix_utils.engine.entries import Entry
from cervix_utils.engine.format1 import Changed, former_description
from cervix_utils.engine.jobs import Job
from cervix_utils.engine.store import Store


def nearest_difference(job: Job, store: Store) -> list[str]:
    """The settings in which the job differs from the most similar entry, each as "name = value"."""
    if job.parent and not store.find(job.parent):
        return nearest_difference(job.parent, store)
    entries = filter(None, map(store.read, store.names(job.kind)))
    return min((_difference(job, entry) for entry in entries), key=len, default=[])


def _difference(job: Job, entry: Entry) -> list[str]:
    changed = {}
    description = job.describe()
    if entry.has_format_1:
        try:
            description = former_description(job)
        except Changed as error:
            description, changed = entry.description, error.settings
    wanted, stored = _flatten(description), _flatten(entry.description)
    changed |= {name: wanted.get(name) for name in wanted | stored if wanted.get(name) != stored.get(name)}
    if job.length > entry.length:
        changed["epochs"] = job.length
    return [f"{name} = {value}" for name, value in changed.items()]


def _flatten(description: dict[str, Any]) -> dict[str, Any]:
    """The settings as JSON would give them back, with a recipe's among the others."""
    settings = json.loads(json.dumps(description))
    return settings.pop("recipe", {}) | settings
