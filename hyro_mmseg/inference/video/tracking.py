"""Tracks from words: search some frames as photos, and follow what is found through the others.

What a search finds for the first time is followed back to where it came in. Frames are held back
for two searches, so that a ghost is dropped before any result shows it.
"""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile

from hyro_mmseg.inference.objects.sam import Sam
from hyro_mmseg.inference.video.clips import Followed, Known, with_last
from hyro_mmseg.inference.video.following import Follower, Objects, iou, shared_pixels
from hyro_mmseg.inference.video.motion import Motion
from hyro_mmseg.inference.video.views import View
from hyro_mmseg.io.video.frames import Frame
from hyro_mmseg.options import DEFAULTS, Options
from hyro_mmseg.results.instance import Instance

PATIENCE = 3.0
"""Seconds for which a hidden object keeps its id."""

_LONGEST_GAP = 30  # frames between two searches, which bounds the memory
_FEWEST_FRAMES = 3  # What shows in fewer is a ghost,
_SURE = 0.7  # and so is what only one search finds, with a lower score than this.
_CHANGED = 0.7  # A sure object takes its track's place if their IoU is below this.


@dataclass
class _Held:
    """A frame that has no result yet. Its objects are by the keys of ``Tracker._tracks``."""

    frame: Frame
    objects: Objects | None
    is_cut: bool
    is_final: bool = False
    was_searched: bool = False
    view: View | None = None


@dataclass
class _Evidence:
    """A track's best ``score``, when it was last ``believed``, and how many searches found it.

    It gets its ``id`` when a result first shows it. ``since`` is the time of its first find.
    """

    label: int | None
    score: float
    believed: float
    finds: int = 1
    id: int | None = None
    since: float = -math.inf


