"""Tests a recorded closed-loop session against chance, from its cursor trace and its trials.

The session comes without its decoder, so it cannot be replayed as a simulated one is.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bmi_gym.chance.hit_rule import build_hit_rule
from bmi_gym.chance.learning_curve import LearningCurve, fit_learning_curve
from bmi_gym.chance.permuted_targets import permute_targets
from bmi_gym.chance.redrawn_times import redraw_times
from bmi_gym.chance.responses import extract_responses
from bmi_gym.chance.statistics import MIN_DRAWS, SIGNIFICANT, compute_p_values
from bmi_gym.noise import create_rng
from bmi_gym.recordings import Recording, check_recording
from bmi_gym.settings import InputError, validate_integer
from bmi_gym.world import Array

MAX_DRAWS = 99_999


@dataclass(frozen=True)
class SessionChance:
    """The result of `session_chance`."""

    method: str
    """Either "permuted-targets" or "redrawn-times"."""
    observed: float
    """The mean progress towards the target as a fraction of a reach, or the hit rate."""
    draws: Array
    """The same statistic under the null hypothesis, [draw]."""
    p_value: float
    chance_rate: float
    """The success rate that the learning curve is compared with."""
    curve: LearningCurve
    trials: pd.DataFrame
    """One row per response: the trial number from 1, target, outcome, score and learning curve."""
    paths: list[Array]
    """The cursor position in each response, [bin, axis]."""
    notes: list[str]

    @property
    def significant(self) -> bool:
        """Whether p <= 0.05."""
        return self.p_value <= SIGNIFICANT

    @property
    def learning_trial(self) -> int | None:
        """The trial number, from 1, from which a significant session stays above chance."""
        if not self.significant or self.curve.learning_trial is None:
            return None
        return int(self.trials.trial.iloc[self.curve.learning_trial])

    def __repr__(self) -> str:
        return f"{self.observed:.3f} against {self.draws.mean():.3f}, p = {self.p_value:.3g}"


def session_chance(
    recording: Recording,
    *,
    window_s: float | None = None,
    radius: float | None = None,
    hold_s: float | None = None,
    limit_s: float | None = None,
    chance_rate: float | None = None,
    draws: int = 999,
    seed: int = 0,
) -> SessionChance:
    """Test whether the cursor depended on the targets, and estimate when learning began.

    `radius`, `hold_s` and `limit_s` define a hit. They apply to a session with one target, and to
    trials without a `success` column, whose outcomes are computed from the trace.

    Args:
        recording: Must have trials, and the signals `states` and `targets`.
        window_s: With several targets, the scored duration of each response. By default the
            duration that 95% of the responses reach.
        radius: The maximum distance from the target; by default the trials' `target_radius`.
        hold_s: The time within `radius` that a hit requires; by default the trials' `hold_s`.
        limit_s: The response window; by default taken from the durations of the responses.
        chance_rate: The learning curve's chance level. By default the hit rate at the redrawn
            times or, with several targets, the probability of guessing the target.
        draws: The number of null draws.
        seed: The seed of the null draws.

    Raises:
        InputError: If the session admits no valid test, or an argument would have no effect.
    """
    if (
        not check_recording(recording).signals.keys() >= {"states", "targets"}
        or recording.trials.empty
    ):
        raise InputError("Load the recording with its position, target and trials.")
    rule_arguments = {"radius": radius, "hold_s": hold_s, "limit_s": limit_s}
    for name, value in (rule_arguments | {"window_s": window_s}).items():
        if value is not None and not 0 < value < np.inf:
            raise InputError(f"{name}={value} must be positive and finite.")
    if chance_rate is not None and not 0 < chance_rate < 1:
        raise InputError(f"chance_rate={chance_rate} must be between 0 and 1, exclusive.")
    draws = validate_integer("draws", draws, MIN_DRAWS, MAX_DRAWS)
    rng = create_rng(validate_integer("seed", seed, 0, 2**63), purpose="session chance")

    responses, notes = extract_responses(recording), []
    if excluded_count := len(recording.trials) - len(responses.rows):
        notes.append(f"{excluded_count} trials had no response or outcome to score.")
    if has_outcomes := "success" in recording.trials:
        success = recording.trials.success.iloc[responses.rows].to_numpy(bool)
    else:
        rule = build_hit_rule(recording, responses, **rule_arguments)
        success = rule.compute_outcomes(responses)
        notes.append("The outcomes were computed from the cursor trace.")

    if responses.labels.any():
        if has_outcomes:
            _reject_arguments("several targets and a success column", **rule_arguments)
        method = "permuted-targets"
        test = permute_targets(responses, success, recording.dt, window_s, draws, rng)
    else:
        _reject_arguments("one target", window_s=window_s)
        method, rule = "redrawn-times", build_hit_rule(recording, responses, **rule_arguments)
        test = redraw_times(recording, responses, success, rule, draws, rng)

    chance_rate, observed = chance_rate or test.chance_rate, np.nanmean(test.scores)
    curve = fit_learning_curve(success, chance_rate)
    columns = {"trial": responses.rows + 1, "target": responses.labels}
    columns |= {"success": success, "score": test.scores}
    columns |= {"probability": curve.probability, "low": curve.low, "high": curve.high}
    return SessionChance(
        method=method,
        observed=float(observed),
        draws=test.draws,
        p_value=float(compute_p_values(np.array(observed), test.draws)),
        chance_rate=chance_rate,
        curve=curve,
        trials=pd.DataFrame(columns),
        paths=responses.paths,
        notes=notes + test.notes,
    )


def _reject_arguments(session_kind: str, **arguments: float | None) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(
                f"{name}={value} has no effect on a session with {session_kind}. Omit it."
            )
