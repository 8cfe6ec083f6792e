"""Timing, data access and formatting shared by the benchmarks."""

import argparse
import inspect
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
from publishing import write_results

import bmi_gym
from bmi_gym.recordings.public import PUBLIC_SETS


def time_call(function: Callable, *arguments: object, **options: object) -> tuple[object, float]:
    """Call `function`, and return its result and its CPU time in seconds."""
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def get_data_directory() -> Path:
    """The directory of real recordings, from the environment variable BMI_GYM_DATA."""
    return Path(os.environ["BMI_GYM_DATA"])


def load_public_set(name: str, **options: object) -> bmi_gym.Recording:
    """Load the copy of the public recording `name` from the data directory."""
    public_set = PUBLIC_SETS[name]
    path = get_data_directory() / name / Path(public_set.url).name
    return bmi_gym.load_recording(path, **public_set.source | options)


def format_interval(mean: float, low: float, high: float, spec: str = ".3g") -> str:
    """Format a mean and its interval as "mean (low to high)"."""
    return f"{mean:{spec}} ({low:{spec}} to {high:{spec}})"


def parse_parts(parts: Iterable[str]) -> list[str]:
    """The names in `parts` that the command line selects, by default all."""
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", choices=list(parts))
    return parser.parse_args().parts or list(parts)


def publish_tables(title: str, *measures: Callable[[], pd.DataFrame], name: str = "") -> None:
    """Write the table that each of `measures` returns, with its docstring as the caption."""
    tables = {" ".join(inspect.getdoc(measure).split()): measure() for measure in measures}
    write_results(title, tables, name)
