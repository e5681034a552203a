"""Returns that a cut recording hides."""

from torch import Tensor

from lfd.batch import Batch, DataStats, ReturnKind
from lfd.common.errors import log


class UnknownReturns:
    """Reports on the samples that an agent masks out with `batch.known`."""

    def __init__(self, stats: DataStats, *kinds: ReturnKind) -> None:
        self.kinds = kinds
        # Any other range proves that some returns are known.
        self.doubtful = [kind for kind in kinds if stats.return_ranges[kind] == (0, 0)]

    def shares(self, batch: Batch) -> dict[str, Tensor]:
        """Metrics of the masked shares. The first call warns of a kind that is never known."""
        for kind in self.doubtful:
            if not batch.known[kind].any():
                log.warning(
                    "the recordings stop too soon to tell their %s returns, so the losses on "
                    "those are 0; add games that are played to the end",
                    kind,
                )
        self.doubtful = []
        return {f"unknown_{kind}_returns": ~batch.known[kind] for kind in self.kinds}
