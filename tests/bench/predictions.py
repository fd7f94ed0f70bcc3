"""The errors and the speed of predictions, on published measurements of GPUs. About five minutes.

uv run python -m tests.bench.predictions FOLDER [speed | development | held-out]

FOLDER holds tables named *-levels.csv, with ten rows for each pair of lengths: one user, a flood and eight rates. It
may also hold results with token times named *-N-users.json, for 1, 4, 8 and 32 users.

The last two modes read curves.csv, whose rows are curves of TTFT and TPOT against users. Each curve is fitted to its
three lowest loads, and predicts those up to four times as high. Twenty curves are set aside for spot checks, and the
rest are dealt into two parts. Change the model with only the development part in view.
"""

import csv
import itertools
import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import mean, median

import numpy as np

from phasescope.prediction.predict import own_demand, predict
from phasescope.prediction.traffic import Demand
from phasescope.profile.distributions import length
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Uniform
from phasescope.sources.models import model_from
from phasescope.sources.source import open_source

KNOWN_SHAPES = [("128..384", "128..384"), ("2048..6144", "128..384"), ("512..1536", "512..1536")]
KNOWN_ROWS = (0, 4, 7)
UNSATURATED_ROWS = slice(2, 9)
PARTS = ("development", "held-out")


def timed(function, *arguments):
    began_s = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - began_s


def predict_level(model, demand, setting):
    return predict(model, demand, [Stage(setting)]).summary.levels[0]


def shapes_in(table):
    with table.open() as file:
        rows = list(csv.DictReader(file))
    groups = itertools.groupby(rows, lambda row: (row["input_tokens"], row["output_tokens"]))
    return {shape: list(group) for shape, group in groups}


def fitted_to(rows):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "known.csv")
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, [name for name in rows[0] if name != "curve"], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)
        return model_from([path])


def report_speed(model):
    for answer in (64, 256, 1024):
        kind = RequestClass(input_tokens=Uniform(512, 1536), output_tokens=Uniform(answer // 2, answer * 3 // 2))
        times_s = [timed(predict_level, model, Demand(Profile(classes=(kind,))), Setting(256))[1] for _ in range(3)]
        print(f"  256 users, answers of {answer} tokens: {median(times_s):.2f} s")


def report_errors(model, shapes, known):
    pairs = []
    for (prompts, answers), rows in shapes.items():
        kind = RequestClass(input_tokens=length(prompts), output_tokens=length(answers))
        demand = Demand(Profile(classes=(kind,), arrival="constant"))
        unseen = [row for row in rows[UNSATURATED_ROWS] if row not in known]
        pairs += [(row, predict_level(model, demand, Setting(rate=float(row["rate"])))) for row in unseen]
    print_errors(pairs, "p50")


def report_curves(table, part):
    with table.open() as file:
        curves = [list(rows) for _, rows in itertools.groupby(csv.DictReader(file), lambda row: row["curve"])]
    aside = random.Random(0).sample(curves, 20)
    pairs = []
    for curve in [curve for curve in curves if curve not in aside][PARTS.index(part) :: 2]:
        most = min(256, 4 * int(curve[2]["concurrency"]))
        unseen = [row for row in curve[3:] if int(row["concurrency"]) <= most]
        if unseen:
            model = fitted_to(curve[:3])
            pairs += [
                (row, predict_level(model, own_demand(model), Setting(int(row["concurrency"])))) for row in unseen
            ]
    print(f"{part}: {len({row['curve'] for row, _ in pairs})} curves")
    print_errors(pairs, "mean")


def print_errors(pairs, statistic):
    for name in ("ttft", "tpot"):
        errors = []
        held = []
        widths = []
        for row, level in pairs:
            true = float(row[f"{name}_{statistic}_ms"])
            low, high = level.ranges[f"{name}_ms.{statistic}"]
            errors.append(abs(level.measured(f"{name}_ms.{statistic}") / true - 1))
            held.append(low <= true <= high)
            widths.append(high / low)
        print(
            f"  {name} {statistic} of {len(pairs)} levels: median error {median(errors):.1%}, nine in ten within "
            f"{np.quantile(errors, 0.9):.0%}; ranges hold {mean(held):.0%} and span {median(widths):.2f} times"
        )


def report_more_users(heaviest):
    stem = heaviest.name.removesuffix("-32-users.json")
    model, fit_s = timed(model_from, [heaviest.with_name(f"{stem}-{users}-users.json") for users in (1, 4, 8)])
    print(f"{stem}: 1, 4 and 8 users read and fitted in {fit_s:.1f} s")
    level = predict_level(model, own_demand(model), Setting(32))
    with closing(open_source(heaviest)) as source:
        (true,) = source.builder(source.fold()).summary().levels
    figures = {
        "output_tok_s": lambda each: each.throughput.output_tok_s,
        "ttft_ms.p50": lambda each: each.ttft_ms.p50,
        "tpot_ms.p50": lambda each: each.tpot_ms.p50,
    }
    for key, read in figures.items():
        print(f"  {key} at 32 users: {read(level) / read(true) - 1:+.0%}; {read(true):.4g} for {level.ranges[key]}")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if sys.argv[-1] in PARTS:
        report_curves(folder / "curves.csv", sys.argv[-1])
        sys.exit()
    for table in sorted(folder.glob("*-levels.csv")):
        shapes = shapes_in(table)
        known = [shapes[shape][index] for shape in KNOWN_SHAPES for index in KNOWN_ROWS]
        model, fit_s = timed(fitted_to, known)
        print(f"{table.name}: {len(known)} levels fitted in {fit_s:.1f} s")
        report_speed(model)
        if "speed" not in sys.argv[2:]:
            report_errors(model, shapes, known)
    for heaviest in sorted(folder.glob("*-32-users.json")):
        report_more_users(heaviest)
