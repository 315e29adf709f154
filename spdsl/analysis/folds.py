"""Splitting samples for cross-validation."""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.process_state import ignoring_warnings

Fold = tuple[Array, Array]  # the rows to learn from, and the rows held out


def folds(codes: Array, count: int, groups: Array | None, seed: int) -> list[Fold]:
    """Shuffled and stratified, with no group parted. Empty unless each leaves every class to learn from."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold

    members = np.arange(len(codes)) if groups is None else groups
    sizes = [len(np.unique(members[codes == code])) for code in np.unique(codes)]
    if min(sizes) < 2 or len(np.unique(members)) < count:
        return []
    kind = GroupKFold if count > max(sizes) else StratifiedKFold if groups is None else StratifiedGroupKFold
    with ignoring_warnings(UserWarning):  # of a class with fewer members than folds
        splits = kind(count, shuffle=True, random_state=seed).split(codes, codes, members)
        found = [(train, test) for train, test in splits if len(test)]
    return found if all(len(np.unique(codes[train])) == len(sizes) for train, _ in found) else []


def plain_folds(size: int, count: int, groups: Array | None, seed: int) -> list[Fold]:
    """Likewise, with no classes to balance, and so without the second that it takes to load scikit-learn."""
    names, members = np.unique(np.arange(size) if groups is None else groups, return_inverse=True)
    fold_of = np.random.default_rng(seed).permutation(len(names))[members] % count
    held_out = (fold_of == at for at in range(count if count <= len(names) else 0))
    return [(np.flatnonzero(~each), np.flatnonzero(each)) for each in held_out]
