"""The compiled functions that each step calls, the slowest to compile first. Run this to install them."""

from boxopt.runtime.machine_code import install
from boxopt.search import face_table
from boxopt.search.annealing import anneal
from boxopt.search.by_positives.tree import depth_first_search
from boxopt.search.ranking import rank_boxes
from boxopt.search.structures import search_units
from boxopt.search.swaps import run_rounds

FINDING = (anneal, run_rounds, *face_table.KERNELS)
QUICK_PROOFS = (anneal, run_rounds, search_units, *face_table.KERNELS)
PROOFS = (depth_first_search, *QUICK_PROOFS)
ALL = (rank_boxes, *PROOFS)

if __name__ == "__main__":
    install(ALL)
