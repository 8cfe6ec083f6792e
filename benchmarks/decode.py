"""The table of `bmi-gym decode stevenson2011`. It needs BMI_GYM_DATA."""

import pandas as pd
from measuring import load_public_set, publish_tables

import bmi_gym

DECODERS = ["wiener", "kalman", "wiener-cascade", "naive-bayes", "rml"]


def score_decoders() -> pd.DataFrame:
    """R² of hand velocity in the last fifth of `stevenson2011`. Settings are chosen on the training
    part, and the 95% interval is from resampling 20 blocks of time."""
    result = bmi_gym.decode(load_public_set("stevenson2011"), DECODERS, null_draws=0, subsets=0)
    return result.decoders[["decoder", "r2", "low", "high"]]


if __name__ == "__main__":
    publish_tables("Offline decoding", score_decoders)
