"""How `fit` and `tradeoff` hold rows out. Keep this module light: `--help` loads it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from boxopt.cli.options import ColumnOptions, CostOptions, FileOptions, option
from boxopt.cli.parsing import number
from boxopt.errors import InputError
from boxopt.runtime import defaults

if TYPE_CHECKING:
    from boxopt.boxes import Boxes
    from boxopt.cli.learning import LoadedProblem
    from boxopt.tables.training import Wanted
    from boxopt.validation.estimates import HeldOut
    from boxopt.validation.splits import Scheme

_MAX_FOLDS = 100


@dataclass(frozen=True)
class ValidationOptions:
    folds: Annotated[
        int,
        option(
            "--folds",
            "N",
            "Cross-validate with N folds, which in all take at most about the time limit again. 0 skips it.",
            number(whole=True, maximum=_MAX_FOLDS),
        ),
    ] = defaults.FOLDS
    split_time: Annotated[
        str | None,
        option("--split-time", "COL", "Learn on earlier rows and test on later ones. No rule uses COL."),
    ] = None
    split_order: Annotated[
        bool, option("--split-order", None, "The same, for a file whose rows are in order of time.")
    ] = False
    split_group: Annotated[
        str | None,
        option("--split-group", "COL", "Keep each customer, say, on one side of a split. No rule uses COL."),
    ] = None
    test: Annotated[
        str | None, option("--test", "FILE", "Score the rules on this table, in place of the folds.")
    ] = None

    def check(self) -> None:
        if self.folds == 1:
            raise InputError("--folds needs 2 or more, or 0 to skip the estimate")
        flags = [
            f"--{name.replace('_', '-')}"
            for name, value in vars(self).items()
            if name != "folds" and value not in (None, False)
        ]
        if len(flags) > 1:
            raise InputError(f"{' and '.join(flags)} are different ways to hold rows out; choose one")
        if flags and self.test is None and not self.folds:
            raise InputError(f"{flags[0]} needs folds, but --folds is 0")
        if self.test == "-":
            raise InputError("--test needs the name of a file, not '-'")

    def columns(self) -> dict[str, "Wanted"]:
        """The columns to read beside the features, by flag."""
        from boxopt.tables.training import Wanted

        if self.split_time is not None:
            return {"--split-time": Wanted(self.split_time)}
        return {} if self.split_group is None else {"--split-group": Wanted(self.split_group, "category")}

    def scheme(self, loaded: "LoadedProblem") -> "Scheme":
        from boxopt.validation.splits import checked_scheme

        time = True if self.split_order else loaded.aside.get("--split-time")
        return checked_scheme(loaded.problem, time, loaded.aside.get("--split-group"))

    def check_test_file(self, loaded: "LoadedProblem", file: FileOptions) -> None:
        """Refuse a test file that lacks the labels, before the search."""
        from boxopt.tables.matching import open_for_model

        if self.test is not None:
            with open_for_model(self.test, loaded.problem.make_boxes(), file.style()) as reader:
                if reader.target_at is None:
                    reader.table.position(str(loaded.problem.labels.target), "--test")

    def on_test_file(
        self, boxes: "Boxes", file: FileOptions, columns: ColumnOptions, costs: CostOptions
    ) -> "HeldOut":
        """A fault in the test file must not cost the user the search, so it only takes the estimate away."""
        from dataclasses import replace

        from boxopt.validation.estimates import HeldOut
        from boxopt.validation.evaluating import evaluate_file
        from boxopt.validation.validating import on_test_set

        try:
            found, notes = evaluate_file(
                boxes, str(self.test), file.style(), weight=columns.weight, amount=costs.amount
            )
            return replace(on_test_set(found), caveats=tuple(notes))
        except InputError as error:
            return HeldOut(scheme="test", missing=str(error))
