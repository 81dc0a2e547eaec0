"""The size of a decision tree, read as a union of boxes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from boxopt.features import Flags


def size_of_paths(paths: Iterable[Iterable[Hashable]]) -> tuple[int, int]:
    """Boxes and conditions, given the faces on the way to each positive leaf, such as (feature, "<=")."""
    counts = [len(set(faces)) for faces in paths]
    return len(counts), sum(counts)


def tree_size(model: Any, is_positive: Flags | None = None) -> tuple[int, int]:
    """Boxes and conditions of a fitted scikit-learn tree: a box for each positive leaf.

    A split whose leaves all agree counts for nothing. `is_positive` labels the nodes, by default as
    the tree does.
    """
    tree = model.tree_
    if is_positive is None:
        is_positive = model.classes_[np.argmax(tree.value[:, 0], axis=1)] == 1
    return binary_tree_size(tree.children_left, tree.children_right, tree.feature, is_positive)


def binary_tree_size(left: Any, right: Any, feature: Any, is_positive: Any) -> tuple[int, int]:
    """`tree_size` from arrays over the nodes, in which children follow parents and a leaf's are −1."""
    paths: dict[int, list[frozenset[tuple[int, str]]]] = {}
    everything: list[frozenset[tuple[int, str]]] = [frozenset()]
    for node in reversed(range(len(left))):
        if left[node] < 0:
            paths[node] = everything if is_positive[node] else []
            continue
        below, above = paths.pop(left[node]), paths.pop(right[node])
        if below == above == everything:
            paths[node] = everything
        else:
            paths[node] = [
                faces | {(feature[node], side)}
                for side, branch in (("<=", below), (">", above))
                for faces in branch
            ]
    return size_of_paths(paths[0])
