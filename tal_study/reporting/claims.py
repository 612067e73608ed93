"""What the verdict says of one arm, in plain words."""

from dataclasses import dataclass

from tal_study.reporting.cells import Arm, Cell
from tal_study.reporting.labels import CLASSIFIER_NAMES, method_name, number
from tal_study.reporting.reference import Reference
from tal_study.reporting.stats import Estimate
from tal_study.reporting.verdict import Verdict
from tal_study.util.wording import counted, joined

JUDGED_BY = {"nme": "by nearest class mean (NME)", "head": "by the network's own output (Head)"}


@dataclass(frozen=True)
class Claim:
    headline: str
    findings: list[str]  # one per classifier


def claim_of(arm: Arm, verdict: Verdict, reference: Reference) -> Claim:
    subject = arm.cells[0].label
    if reference.is_method:
        subject = f"{method_name(arm.recipe.method)} with {subject}"
    if not any(cell.reference_arm for cell in arm.cells):
        remedy = "" if reference.is_method else f" Run the study with reference={reference.name} to train one."
        return Claim(f"There is no {reference.label} run to compare {subject} with.{remedy}", [])
    findings = {metric.partition("_")[0]: _Finding(arm, metric, verdict, reference) for metric in arm.a_means}
    outcomes = {classifier: finding.outcome() for classifier, finding in findings.items()}
    if len(outcomes) > 1 and len(set(outcomes.values())) == 1:
        headline = f"{subject} {outcomes['head']}, with either classifier."
    else:
        headline = f"{subject} {', and '.join(f'{text} {JUDGED_BY[key]}' for key, text in outcomes.items())}."
    details = [f"{CLASSIFIER_NAMES[key]}: {text}" for key, finding in findings.items() if (text := finding.details())]
    return Claim(headline, details)


class _Finding:
    def __init__(self, arm: Arm, metric: str, verdict: Verdict, reference: Reference) -> None:
        self.arm, self.metric, self.verdict, self.reference = arm, metric, verdict, reference
        self.gains = {cell: verdict.gains[cell, metric] for cell in arm.cells if (cell, metric) in verdict.gains}
        self.is_tested = any(gain.n > 1 for gain in self.gains.values())
        self.signs = [verdict.sign(cell, metric) for cell in self.gains]
        self.on_average = verdict.sign(arm, metric)

    def outcome(self) -> str:
        other = self.reference.label
        if not self.is_tested:
            return f"cannot be judged against {other} yet"
        won, lost = ("helped", "hurt") if other == "ce" else (f"beat {other}", f"lost to {other}")
        signs = {*self.signs, self.on_average} - {0}
        if len(signs) != 1:
            return (
                f"{won} at some settings and {lost} at others" if signs else f"showed no clear difference from {other}"
            )
        extent = "" if set(self.signs) == signs else " on average" if self.on_average else " at some settings"
        return (won if 1 in signs else lost) + extent

    def details(self) -> str:
        unit, other = self.arm.recipe.unit, self.reference.label
        if not self.gains:
            return f"it shares no finished {unit} with {other}, or one of its seeds diverged."
        if not self.is_tested:
            low, high = (_side(pick(gain.mean for gain in self.gains.values()), other) for pick in (min, max))
            span = f"It is {low}" if len(self.gains) == 1 else f"Its settings range from {low} to {high}"
            return f"one {unit} gives no interval and no winner. {span}."
        best = self.arm.best(self.metric.partition("_")[0])
        best = best if best in self.gains else max(self.gains, key=lambda cell: self.gains[cell].n)
        return joined(self._best(best), self._doubt(best), self._selection(best), self._average(), self._counts())

    def _best(self, cell: Cell) -> str:
        score = Estimate.over({s: v for s, v in cell.values(self.metric).items() if s in self._paired_with(cell).done})
        subject = "its best setting" if len(self.arm.choices) > 1 else "the search's winner" if cell.in_search else "it"
        if cell.setting:
            subject = f"at {cell.setting} it" if subject == "it" else f"{subject}, {cell.setting},"
        return f"{subject} scored {number(score.mean)}%, which is {self._points(self.gains[cell])}."

    def _paired_with(self, cell: Cell) -> Cell:
        other = cell.reference(self.metric)
        assert other is not None
        return other

    def _selection(self, cell: Cell) -> str:
        sentences = []
        if len(self.arm.choices) > 1:
            sentences.append(f"That setting was {self.arm.selection} images, which flatters it.")
            if unjudged := sum(c.can_win and c.gain(self.metric, cell).n < 2 for c in self.arm.choices):
                sentences.append(f"Left out for too few finished seeds: {counted(unjudged, 'setting')}.")
        elif cell.in_search:
            sentences.append("It was selected on validation images and retested on fresh seeds.")
        if cell.reference_arm and len(cell.reference_arm.choices) > 1:
            other = self._paired_with(cell)
            at = other.setting or other.recipe.baseline
            sentences.append(f"{self.reference.label} is at its best setting, {at}, {cell.reference_arm.selection}.")
        return joined(*sentences)

    def _average(self) -> str:
        average = self.verdict.averages.get((self.arm, self.metric))
        if not average:
            return ""
        doubt = ", which could be chance among so many tests" if _excludes_zero(average) and not self.on_average else ""
        return f"Averaged over all settings, it is {self._points(average)}{doubt}."

    @property
    def _allowing(self) -> str:
        return f"Allowing for the report's {counted(self.verdict.comparisons, 'comparison')},"

    def _doubt(self, best: Cell) -> str:
        """Why a lone cell's interval can exclude 0 and yet make no claim."""
        if len(self.gains) > 1 or any(self.signs) or not _excludes_zero(gain := self.gains[best]):
            return ""
        if gain.p == 1:
            return "Seeds that agree exactly give no measure of chance."
        return f"{self._allowing} that could be chance."

    def _counts(self) -> str:
        better = f"{self.signs.count(1)} of its {len(self.gains)} settings did clearly better"
        return f"{self._allowing} {better}, and {self.signs.count(-1)} clearly worse." if len(self.gains) > 1 else ""

    def _points(self, gain: Estimate) -> str:
        bounds = f"95% interval {number(gain.low, True)} to {number(gain.high, True)}, " if gain.n > 1 else ""
        return f"{_side(gain.mean, self.reference.label)} ({bounds}{counted(gain.n, self.arm.recipe.unit)})"


def _side(gain: float, other: str) -> str:
    return f"{number(abs(gain))} points {'below' if gain < 0 else 'above'} {other}"


def _excludes_zero(gain: Estimate) -> bool:
    return gain.low > 0 or gain.high < 0
