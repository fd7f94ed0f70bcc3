"""The `tune` command."""

from functools import partial
from typing import Any

import click

from phasescope.cli.options.arguments import with_arguments, words_argument
from phasescope.cli.options.click_options import CommandWithHeadings
from phasescope.cli.options.flags import Flags, flags_from, tune_flags
from phasescope.cli.options.tune_spec import tune_spec
from phasescope.cli.output.progress import PROGRESS_EVERY_S, Progress, progress_line
from phasescope.cli.output.results import Pieces, check_paths, publish
from phasescope.cli.output.terminal import Interruption, interruptions, show_dashboard, wants_dashboard
from phasescope.display import clock, counted, plain
from phasescope.errors import BAD_INPUT, RUN_FAILED, SLO_MISSED
from phasescope.report.exports import json_text
from phasescope.report.page.tune import tuning_page
from phasescope.report.tune import tuning_text
from phasescope.servers.engines import ENGINES, engine_named
from phasescope.tune.experiment import Experiment
from phasescope.tune.outcome import Outcome, SetupResult, values_text
from phasescope.tune.trial import Trial

_QUICK_STOP_S = 1


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope tune chat --serve 'vllm serve MODEL --port {port}' --budget 30m --html best.html
  phasescope tune rag --serve 'vllm serve MODEL --port {port} --max-num-seqs {batch}' --try batch=16,64,256
""",
)
@words_argument("[PROFILE] [URL]")
@tune_flags
def tune(words: tuple[str, ...], **parsed: Any) -> None:
    """Find the server flags that hold the most load.

    It starts the server with each set-up, and searches for the highest load that meets the SLO. The best ones then
    run in alternation, for as many rounds as --repeat says or else as it takes. Without --try, it chooses the flags
    itself on vLLM, SGLang and llama.cpp. The same command resumes an experiment that was interrupted.
    """
    raise click.exceptions.Exit(_run_experiment(with_arguments(flags_from(parsed), words)))


def _run_experiment(flags: Flags) -> int:
    spec = tune_spec(flags)
    check_paths(flags.outputs | {"--record": None}, flags.inputs(spec.search.profile))  # here --record is a folder
    with interruptions() as interruption, Progress() as progress:
        experiment = Experiment(spec, wants_dashboard(flags))
        folder = experiment.journal.folder
        if len(experiment.journal):
            done = counted(len(experiment.journal), "trial")
            progress.say(f"Resuming {folder}/ after {done}. To start anew, give --record a new folder.")
        interruption.defer()
        with experiment:
            if experiment.draws_screen:
                show_dashboard(experiment, flags, interruption)
            else:
                _show_progress(experiment, progress, interruption)
            _wait_for_the_server(experiment, progress, interruption)
        outcome = experiment.outcome
        documents: list[tuple[str | None, Pieces]] = [
            (flags.json, lambda: [json_text(outcome)]),
            (flags.html, lambda: [tuning_page(outcome)]),
        ]
        delivered = publish(partial(tuning_text, outcome), documents, flags.ascii)
        searched = [trial for trial in outcome.setups[0].trials if trial.search]
        if searched and not (spec.grid or engine_named(searched[0].server).tunes_itself):
            *others, last = (engine.title for engine in ENGINES if engine.tunes_itself and not engine.is_simulated)
            progress.say(
                f"phasescope chooses flags only for {', '.join(others)} and {last}. For this server, give --try."
            )
        progress.say(f"Recorded in {folder}/")
    if interruption.exit_status:
        return interruption.exit_status
    if experiment.fault:
        raise experiment.fault
    return _exit_status(outcome) if delivered else BAD_INPUT


def _exit_status(outcome: Outcome) -> int:
    if outcome.best:
        return 0
    return SLO_MISSED if any(setup.misses_at for setup in outcome.setups) else RUN_FAILED


def _show_progress(experiment: Experiment, progress: Progress, interruption: Interruption) -> None:
    """A line stays for each trial."""
    told: set[tuple[str, int]] = set()
    while not (experiment.ended.wait(PROGRESS_EVERY_S) or interruption.signal_number):
        for setup in experiment.outcome.setups:
            for trial in setup.trials:
                if (setup.name, trial.round) not in told:
                    told.add((setup.name, trial.round))
                    progress.say(_trial_line(setup, trial))
        if progress.is_due:
            progress.show(_progress_line(experiment))
    progress.clear()


def _wait_for_the_server(experiment: Experiment, progress: Progress, interruption: Interruption) -> None:
    signals = interruption.count
    experiment.stop()
    if not experiment.ended.wait(_QUICK_STOP_S):
        progress.say("Waiting for the server to shut down. Press Ctrl-C to kill it.")
    while not experiment.ended.wait(PROGRESS_EVERY_S):
        if interruption.count > min(signals, 1):
            experiment.hurry()


def _trial_line(setup: SetupResult, trial: Trial) -> str:
    result = trial.search.message.partition(" Confidence")[0] if trial.search else (trial.error or "").splitlines()[0]
    finals = f", round {trial.round}" if trial.round else ""
    simulated = " SIMULATED" * engine_named(trial.server).is_simulated
    return (
        f"{setup.name} ({values_text(setup.values)}){finals}{simulated}: {plain(result.removesuffix(' Its log ends:'))}"
    )


def _progress_line(experiment: Experiment) -> str:
    status = experiment.status()
    assert status.tuning
    if status.tuning.detail:
        return f"{clock(status.tuning.left_s)} left  {status.schedule_step}: {status.tuning.detail}"
    return progress_line(experiment.snapshot(), status)
