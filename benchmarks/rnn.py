"""`rnn` against a plain LSTM and a Wiener filter. It needs BMI_GYM_DATA."""

import itertools
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from measuring import load_public_set, publish_tables
from torch import nn

from bmi_gym.analysis.fitter import WARM_UP_S, compute_r2_scores
from bmi_gym.baselines import Wiener
from bmi_gym.baselines.rnn import RNN
from bmi_gym.decoding.network import TrainingPlan, standardize_behavior
from bmi_gym.networks.training import Network, train_network

FOLDS, DROPOUTS = 5, (0.2, 0.35, 0.5)
PLAIN_SETTINGS = TrainingPlan.from_settings(RNN(epochs=150, learning_rate=0.01, weight_decay=0.1))


class PlainLSTM(Network):
    """128 units on z-scored counts, with dropout on the input."""

    def __init__(self, training, dropout):
        super().__init__()
        variance = training.counts.var(axis=0)
        self.mean = torch.tensor(training.counts.mean(axis=0), dtype=torch.float32)
        self.sd = torch.tensor(np.sqrt(variance + 0.1 * variance.mean()), dtype=torch.float32)
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(training.channels, 128, batch_first=True)
        self.readout = nn.Linear(128, training.behavior.shape[1])

    def forward(self, counts):
        """Map `counts`, [window, bin, channel], to standardised behaviour, [window, bin, axis]."""
        return self.readout(self.lstm(self.dropout((counts - self.mean) / self.sd))[0])

    def compute_loss(self, windows, progress):
        """The squared error of the behaviour in `windows`."""
        return windows.compute_squared_error(self(windows.counts))


def predict_plain_lstm(training, test, dropout, searching):
    """Fit a `PlainLSTM` to `training`, and return its estimates for `test`, [bin, axis]."""
    (training,), mean, sd = standardize_behavior([training])
    network = train_network(lambda: PlainLSTM(training, dropout), [training], PLAIN_SETTINGS, 0)
    with torch.no_grad():
        return network(torch.tensor(test.counts[None], dtype=torch.float32))[0].numpy() * sd + mean


def predict_rnn(training, test, dropout, searching):
    """Fit `rnn` to `training` and predict `test`. While `searching`, it trains one member."""
    agent = RNN(dropout=dropout)
    return replace(agent, members=1 if searching else agent.members).fit(training).predict(test)


def predict_wiener(training, test, ridge, searching):
    """Fit a Wiener filter with 0.5 s of history to `training`, and predict `test`."""
    return Wiener(history_s=0.5, ridge=ridge).fit(training).predict(test)


def compute_error(predict, setting, recording, start, stop, searching=False):
    """1 - R² from `start` to `stop`, by a fit to all other bins."""
    bins, warm_up = np.arange(len(recording)), min(round(WARM_UP_S / recording.dt), start)
    training = recording.select_bins((bins < start) | (bins >= stop))
    test = recording.between(start - warm_up, stop)
    estimates = predict(training, test, setting, searching)
    return 1 - compute_r2_scores(test.behavior[warm_up:], estimates[warm_up:]).mean()


def cross_validate() -> pd.DataFrame:
    """Unexplained variance (1 - R²) of hand velocity in five contiguous folds of `stevenson2011`.
    In each fold, each decoder tries three settings on the end of the training part, and is refitted
    with the best. The plain LSTM has 128 cells, input dropout and the same training loop. `rnn` is
    an ensemble, and was developed on the third fold."""
    recording = load_public_set("stevenson2011").drop_constant_columns()
    recording = recording.select_bins(recording.labelled)
    edges, bins = np.linspace(0, len(recording), FOLDS + 1).astype(int), np.arange(len(recording))
    decoders = {
        "wiener": (predict_wiener, (0.3, 1.0, 3.0)),
        "Plain LSTM": (predict_plain_lstm, DROPOUTS),
        "rnn": (predict_rnn, DROPOUTS),
    }
    rows = []
    for name, (predict, settings) in decoders.items():
        start_time, errors = time.process_time(), {}
        for fold, (start, stop) in enumerate(itertools.pairwise(edges), 1):
            training = recording.select_bins((bins < start) | (bins >= stop))
            validation = len(training) * 3 // 4, len(training)
            losses = [compute_error(predict, one, training, *validation, True) for one in settings]
            best = settings[np.argmin(losses)]
            errors[f"Fold {fold}"] = compute_error(predict, best, recording, start, stop)
        seconds = round((time.process_time() - start_time) / FOLDS)
        mean = np.mean(list(errors.values()))
        rows.append({"Decoder": name, **errors, "Mean": mean, "CPU s per fold": seconds})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    publish_tables("`rnn` against a plain LSTM", cross_validate)
