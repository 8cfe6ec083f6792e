"""A decoder without a simulator: live steps, its file, and its timing."""

import struct
import subprocess
import sys
import time
from collections import deque
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import FIXTURES, compare, make, run_cli

import bmi_gym
from bmi_gym import AgentError, Decoder, InputError
from bmi_gym.agents import AGENTS
from bmi_gym.simulation.config import configure

FORMAT_1_DIRECTORY = FIXTURES / "decoders-1"
SHORT_TRAINING = ":least_steps=3:epochs=0.01"
NETWORKS = ("rnn", "keypoint-gru", "keypoint-sgru", "keypoint-lif")
CAUSAL = [name for name in AGENTS if name not in ("oracle", "lfads")]
RIG = configure("Cursor2D-v0", channels=6).rig


class Mine(bmi_gym.Agent):
    def reset(self, rig, rng):
        self.rng, self.past = rng, {"means": [np.zeros(rig.channels)]}

    def act(self, counts, state):
        return 0.1 * (counts - self.past["means"][-1])[:2] + self.rng.normal(0, 0.1, 2)

    def update(self, trial):
        self.past["means"].append(trial.counts.mean(axis=0))


def simulate_small_decoder(name):
    spec = name + SHORT_TRAINING * (name in NETWORKS) if isinstance(name, str) else name
    return Decoder.simulated("Cursor2D-v0", spec, trials=4, channels=6)


def run_more_trials(decoder):
    """Its actions in three more trials, on random counts."""
    rng, actions = np.random.default_rng(0), []
    for trial in range(3):
        decoder.begin_trial()
        actions += [decoder.step(rng.poisson(2, 6), rng.normal(0, 0.3, 4)) for _ in range(12)]
        decoder.end_trial([1, trial - 1], success=True, selected=[1, trial - 1], rewards=0.1)
    return np.array(actions)


@pytest.fixture(scope="module")
def recording():
    result = compare("Cursor2D-v0", "oracle", subjects=0, trials=30, channels=6, record=True)
    return result.recording("oracle")


@pytest.mark.parametrize("name", [*CAUSAL, Mine])
def test_a_loaded_decoder_continues_exactly_as_the_saved_one(name, tmp_path):
    (decoder := simulate_small_decoder(name)).save(tmp_path / "decoder.npz")
    actions = run_more_trials(Decoder.load(tmp_path / "decoder.npz", [Mine]))
    np.testing.assert_array_equal(actions, run_more_trials(decoder))
    assert np.isfinite(actions).all()


def test_manual_stepping_reproduces_the_session_of_compare():
    env, bins = make("Cursor2D-v0", subject=0), []
    decoder = Decoder("rml", env.unwrapped.rig)
    decoder.agent.reset(decoder.rig, [bmi_gym.noise.create_rng(0, 0, purpose="agent")])
    expected = compare("Cursor2D-v0", "rml", subjects=0, trials=8, record=True).recording("rml")
    for trial in expected.trials.itertuples():
        (observation, info), over = env.reset(seed=None if bins else 0), False
        decoder.begin_trial()
        while not over:
            bins.append(decoder.step(observation[:96], observation[96:]))
            observation, _, ended, truncated, info = env.step(bins[-1])
            over = ended or truncated
        phases = expected.signals["phases"][trial.start : trial.stop]
        decoder.end_trial(info["target"], success=info["is_success"], phases=phases)
    np.testing.assert_allclose(bins, expected.behavior, atol=1e-4)


@pytest.mark.parametrize(
    "spec", ["wiener", "kalman", "ndf", "rnn" + SHORT_TRAINING, "keypoint-lif" + SHORT_TRAINING]
)
def test_a_decoder_fitted_to_a_recording_streams_what_it_predicts(spec, recording, tmp_path):
    Decoder.fitted(spec, recording).save(tmp_path / "decoder.npz")
    decoder, test = Decoder.load(tmp_path / "decoder.npz"), recording.between(0, 40)
    expected = decoder.agent.predict(test)
    np.testing.assert_allclose([decoder.step(row) for row in test.counts], expected, atol=1e-5)


def test_a_decoder_that_looks_ahead_is_stored_but_not_stepped(recording, tmp_path):
    (fitted := Decoder.fitted("lfads" + SHORT_TRAINING, recording)).save(tmp_path / "lfads.npz")
    loaded = Decoder.load(tmp_path / "lfads.npz")
    np.testing.assert_array_equal(loaded.agent.predict(recording), fitted.agent.predict(recording))
    with pytest.raises(InputError, match="reads later bins"):
        loaded.step(recording.counts[0])


def test_a_supervised_agent_on_a_rig_requires_calibration(recording):
    decoder = Decoder("kalman", RIG)
    with pytest.raises(InputError, match="calibrate"):
        decoder.step(np.ones(6), np.zeros(4))
    decoder.calibrate(recording)
    actions = np.array([decoder.step(row, np.zeros(4)) for row in recording.counts])
    assert np.corrcoef(actions.ravel(), recording.behavior.ravel())[0, 1] > 0.3


