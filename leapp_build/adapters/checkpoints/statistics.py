"""Recognises a normaliser's statistics among a checkpoint's tensors, by the names that libraries give them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

NORMALISER = re.compile(
    r"normali[sz]|(obs|input|state)[a-z]*[._](norm|rms|mean|std|var|preproc)|running_mean_std|scaler", re.IGNORECASE
)
_ROLES = {
    "centre": "means?|mu|avg|min|low|q01|q10",
    "spread": "vars?|variance|stds?|stddev|sigma|scale|max|high|q99|q90",
    "count": "count|n|num_batches_tracked",
}
_ANY_ROLE = "|".join(f"(?P<{role}>{words})" for role, words in _ROLES.items())
_STATISTIC = re.compile(rf"(.*?)(?:^|[._/]+)(?:running_|current_)?(?:{_ANY_ROLE})_?", re.IGNORECASE)
TRAINING_ONLY = re.compile(
    r"critic|privileged|value|reward|return|advantage|discriminator|teacher|optimi[sz]er|loss|timestamp|index"
    r"|(^|[._/])(amp|rnd|ret|rew|vf|disc)([._/]|$)",
    re.IGNORECASE,
)


IS_ACCOUNTED_FOR = ContextVar("is_accounted_for", default=False)


@contextmanager
def accounted_for() -> Iterator[None]:
    """The build does not warn of unused tensors that are read in here. The adapter answers for them itself."""
    token = IS_ACCOUNTED_FOR.set(True)
    try:
        yield
    finally:
        IS_ACCOUNTED_FOR.reset(token)


def role_of(name: str) -> str | None:
    """`centre`, `spread` or `count`."""
    found = _STATISTIC.fullmatch(name)
    return found.lastgroup if found else None


def statistics_in(names: Iterable[str]) -> dict[str, list[str]]:
    """The names of each normaliser's statistics, by what they start with. A lone `std` is exploration noise."""
    names = list(names)
    groups: dict[str, list[str]] = {}
    for name in names:
        if (found := _STATISTIC.fullmatch(name)) and found.lastgroup != "count" and not TRAINING_ONLY.search(name):
            groups.setdefault(found[1], []).append(name)
    if any(owner.endswith("observation_preprocessor") for owner in groups):  # Then skrl's `state` is the critic's.
        groups = {owner: group for owner, group in groups.items() if not owner.endswith("state_preprocessor")}
    # A batch norm inside a network comes and goes with its layers.
    layers = {name.rpartition(".")[0] for name in names if name.endswith((".weight", ".num_batches_tracked"))}
    return {
        owner: group
        for owner, group in groups.items()
        if NORMALISER.search(group[0]) or (owner not in layers and len({*map(role_of, group)}) == 2)
    }