class Tracker:
    """Follows one video's objects. Ids count from 1, and are not reused.

    Args:
        search: Finds a frame's objects.
        labels: The classes that it finds.
        chosen: Those of them that are searched for only until they are found, and then kept.
        taken: So many ids are in use already.
    """

    def __init__(
        self,
        sam: Sam,
        search: Callable[[Frame], Sequence[Instance]],
        labels: Collection[int],
        chosen: Collection[int] = (),
        options: Options = DEFAULTS,
        taken: int = 0,
    ) -> None:
        self._sam, self._search, self._options = sam, search, options
        self._labels, self._wanted, self._chosen = set(labels), set(labels), set(chosen)
        self._follower = Follower(sam)
        self._tracks: dict[int, _Evidence] = {}
        self._held: deque[_Held] = deque()
        self._keys, self._last_id = count(-1, -1), taken  # A saved track has its id as its key.
        self._frames = 0

    def follow(self, frames: Iterable[Frame], known: Known | None = None) -> Iterator[Followed]:
        for is_last in self._steps(with_last(frames), known):
            searched = [
                n for n, held in enumerate(self._held) if held.was_searched or held.is_final
            ]
            is_idle = not self._wanted and self._held[-1].objects is not None
            if is_last or is_idle:
                yield from self._release(len(self._held))
            elif len(searched) > 2:
                yield from self._release(searched[-3] + 1)

    def follow_live(self, frames: Iterable[Frame]) -> Iterator[Followed]:
        """Hold no frame back, and so believe every search."""
        for _ in self._steps((frame, False) for frame in frames):
            yield from self._release(1, believe=True)

    def _steps(
        self, frames: Iterable[tuple[Frame, bool]], known: Known | None = None
    ) -> Iterator[bool]:
        """Add each frame to those that are held, and say whether it is the last."""
        motion, age, gap, searched = Motion(one_way=True), 0, 0, -math.inf
        for number, (frame, is_last) in enumerate(frames):
            self._frames += 1
            self._held.append(held := _Held(frame, None, motion.step(frame.pixels) is None))
            if held.is_cut:
                self._end([key for key in self._tracks if key not in self._follower.lasting])
            gap += 1
            is_due = frame.time - searched >= self._options.search_every - 1e-6
            if known and (saved := known(number, frame)) is not None:
                self._replay(held, saved)
            elif self._wanted and (is_due or held.is_cut or is_last or gap >= _LONGEST_GAP):
                self._step(held, search=True)
                age, gap, searched = 0, 0, frame.time
            elif not (age := 0 if held.is_cut or is_last else (age + 1) % self._options.every):
                self._step(held, search=False)
            yield is_last

    def _replay(self, held: _Held, saved: Objects) -> None:
        self._last_id = max([self._last_id, *saved])
        held.objects = {id: one for id, one in saved.items() if one.label in self._labels}
        held.is_final = True
        for id, one in held.objects.items():
            self._tracks[id] = _Evidence(one.label, one.score, held.frame.time, id=id)
        self._finish(held, ())

    def _step(self, held: _Held, search: bool) -> None:
        held.objects = objects = self._follower.find(held.frame.pixels)
        for key, one in objects.items():
            if one.score >= _SURE * self._tracks[key].score:  # SAM is sure of its mask.
                self._tracks[key].believed = held.frame.time
        marked: list[int] = []
        if search:
            held.was_searched = True
            found = [one for one in self._search(held.frame) if one.label in self._wanted]
            new, marked = self._match(objects, found, held.frame.time)
            marked += self._take_in(held, new)
        self._finish(held, marked)

    def _finish(self, held: _Held, marked: Collection[int]) -> None:
        follower, objects = self._follower, held.objects or {}
        follower.learn(held.frame.pixels, objects, marked)
        held.view = follower.view
        for key, one in objects.items():
            if one.label in self._chosen:
                follower.lasting.add(key)
                self._wanted.discard(one.label)
        since = held.frame.time - PATIENCE
        stale = {key for key, track in self._tracks.items() if track.believed < since}
        self._end(stale - follower.lasting)

    def _end(self, keys: Collection[int]) -> None:
        self._follower.forget(keys)
        shown = {key for held in self._held for key in held.objects or ()}
        for key in set(keys) - shown:
            del self._tracks[key]

    def _match(
        self, objects: Objects, found: Sequence[Instance], time: float
    ) -> tuple[list[Instance], list[int]]:
        """Compare a search with the tracks. Returns what is new, and the tracks that it mended."""
        new, claims = [], dict[int, list[Instance]]()
        for one in found:
            keys = [key for key, own in objects.items() if _is_on(one, own)]
            new += [] if keys else [one]
            for key in keys:
                track = self._tracks[key]
                track.finds, track.believed = track.finds + 1, time
                if len(keys) == 1 and one.score >= _SURE and one.label == track.label:
                    claims.setdefault(key, []).append(one)
        mended: list[int] = []
        for key, sure in claims.items():
            best, *others = sorted(sure, key=lambda one: -iou(one, objects[key]))
            self._tracks[key].score = max(self._tracks[key].score, best.score)
            # The track covers several objects, or only a piece of one.
            if others or (best.area > objects[key].area and iou(best, objects[key]) < _CHANGED):
                merged = [own for own, into in self._follower.merged.items() if into == key]
                parts = dict(zip([key, *merged], [best, *others], strict=False))
                objects |= parts
                mended += parts
                new += others[len(merged) :]
        return new, mended

    def _take_in(self, held: _Held, found: Sequence[Instance]) -> list[int]:
        """Start tracks, and follow them back. Returns the lost tracks that they turn out to be."""
        assert held.objects is not None
        new = {next(self._keys): one for one in found}
        back, paths = Follower(self._sam), {key: [(held, one)] for key, one in new.items()}
        back.view = self._follower.view
        back.learn(held.frame.pixels, new)
        if back.view is not self._follower.view and not held.objects:
            self._follower.view = back.view
        going, same, later = set(new), dict[int, int](), held
        for earlier in takewhile(lambda one: not one.is_final, [*self._held][-2::-1]):
            if later.is_cut or not going:
                break
            if (later := earlier).objects is None:
                continue
            seen = back.find(earlier.frame.pixels, earlier.view)
            for key, one in list(seen.items()):
                if others := [k for k, own in (earlier.objects or {}).items() if _is_on(one, own)]:
                    del seen[key]
                    if others[0] not in {*held.objects, *same.values()}:
                        same[key] = others[0]
                else:
                    paths[key].append((earlier, one))
            back.forget(going - set(seen))
            back.learn(earlier.frame.pixels, seen)
            going = set(seen)
        for key, one in new.items():
            own = same.get(key, key)
            fresh = _Evidence(one.label, one.score, 0, finds=0, since=held.frame.time)
            track = self._tracks.setdefault(own, fresh)
            track.finds, track.believed = track.finds + 1, held.frame.time
            for place, seen_there in paths[key]:
                if place.objects is not None:
                    place.objects[own] = seen_there
        return list(same.values())

    def _release(self, frames: int, believe: bool = False) -> Iterator[Followed]:
        for _ in range(frames):
            objects = self._held[0].objects
            for key in sorted(objects or (), key=lambda key: (objects or {})[key].box):
                track = self._tracks[key]
                if track.id is None and (believe or self._is_real(key)):
                    track.id = self._last_id = self._last_id + 1
                elif track.id is None and self._held[0].frame.time < track.since:
                    (objects or {}).pop(key)  # The next searches may yet confirm it.
                elif track.id is None:
                    for held in self._held:
                        (held.objects or {}).pop(key, None)
                    self._end([key])
            held = self._held.popleft()
            if objects is not None:
                ids = {key: self._tracks[key].id or 0 for key in objects}
                objects = {ids[key]: replace(objects[key], track_id=ids[key]) for key in ids}
            yield Followed(held.frame, objects, held.is_cut)

    def _is_real(self, key: int) -> bool:
        track = self._tracks[key]
        shown = [n for n, held in enumerate(self._held) if key in (held.objects or ())]
        is_lasting = shown[-1] - shown[0] + 1 >= min(_FEWEST_FRAMES, self._frames)
        is_believed = track.finds >= min(2, self._frames) or track.score >= _SURE
        return key in self._follower.lasting or (is_lasting and is_believed)


def _is_on(one: Instance, other: Instance) -> bool:
    """Whether two masks are of one object. A search may give it another class than last time."""
    if one.label != other.label:
        return iou(one, other) > 0.5
    return 2 * shared_pixels(one, other) > min(one.area, other.area)
