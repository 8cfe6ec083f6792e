"""Learn how to adapt a decoder, and compare that with fixed settings on new subjects."""

from pathlib import Path

import bmi_gym
from bmi_gym.cli.options import output_folder

ENV = "AdaptCursor2D-v0"


def main(
    output_directory: Path, steps: int | None = None, subjects: int = 128, trials: int = 100
) -> bmi_gym.Result:
    """Train a policy into `output_directory`, and compare it with `rml` on new subjects."""
    policy = bmi_gym.train(ENV, "ppo", steps=steps, test_trials=0, out=output_directory).folder
    agents = {"learned": policy, "fixed": "rml"}
    result = bmi_gym.compare(ENV, agents, subjects=range(subjects), trials=trials, null_draws=0)
    print(result.differences.round(3).to_string(index=False))
    return result


if __name__ == "__main__":
    main(output_folder(None, "adaptation"))
