"""Fast Boxes (Goh and Rudin, 2014): cluster the positives, then place each box's faces in closed form."""

from boxopt.heuristics.fast_boxes.fit import fit_fast_boxes

__all__ = ["fit_fast_boxes"]
