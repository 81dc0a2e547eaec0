"""Methods that are not boxopt's own, by name. None loads its library until it is used."""

from collections.abc import Mapping

from boxopt.experiments.baselines.contract import Baseline
from boxopt.experiments.baselines.peers import PEERS
from boxopt.experiments.baselines.published import PUBLISHED

BASELINES: Mapping[str, Baseline] = {**PUBLISHED, **PEERS}
