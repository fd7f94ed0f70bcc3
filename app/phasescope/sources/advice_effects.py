"""Adds the predicted effects to a measured run's advice. A report never fails for them, and waits only briefly."""

import threading
import time
from contextlib import suppress

from msgspec.structs import replace

from phasescope.analysis.figures.summary import Summary
from phasescope.analysis.fold.fold import Fold

_BUDGET_S = 3  # of processor time, so that a busy machine gives the same report. Most runs need under one.
_LOOK_EVERY_S = 0.05
_FITTED_LEVELS = 4


def with_predicted_effects(summary: Summary, fold: Fold) -> Summary:
    """With as many as the budget allows. `fold` is the summary's own."""
    if not any(advice.change for level in summary.levels for advice in level.diagnosis.advice):
        return summary
    from phasescope.prediction.effects import adding_effects
    from phasescope.prediction.fit import fit
    from phasescope.prediction.predict import own_demand
    from phasescope.sources.models import observe_run

    versions = [summary]
    given_up = threading.Event()

    def predict() -> None:
        with suppress(Exception):  # most often there is too little to fit, but not even a bug may cost the report
            observations = observe_run(fold)
            if observations.hides_steps:
                return
            levels = sorted(observations.levels, key=lambda level: -level.streams)
            stride = -(-len(levels) // _FITTED_LEVELS)
            model = fit(replace(observations, levels=tuple(levels[::stride])))
            for version in adding_effects(summary, model, own_demand(model)):
                if given_up.is_set():
                    return
                versions.append(version)

    # On a thread, since a fit cannot be stopped half-way.
    thread = threading.Thread(target=predict, daemon=True)
    deadline_s = time.process_time() + _BUDGET_S
    thread.start()
    while thread.is_alive() and time.process_time() < deadline_s:
        thread.join(_LOOK_EVERY_S)
    given_up.set()
    return versions[-1]