class LeastSquares(bmi_gym.Agent):
    uses = "supervised"

    def fit(self, recording):
        design = np.c_[recording.counts, np.ones(len(recording))]
        self.solution = np.linalg.lstsq(design, recording.behavior)[0]

    def act(self, counts, state):
        return np.r_[counts, 1] @ self.solution


@pytest.mark.parametrize("spec", [LeastSquares, "dad", "rti", "fit-kf"])
def test_a_calibration_may_have_unknown_behaviour_and_bins_between_trials(spec, recording):
    behavior = recording.behavior.copy()
    behavior[50:55] = np.nan
    decoder = Decoder(spec, RIG)
    decoder.calibrate(replace(recording, behavior=behavior, trials=recording.trials[1:], truth={}))
    actions = np.array(
        list(map(decoder.step, recording.counts, recording.signals["states"], strict=False))
    )
    assert np.corrcoef(actions.ravel(), recording.behavior.ravel())[0, 1] > 0.3


@pytest.mark.parametrize(
    ("spec", "change", "cause"),
    [
        ("kalman", lambda original: replace(original, behavior=200 * original.behavior), "within"),
        ("kalman", lambda original: replace(original, counts=original.counts - 1), "negative"),
        ("kalman", lambda original: original.counts, "Expected a Recording"),
        ("dad", lambda original: replace(original, trials=pd.DataFrame()), "trials is empty"),
        ("rti", lambda original: replace(original, trials=pd.DataFrame()), "trials is empty"),
        ("fit-kf", lambda original: replace(original, signals={}), "needs states"),
    ],
)
def test_an_invalid_calibration_is_refused(spec, change, cause, recording):
    with pytest.raises(InputError, match=cause):
        Decoder(spec, RIG).calibrate(change(recording))


def test_a_decoder_takes_negative_values_only_if_it_was_fitted_to_them(recording, tmp_path):
    centred = replace(recording, counts=recording.counts - recording.counts.mean(axis=0))
    Decoder.fitted("kalman", centred).save(tmp_path / "decoder.npz")
    loaded, raw = Decoder.load(tmp_path / "decoder.npz"), Decoder.fitted("kalman", recording)
    expected = [raw.step(row) for row in recording.counts[:40]]
    np.testing.assert_allclose([loaded.step(c) for c in centred.counts[:40]], expected, atol=1e-4)
    with pytest.raises(InputError, match="negative"):
        raw.step(-np.ones(6))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_action_that_is_not_finite_never_reaches_the_rig(value):
    decoder = Decoder(Mine, RIG)
    decoder.agent.agents[0].past["means"][-1][0] = value
    with pytest.raises(AgentError, match="must be finite"):
        decoder.step(np.ones(6), np.zeros(4))


@pytest.mark.parametrize(
    "arguments", [{"success": "False"}, {"phases": 9}, {"targets": [[1, 0], [1]]}], ids=str
)
def test_invalid_trial_feedback_is_refused(arguments):
    decoder = Decoder("rml", RIG)
    decoder.begin_trial()
    decoder.step(np.ones(6), np.zeros(4))
    with pytest.raises(InputError, match=f"{next(iter(arguments))} must be"):
        decoder.end_trial(**{"targets": [1, 0], "success": True} | arguments)


def test_an_id_is_refused_as_a_rig():
    with pytest.raises(InputError, match=r"must be a bmi_gym\.Rig"):
        Decoder("rml", "Cursor2D-v0")


def test_a_subject_in_a_file_of_settings_is_not_ignored(tmp_path):
    (file := tmp_path / "rig.toml").write_text("subject = 3\nchannels = 6")
    with pytest.raises(InputError, match="runs subject 0"):
        Decoder.simulated("Cursor2D-v0", "rml", trials=1, config=file)
    assert Decoder.simulated("Cursor2D-v0", "rml", 3, trials=1, config=file).channels == 6


def test_a_deque_is_stored_with_its_length(tmp_path):
    decoder = Decoder(Mine, RIG)
    decoder.agent.agents[0].past["means"] = deque([np.zeros(6)], maxlen=2)
    decoder.save(tmp_path / "decoder.npz")
    loaded = Decoder.load(tmp_path / "decoder.npz", Mine)
    np.testing.assert_array_equal(run_more_trials(loaded), run_more_trials(decoder))
    assert len(loaded.agent.agents[0].past["means"]) == 2


class Slotted:
    __slots__ = ("__dict__", "mean")


@pytest.mark.parametrize("value", [np.ma.masked_array([1, 2], [0, 1]), Slotted()])
def test_state_that_does_not_round_trip_is_not_stored(value, tmp_path):
    decoder = Decoder(Mine, RIG)
    decoder.agent.agents[0].extra = value
    with pytest.raises(InputError, match=f"extra is a {type(value).__name__}"):
        decoder.save(tmp_path / "decoder.npz")


