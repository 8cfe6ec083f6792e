"""Export a session as NWB, open it in pynapple, and check factors against the true latents.

It needs the `data` extra and pynapple.
"""

import tempfile
from pathlib import Path

import numpy as np
import pynapple
from sklearn.decomposition import FactorAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import bmi_gym

LATENTS = {"command x": 0, "command y": 1, "movement onset": 8, "outcome": 9}


def score_latent_recovery(path: Path, factors: int = 10) -> dict[str, float]:
    """R² of each latent from the factors, on the held-out half of the session at `path`."""
    session = pynapple.load_file(path)
    latents = session["latents"]
    dt = latents.t[1] - latents.t[0]
    interval = pynapple.IntervalSet(0, len(latents) * dt)
    counts = session["units"].count(dt, interval).values
    truth = np.asarray(latents.values)
    session.close()

    training, test = np.array_split(np.arange(len(counts)), 2)
    scores = FactorAnalysis(factors, random_state=0).fit(counts[training]).transform(counts)

    # Factors are only defined up to a linear map.
    estimates = LinearRegression().fit(scores[training], truth[training]).predict(scores[test])
    return {name: r2_score(truth[test, i], estimates[:, i]) for name, i in LATENTS.items()}


if __name__ == "__main__":
    result = bmi_gym.compare("Cursor2D-v0", "kalman", subjects=0, null_draws=0, record=True)
    with tempfile.TemporaryDirectory() as directory:
        for name, r2 in score_latent_recovery(
            bmi_gym.export_session(result, Path(directory, "s.nwb"))
        ).items():
            print(f"{name:16}R² {r2:.2f}")
