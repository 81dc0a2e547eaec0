"""An experiment's jobs, without running them."""

from boxopt.experiments.runner import Experiment


def experiment_of(spec, data_dir=None, *, small=False, on_note=lambda _: None):
    return Experiment(spec, None, data_dir, None, None, small, on_note)
