"""A measured figure, beside what it must reach and what we aim for."""

from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    detail: str
    must: float | None = None
    goal: float | None = None
    higher_is_better: bool = False

    def reaches(self, bound):
        return self.value >= bound if self.higher_is_better else self.value <= bound

    @property
    def missed(self):
        return self.must is not None and not self.reaches(self.must)

    def __str__(self):
        verdicts = [
            f"{label} {bound:g}: {'met' if self.reaches(bound) else 'MISSED'}"
            for label, bound in (("must", self.must), ("goal", self.goal))
            if bound is not None
        ]
        figure = f"{self.value:.2f} {self.unit}"
        return f"{self.name:<38}{figure:<26}{', '.join(verdicts):<38}{self.detail}"