def test_a_network_runs_without_torch():
    path = str(FORMAT_1_DIRECTORY / "rnn.npz")
    code = (
        f"import sys, bmi_gym; decoder = bmi_gym.Decoder.load({path!r});"
        "decoder.step([1] * 6, [0] * 4); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("counts", "state", "cause"),
    [
        (np.ones(5), np.zeros(4), r"counts has shape \(5,\)"),
        ([1, 1, np.nan, 1, 1, 1], np.zeros(4), "counts must be finite"),
        ([1, 1, -1, 1, 1, 1], np.zeros(4), "negative"),
        (np.ones(6), None, "state is missing"),
        ("spikes", np.zeros(4), "must be numbers"),
    ],
)
def test_an_invalid_bin_is_refused_and_changes_no_state(counts, state, cause):
    decoder = simulate_small_decoder("rml")
    with pytest.raises(InputError, match=cause):
        decoder.step(counts, state)
    np.testing.assert_array_equal(
        run_more_trials(decoder), run_more_trials(simulate_small_decoder("rml"))
    )


@pytest.mark.parametrize(
    "change",
    [{"dt": 45}, {"dt": 10}, {"control": "vel"}, {"state_dim": 1}, {"workspace": ((-1,), (1,))}],
)
def test_an_inconsistent_rig_is_refused(change):
    with pytest.raises(InputError, match=next(iter(change))):
        bmi_gym.Rig(**vars(RIG) | change)


def test_an_agent_named_by_module_raises_an_error_with_the_file_syntax():
    with pytest.raises(InputError, match=r"mine\.py:Mine"):
        Decoder("mine:Mine", RIG)


def test_a_trial_is_retained_until_its_feedback_is_complete():
    decoder = Decoder("rml", RIG)
    decoder.begin_trial()
    decoder.step(np.ones(6), np.zeros(4))
    with pytest.raises(InputError, match="needs targets"):
        decoder.end_trial(success=True)
    decoder.end_trial([1, 0], success=True)
    with pytest.raises(InputError, match="begin_trial"):
        decoder.end_trial([1, 0], success=True)


def test_invalid_files_are_refused_and_not_modified(tmp_path):
    np.savez(data := tmp_path / "spikes.npz", counts=np.ones(3))
    before, decoder = data.read_bytes(), simulate_small_decoder(Mine)
    with pytest.raises(InputError, match="is not a decoder"):
        decoder.save(data)
    with pytest.raises(InputError, match="not a saved decoder"):
        Decoder.load(data)
    assert data.read_bytes() == before
    decoder.save(file := tmp_path / "new" / "mine.npz")
    with pytest.raises(InputError, match=r"classes=\[Mine\]"):
        Decoder.load(file)
    decoder.agent.agents[0].rule = lambda counts: counts
    with pytest.raises(InputError, match=r"agents\.0\.rule is a function"):
        decoder.save(file)
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged"):
        Decoder.load(file)


@pytest.mark.parametrize("part", ["data", "flags"])
def test_a_file_with_a_changed_byte_is_reported_as_corrupt(tmp_path, part):
    content = bytearray((FORMAT_1_DIRECTORY / "kalman.npz").read_bytes())
    first_data = 30 + sum(struct.unpack_from("<HH", content, 26))
    content[first_data if part == "data" else content.rindex(b"PK\x01\x02") + 8] = 0xFF
    (file := tmp_path / "kalman.npz").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        Decoder.load(file)


class SlowAgent(bmi_gym.Agent):
    def act(self, counts, state):
        time.sleep(0.005)
        return np.zeros(2)

    def update(self, trial):
        time.sleep(0.02)


def test_timing_flags_an_agent_whose_latency_exceeds_the_bin_width():
    row = bmi_gym.timing("Cursor2D-v0", SlowAgent, trials=2, dt_s=0.004, time_limit_s=0.04).iloc[0]
    assert 5 <= row.bin_median_ms <= row.bin_p99_ms and row.update_median_ms >= 20
    assert not row.keeps_up and not row.updates_in_a_bin


def test_the_timing_command_writes_its_table(tmp_path, capsys):
    arguments = "timing", "Cursor2D-v0", "--agents", "rml,kalman", "--trials", 3, "--out", tmp_path
    code, printed, _ = run_cli(capsys, *arguments)
    table = pd.read_csv(tmp_path / "timing.csv")
    assert code == 0 and "45 ms" in printed and "kalman" in (tmp_path / "report.html").read_text()
    assert table.calibration_ms.notna().tolist() == [False, True]
    code, _, error = run_cli(capsys, "repeat", tmp_path)
    assert code == 2 and "depend on the machine" in error


@pytest.mark.parametrize(
    ("option", "cause"), [("--trials=0", "trials=0"), ("--set=env=4", "env is not a setting")]
)
def test_the_timing_command_reports_invalid_options_as_input_errors(option, cause, capsys):
    code, _, error = run_cli(capsys, "timing", "Cursor2D-v0", "--agents", "rml", option)
    assert code == 2 and error.startswith(f"Error: {cause}")
