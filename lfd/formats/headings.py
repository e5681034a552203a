"""What the headings of a user's table mean."""

from collections.abc import Collection, Iterable, Mapping

from lfd.common.errors import LfdError
from lfd.formats.text import squashed


def spelling(heading: str) -> str:
    return squashed(heading) or "".join(heading.split())  # as it stands, in another script


class Headings:
    """`spellings` has each column's, best first, and the first column is required.

    A spelling may be plural. One after the bar may also mean something else, so it counts only if
    its values fit. A heading in `exact` wins over others that are spelt like it.
    """

    def __init__(self, spellings: Mapping[str, str], exact: Collection[str] = ()) -> None:
        self.required, self._exact = next(iter(spellings)), exact
        self._columns: dict[str, str] = {}
        self._firm: set[str] = set()
        for column, words in spellings.items():
            firm, _, loose = words.partition("|")
            self._firm.update(firm.split())
            self._columns |= dict.fromkeys(firm.split() + loose.split(), column)

    def _known_as(self, heading: str) -> str:
        word = spelling(heading)
        return word if word in self._columns else word.removesuffix("s")

    def column_of(self, heading: str) -> str | None:
        return self._columns.get(self._known_as(heading))

    def is_firm(self, heading: str) -> bool:
        return self._known_as(heading) in self._firm

    def ranked(self, headings: Iterable[str], place: str) -> list[str]:
        """The known headings, best first."""
        found: dict[str, str] = {}
        for heading in sorted(filter(self.column_of, headings), key=lambda h: h not in self._exact):
            word = self._known_as(heading)
            if found.get(word) in self._exact and heading != found[word]:
                continue
            if word in found and self.is_firm(heading):
                raise LfdError(f"{place}: two columns mean {self.column_of(heading)}; remove one")
            found.setdefault(word, heading)
        return [found[word] for word in self._columns if word in found]


EPISODE = (
    "episode episodeid | episodeindex episodeidx episodenumber episodenum ep epid "
    "trajectory trajectoryid traj trajid"
)
STEP = "step timestep"
FLAGS = ("terminated", "done", "truncated", "last", "start")
PLAY = Headings(
    {
        "action": "action | act actiont actionid actionindex actionidx actionname discreteaction",
        "reward": "reward | rew r rewardt nextreward rawreward unclippedreward",
        "episode": EPISODE,
        "step": STEP,
        "terminated": "terminated terminal termination | isterminal isterminated term gameover",
        "done": "done | isdone nextdone",
        "truncated": "truncated truncation timeout | istruncated trunc timelimittruncated",
        "last": "| islast episodeend isepisodeend",
        "start": "| episodestart isepisodestart isfirst isstart first start newepisode",
        "lives": "lives | alelives",
        "gaze_x": "gazex",
        "gaze_y": "gazey",
        "actor": "actor",
        "picture": (
            "picture image screen observation obs | frames state ob obst observationt statet "
            "imageobservation observationimage pixel rgb img screenshot picturepath imagepath "
            "imgpath framepath obspath framefile imagefile filename file path"
        ),
        "frame": "frame",
    }
)
"""The columns of recorded play."""
