"""What a table, a figure or a finding was computed from."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Provenance:
    """Each field lists its distinct values, in order. Tables show them as text, which nothing reads back."""

    profiles: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)  # of the images, in pixels
    epochs: list[int] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)  # how many there were
    devices: list[str] = field(default_factory=list)
    synthetic: bool = False

    @classmethod
    def merge(cls, parts: Iterable["Provenance"]) -> "Provenance":
        """The provenance of something that rests on all the parts."""
        parts = list(parts)
        lists: dict[str, Any] = {}
        for each in fields(cls):
            if each.name != "synthetic":
                values = [getattr(part, each.name) for part in parts]
                lists[each.name] = sorted(set().union(*values))
        return cls(**lists, synthetic=any(part.synthetic for part in parts))

    def columns(self, *names: str) -> dict[str, str]:
        """The columns of these names for a CSV file; by default all."""
        columns = {
            "profile": _listed(self.profiles) + (" (synthetic cells)" if self.synthetic else ""),
            "data": _listed(self.data),
            "models": _listed(self.models),
            "size": _listed(self.sizes),
            "max_epochs": _listed(self.epochs[-1:]),
            "seeds": _listed(self.seeds),
            "device": _listed(self.devices),
        }
        return {name: columns[name] for name in names or columns}

    def stamp(self) -> str:
        """The data, image size, seeds, profile and device, as sentences.

        Examples
        --------
        >>> Provenance(["cpu"], ["Herlev"], sizes=[96, 128, 224], seeds=[3], devices=["CPU"]).stamp()
        'From Herlev at 96 to 224 px, with 3 seeds. Run under the cpu profile on CPU.'
        """
        origin = f"From {_in_words(self.data) or 'cells'}"
        if self.sizes:
            origin += f" at {_span(self.sizes)} px"
        if self.seeds:
            origin += f", with {_span(self.seeds)} {'seed' if self.seeds == [1] else 'seeds'}"
        sentences = [origin] if self.data or self.sizes or self.seeds else []
        if self.profiles:
            run = f"Run under the {_in_words(self.profiles)} profile"
            if len(self.profiles) > 1:
                run += "s"
            if self.devices:
                run += f" on {_in_words(sorted(set(map(_device_name, self.devices))))}"
            sentences.append(run)
        if self.synthetic:
            sentences.append("The cells are synthetic")
        return " ".join(f"{sentence}." for sentence in sentences)


def _listed(values: Iterable[object]) -> str:
    return " and ".join(map(str, values))


def _in_words(names: Sequence[str]) -> str:
    """Such as "A, B and C"."""
    if len(names) < 3:
        return _listed(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _span(numbers: Sequence[int]) -> str:
    low, high = min(numbers), max(numbers)
    return str(low) if low == high else f"{low} to {high}"


def _device_name(device: str) -> str:
    """A device without its trade marks, clock rate, memory and precision, such as "Intel Xeon CPU"."""
    name = device.partition(",")[0]
    return re.sub(r"\((R|TM)\)| Processor| @ \S+|[ -]\d+GB.*", "", name)
