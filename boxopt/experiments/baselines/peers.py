"""Today's rivals: small trees and rule lists that people would use instead of boxes."""

from boxopt.experiments.baselines.contract import Baseline

PEERS: dict[str, Baseline] = {}
