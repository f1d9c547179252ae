"""A context's features: its numbers, its common levels, and Matérn bumps over both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyarms.features.matern import matern, spread_knots
from manyarms.features.scale import Scale
from manyarms.kernels.adaptive import contexts as kernels
from manyarms.kernels.adaptive.index import KEYS, key_count, new_index
from manyarms.kernels.compiler import plain
from manyarms.kernels.simd import LANES, padded
from manyarms.protocols import Bools, Contexts, Floats, Ints
from manyarms.tuning import TUNING

_COMMON_LEVELS = 128  # each widens every regression, so only so many get a feature
_FEW_LEVELS = 16  # a column with no more is taken for a fixed set of choices, and not for an id
_KNOTS = 256  # bounds the cost of encoding a context
_LEAST_BUMP = 1e-4  # a bump with a smaller share of the variance is not worth a weight
_STRAY_SHARE = 0.1  # new features blur what was learnt, so a few strange contexts are borne


def distinct_contexts(contexts: Contexts, category_names: Sequence[str]) -> tuple[Contexts, Ints]:
    """Those that differ, and which of them each of `contexts` is."""
    if len(contexts) == 1:
        return contexts, np.zeros(1, np.int64)
    codes = contexts.codes.copy()
    if "slot" in category_names:
        # A slate's position moves all actions much alike, so one evaluation serves all.
        slot = category_names.index("slot")
        codes[:, slot] = codes[0, slot]
    table, places = np.concatenate([contexts.numbers, codes], axis=1), dict[bytes, int]()
    rows = table.view(f"V{table[0].nbytes}").ravel().tolist()
    firsts = [places.setdefault(row, place) for place, row in enumerate(rows)]
    first = np.array([*places.values()])
    return Contexts(contexts.numbers[first], codes[first]), first.searchsorted(firsts)


def _has_few_levels(contexts: Contexts) -> Bools:
    changes = np.count_nonzero(np.diff(np.sort(contexts.codes, axis=0), axis=0), axis=0)
    return np.asarray(changes < _FEW_LEVELS)


def common_levels(contexts: Contexts) -> Ints:
    """An index of the levels that get a feature. The others are rare, and get sparse weights."""
    columns = np.arange(contexts.codes.shape[1]) << 32
    keys, counts = np.unique(columns + contexts.codes.astype(np.uint32), return_counts=True)
    often = (counts > max(1, len(contexts) / _COMMON_LEVELS)) | _has_few_levels(contexts)[
        keys >> 32
    ]
    kept = often & (keys.astype(np.int32) >= 0)
    commonest = np.sort(np.argsort(-counts[kept], kind="stable")[:_COMMON_LEVELS])
    return new_index(keys[kept][commonest], 2 * len(commonest))


@dataclass(frozen=True)
class ContextFeatures:
    """Features are in this order: standard values, indicators of common levels, then bumps."""

    scale: Scale
    levels: Ints
    stretch: Floats
    """1 ÷ the length scale of each number and indicator."""
    knots: Floats
    """coordinates × knots, in length scales."""
    projection: Floats
    """bumps × knots. The bumps are the principal components of the Matérn term (Nyström).

    The last few may be 0, to make as many features as kernels need.
    """
    centre: Floats
    """Subtracted from the features, so that an action's own effect is that in a typical context."""

    @classmethod
    def linear(cls, scale: Scale, levels: Ints) -> "ContextFeatures":
        """With no bumps."""
        width = len(scale) + key_count(levels)
        bumps = np.empty((width, 0)), np.empty((padded(width) - width, 0))
        return cls(scale, levels, np.ones(width), *bumps, np.zeros(padded(width)))

    def with_bumps(
        self, stretch: Floats, sample: Contexts, reference: Contexts, most: int
    ) -> "ContextFeatures":
        """With up to `most` bumps that span `sample`, and all features centred on `reference`."""
        places = self._encoded(sample)[2] / self.stretch * stretch
        knots = places[spread_knots(places, np.ones(len(places)), min(2 * most, _KNOTS))]
        correlation = matern(knots, knots)
        correlation -= correlation.mean(axis=0)
        strengths, directions = np.linalg.eigh(correlation - correlation.mean(axis=1)[:, None])
        first = len(stretch) + 1
        most = padded(first + most) - first
        kept = np.flatnonzero(strengths > _LEAST_BUMP * len(knots))[::-1][:most]
        projection = np.zeros((padded(first + len(kept)) - len(stretch), len(knots)))
        projection[1 : 1 + len(kept)] = (directions[:, kept] / np.sqrt(strengths[kept])).T
        terms = stretch, plain(knots.T), projection, np.zeros(len(stretch) + len(projection))
        features = ContextFeatures(self.scale, self.levels, *terms)
        centre = features.encode(reference)[0].mean(axis=0)
        # The first bump is flat. Without it, effects in some contexts would fix those in the rest.
        centre[len(stretch)] = -np.sqrt(strengths[kept].sum() / len(knots))
        return replace(features, centre=centre)

    def without_flat_bump(self) -> "ContextFeatures":
        """For where that would only compete with the shared effects."""
        flat = np.arange(len(self.centre)) == len(self.stretch)
        return replace(self, centre=np.where(flat, 0.0, self.centre))

    @cached_property
    def sources(self) -> Ints:
        """The column of each number and indicator: the numbers, then the categories."""
        categories = self.levels[KEYS, : key_count(self.levels)] >> 32
        return np.concatenate([np.arange(len(self.scale)), len(self.scale) + categories])

    @cached_property
    def encoder(self) -> kernels.Encoder:
        bumps = self.knots, np.square(self.knots).sum(axis=0), self.projection, self.centre
        return kernels.Encoder(
            self.scale.units, self.scale.ranks, self.levels, self.stretch, *bumps
        )

    def _encoded(self, contexts: Contexts) -> tuple[Floats, Ints, Floats]:
        numbers, codes = plain(contexts.numbers, np.float64), plain(contexts.codes, np.int32)
        return kernels.encode(self.encoder, numbers, codes)

    def encode(self, contexts: Contexts) -> tuple[Floats, Ints]:
        """The features, and the key of each category's level if that is rare, or else -1."""
        return self._encoded(contexts)[:2]

    def inputs(self, contexts: Contexts) -> tuple[Floats, Floats]:
        """The centred linear features, and the coordinates of the Matérn term."""
        features, _, places = self._encoded(contexts)
        line = features[:, : len(self.stretch)]
        return line - line.mean(axis=0), places / self.stretch

    def missed(self, contexts: Contexts) -> float:
        """The share of the Matérn term's variance over `contexts` that the bumps leave out."""
        features, _, places = self._encoded(contexts)
        kept = features[:, len(self.stretch) :].var(axis=0).sum()
        return float(max(1 - matern(places, places[::4]).mean() - kept, 0.0))

    def groups(self, numbers: Ints, categories: Ints, bumps: Ints) -> Ints:
        """The group of each feature and then of each category, given those of the columns."""
        columns = np.append(numbers, categories)
        return np.concatenate(
            [columns[self.sources], bumps.repeat(len(self.projection)), categories]
        )

    def renewed(self, recent: Contexts, sample: Contexts, reference: Contexts) -> "ContextFeatures":
        """New features that span `sample`, if `recent` has outgrown these; or else these.

        It has if it has new numbers, or many values beyond the range or the levels that they know.
        """
        known, levels = self.levels[KEYS, : key_count(self.levels)], common_levels(recent)
        fresh, dim = np.setdiff1d(levels[KEYS, : key_count(levels)], known), len(self.scale)
        strays = (self.encode(recent)[1] >= 0).mean(axis=0) > _STRAY_SHARE
        fresh = fresh[(_has_few_levels(recent) & strays)[fresh >> 32]][
            : 2 * _COMMON_LEVELS - len(known)
        ]
        more = recent.numbers.shape[1] - dim
        if not len(fresh) and not more and (self.scale.cuts(recent.numbers) <= _STRAY_SHARE).all():
            return self
        keys, columns = np.append(known, fresh), recent.numbers.shape[1] + recent.codes.shape[1]
        usual = 1 / TUNING.length / columns**0.5
        stretch = np.concatenate(
            [self.stretch[:dim], [usual] * more, self.stretch[dim:], [usual] * len(fresh)]
        )
        linear = ContextFeatures.linear(Scale.of(sample.numbers), new_index(keys, 2 * len(keys)))
        return linear.with_bumps(
            stretch, sample, reference, max(len(self.projection) - LANES, _FEW_LEVELS)
        )
