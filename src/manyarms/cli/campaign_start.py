"""What `manyarms campaign init` does."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms.addresses import Place
from manyarms.bandit.log import REWARD
from manyarms.campaign import Campaign
from manyarms.campaign.observing import Observer
from manyarms.campaign.result_files import REWARD_TITLE
from manyarms.cli.campaign_steps import SEMICOLONS, counted_effects, new_campaign
from manyarms.cli.console import note
from manyarms.cli.options import Columns, Reading, Sites, outcome_bounds, pairs
from manyarms.errors import InputError
from manyarms.models.adaptive import Adaptive
from manyarms.protocols import Space
from manyarms.screening.candidates import Candidates, ListedCandidates
from manyarms.screening.learnable import describe_useless
from manyarms.screening.library import LibraryCandidates
from manyarms.screening.opening import open_candidates
from manyarms.screening.screen import any_outcome
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.tables import Table


def start(
    path: Place,
    source: Path | None,
    columns: Columns,
    variants: Sites,
    reading: Reading,
    *,
    grid: bool,
    where: str | None,
    bounds: Sequence[str],
    default_reward: Sequence[str],
    binary: bool,
    force: bool,
    **options: Any,
) -> None:
    """Create the campaign with the table's results in it, or leave no file."""
    unnamed = columns.reward is None and not columns.goal
    setup = replace(columns, reward=REWARD if unnamed else columns.reward).setup(
        reading, variants, grid
    )
    with new_campaign(path, None, force, *filter(None, [source]), *setup.files) as draft:
        # The sheets will have that column, so the table need not.
        sheets = [Table(pl.DataFrame(schema=[REWARD]))] * unnamed
        candidates = open_candidates(source, setup, sheets, where)
        sought, space = candidates.sought, _space(candidates, where)
        about_once = () if options["once"] else _about_once(candidates)
        note(*(line for line in candidates.notes if line not in about_once))
        ends, is_plain = outcome_bounds(bounds, sought), not (columns.goal or columns.limit)
        if is_plain:
            options |= {"minimize": columns.minimize, "bounds": ends.get(sought.outcomes[0])}
        else:
            options |= sought.arguments() | {"bounds": ends or None}
        if default_reward or (options["window"] and len(sought.outcomes) > 1 and not binary):
            options["default_reward"] = _defaults(default_reward, sought.outcomes)
        with Campaign.create(draft, space, Adaptive(binary), **options) as campaign:
            reward = sought.outcomes[0] if is_plain else REWARD
            if reward != REWARD:
                with campaign.transaction():
                    campaign.session.store.set_metadata(REWARD_TITLE, reward)
                note(f"Sheets will have a column {REWARD!r} for {reward}. Either name is read.")
            if candidates.table.separator == ";" and candidates.table.decimal_mark != ".":
                campaign.set_metadata(SEMICOLONS, True)
            _take_earlier(campaign, candidates, reward)
            if isinstance(candidates, LibraryCandidates) and candidates.among is not None:
                campaign.remove(np.flatnonzero(~candidates.among))  # rows that repeat another
    note(f"Created {path}.")


def _about_once(candidates: Candidates) -> list[str]:
    """The notes that hold only where no row is tested twice."""
    screen = getattr(candidates, "screen", None)
    return [*describe_useless(candidates.space.schema, screen and screen.features.id_name)]


def _space(candidates: Candidates, where: str | None) -> Space:
    """The candidates' space, with their ids as its actions."""
    space = candidates.space
    if where is not None and type(space) is not Grid:
        raise InputError("here --where goes with a grid. For other candidates, give it to `choose`")
    if isinstance(candidates, ListedCandidates):
        features = candidates.screen.features
        frame = features.frame.drop(candidates.sought.outcomes, strict=False)
        return Catalogue(replace(features, frame=frame))
    if isinstance(candidates, LibraryCandidates):
        return Catalogue(candidates.library)
    return Grid(space.sources, where) if isinstance(space, Grid) and candidates.among else space


def _defaults(texts: Sequence[str], outcomes: Sequence[str]) -> float | dict[str, float]:
    example = f'--default-reward "{outcomes[0]}=0"'
    if not texts:
        raise InputError(f"with several outcomes, say what silence means, as in {example}")
    try:
        if len(texts) == len(outcomes) == 1:
            return float(texts[0].rpartition("=")[2])
        return {name: float(it) for name, it in pairs("--default-reward", texts, example).items()}
    except ValueError as error:
        raise InputError(f"--default-reward takes numbers, as in {example}: {error}") from None


def _take_earlier(campaign: Campaign, candidates: Candidates, reward: str) -> None:
    """Enter the results in the candidates' own table, and make decisions of its tests under way."""
    setup, outcomes = candidates.setup, candidates.sought.outcomes
    observer = Observer(campaign.session, reward, task=setup.task)
    with campaign.transaction():
        observer.present_task()
    for task, table in candidates.related.items():
        _say(f"{table.name}, {task}", observer.observe([table], related=task)[0])
    for table in candidates.own_results:
        rewards, rows = (
            any_outcome(table, [*filter(table.find, outcomes)]),
            candidates.locate(table),
        )
        if not rewards.pending.all():
            _say(table.name, observer.observe([table], rows)[0])
        under_way = np.setdiff1d(rows[rewards.started], rows[~rewards.pending])
        if started := campaign.space.decode(under_way):
            campaign.choose_many(len(started), distinct=True, among=started)


def _say(name: str, effects: Any) -> None:
    del effects["empty"]
    if effects:
        note(counted_effects(name, effects))
