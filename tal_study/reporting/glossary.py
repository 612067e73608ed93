"""The words that a newcomer needs for a report, and none that it does not use."""

from tal_study.reporting.cells import ADJUSTED
from tal_study.reporting.results import Results

_OF_LOSSES = {
    "ce": {"ce": "plain cross-entropy, the usual loss"},
    "balanced": {"balanced": "balanced softmax, which offsets each class by how many training images it has"},
    ADJUSTED: {"Logit adjustment": "the ce network, with its outputs corrected for class frequency after training"},
}
_OF_TAL = {
    "TAL": "the Temporal-Adjusted Loss. It eases the pressure against classes that have had few recent examples",
    "Q": "TAL's running measure of how much positive training each class has had lately",
    "λ": "how long Q remembers: about 1 / (1 − λ) training steps",
    "horizon": "those steps as a share of one task's steps",
    "r": "how steeply the pressure on a class falls with its Q",
}
_OF_SCORES = {
    "NME": "nearest mean of exemplars: an image gets the class whose stored examples have the closest mean features",
    "Head": "an image gets the class that the network's last layer scores highest",
    "A_Mean": "accuracy on all classes seen so far, averaged over the tasks. The answer uses it",
    "A_Last": "that accuracy after the last task",
    "forgetting": "how far each earlier task's accuracy has fallen from its best, on average",
    "cell": "one loss at one setting, trained once per random seed",
    "gain": "a cell's score less the reference's on the same seeds, in percentage points",
    "95% interval": "the gains that those seeds are consistent with. If it includes 0, there may be no gain",
}


def glossary(results: Results) -> dict[str, str]:
    losses = {loss for recipe in results.recipes for loss in recipe.arms}
    terms = dict(_OF_TAL) if any(cell.plan.tal_keys for cell in results.cells) else {}
    terms |= {term: meaning for loss, own in _OF_LOSSES.items() if loss in losses for term, meaning in own.items()}
    has_nme = any("nme" in recipe.classifiers for recipe in results.recipes)
    return terms | {term: meaning for term, meaning in _OF_SCORES.items() if term != "NME" or has_nme}
