"""`bmi-gym watch`"""

import io
import wave

import numpy as np
import pytest
from PIL import Image, ImageSequence
from support import compare

import bmi_gym
from bmi_gym.cli import main
from bmi_gym.report import clip
from bmi_gym.simulation.config import configure
from bmi_gym.world import CUE, RESPONSE


def run_watch(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(["watch", *map(str, arguments)])
    return exit_info.value.code


def read_duration_s(gif):
    with Image.open(gif) as image:
        return sum(frame.info["duration"] for frame in ImageSequence.Iterator(image)) / 1000


@pytest.mark.parametrize(
    ("env", "agent", "dt_s"),
    [("Cursor2D-v0", "rml", 0.01), ("ArmGrasp-v0", "kalman", 0.1), ("Grid-v0", "oracle", 0.045)],
)
def test_a_clip_lasts_as_long_as_the_trial_in_compare(env, agent, dt_s, tmp_path):
    options = "--agent", agent, "--skip", 9, "--trials", 1, "--subject", 2, "--set", f"dt_s={dt_s}"
    assert run_watch(env, *options, "--out", tmp_path / "new" / "clip.gif") == 0
    trial = compare(env, agent, subjects=2, trials=10, dt_s=dt_s).trials.iloc[-1]
    expected = trial.duration_s - dt_s + clip.PAUSE_S
    assert read_duration_s(tmp_path / "new" / "clip.gif") == pytest.approx(expected, abs=0.011)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["clip.gif"]


def test_the_sound_has_the_pitch_of_the_cue_and_the_cursor():
    config = configure("Tone-v0", experience="trained", wait_s=(0, 0))
    footage = clip.record_clip(config, bmi_gym.make_agent("oracle"), 0, 0, 0, 1)
    with wave.open(io.BytesIO(clip.encode_wav(footage))) as sound:
        rate, samples = sound.getframerate(), np.frombuffer(sound.readframes(10**7), "<i2")
    assert len(samples) / rate == pytest.approx(
        read_duration_s(io.BytesIO(clip.encode_gif(footage))), abs=0.01
    )
    world, length = footage.world, round(0.09 * rate)
    tones = samples[: len(world) * length].reshape(len(world), length)
    frequencies = np.abs(np.fft.rfft(tones)).argmax(axis=1) / 0.09
    expected = np.where(world["phase"] == CUE, 10_000, 4000 * 16 ** world["position"][:, 0])
    np.testing.assert_allclose(frequencies, expected, atol=12)
    assert {CUE, RESPONSE} <= set(world["phase"])


def test_the_raster_puts_a_spike_at_its_channel_and_time():
    counts = np.zeros((10, 4))
    counts[-1, 3] = 5
    inside = np.array(clip.render_raster(counts, np.zeros(10, bool), 10).convert("L"))[
        25:295, 25:295
    ]
    rows, columns = np.nonzero(inside < 100)
    assert rows.min() > 0.74 * 270 and columns.min() > 0.89 * 270


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out clip.mp4", "must end in .gif"),
        ("--out kept.gif", "kept.wav exists already"),
        ("--trials 500", "trials=500"),
        ("--skip -1", "skip=-1"),
        ("--agent runs/none", "holds no trained policy"),
        ("--set subject=2", "sets subject itself"),
    ],
)
def test_invalid_input_is_refused_and_writes_nothing(
    options, message, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.wav").write_text("mine")
    assert run_watch("Tone-v0", *options.split()) == 2
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
