"""The held-out estimate as a table, and how it was made."""

from boxopt.display import numbers
from boxopt.display.tables import Table
from boxopt.evaluation.holdout import MEASURES, HeldOut

_MEANINGS = (
    "Recall: the share of positives that are caught. Precision: the share of flagged rows that are positive.",
    "Balanced accuracy: the mean of the two classes' shares predicted right; 50% is chance.",
)


def held_out_table(held_out: HeldOut) -> Table:
    rows = []
    for measure in MEASURES:
        value, std, lowest, highest = held_out.estimate(measure)
        spread = numbers.UNKNOWN if std is None else f"± {100 * std:.1f}"
        name = measure.replace("_", " ").capitalize()
        rows.append((name, numbers.percent(value), spread, numbers.percent(lowest), numbers.percent(highest)))
    header = ("", "Estimate", "Std. dev.", "Worst fold", "Best fold")
    return Table("Expected on new data (cross-validated)", header, tuple(rows), _MEANINGS)


def held_out_sentence(held_out: HeldOut) -> str:
    if held_out.missing:
        return " ".join([f"There is no estimate for new data: {held_out.missing}.", *held_out.caveats])
    n_folds = held_out.n_folds
    why = f" (one class has too few rows for {held_out.n_asked})" if n_folds < held_out.n_asked else ""
    rest = "the other rows"
    if held_out.sample_rows is not None:
        rest = f"a sample of about {numbers.count(round(held_out.sample_rows, -3))} of the other rows"
    how = "with the same formulation and solver" if held_out.used_solver else "without the proof"
    method = (
        f"The rows were split at random into {n_folds} stratified folds{why}. Each was predicted by rules "
        f"learnt afresh from {rest}, {how}. This added {numbers.seconds(held_out.seconds)}."
    )
    return " ".join([method, *held_out.caveats])
