"""Methods that are not boxopt's own, by name. None loads its library until it is used."""

from collections.abc import Mapping

from boxopt.experiments.baselines import scikit
from boxopt.experiments.baselines.contract import Baseline, without_time_limit
from boxopt.experiments.baselines.peers import PEERS
from boxopt.experiments.baselines.published import PUBLISHED

BASELINES: Mapping[str, Baseline] = {
    **PUBLISHED,
    **PEERS,
    "boosting": without_time_limit("Gradient boosting", scikit.load, scikit.boosting),
}
