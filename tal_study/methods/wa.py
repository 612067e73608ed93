"""WA: Weight Aligning (Zhao et al., 2020), as in PyCIL, which clamps no weights."""

from collections.abc import Iterable

from tal_study.data.stream import Task
from tal_study.methods.corrected import Corrected
from tal_study.methods.method import Phase
from tal_study.networks.heads import align_weights


class WA(Corrected):
    """Replay with distillation; then the new classes' weights are scaled to the old ones' length."""

    def correct(self, task: Task) -> Iterable[Phase]:
        align_weights(self.head, task.known)
        return ()
