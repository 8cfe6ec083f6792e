"""The sweeping raster, and the GIF that stores only what changes."""

import io

import numpy as np
from PIL import Image, ImageSequence

import bmi_gym
from bmi_gym.report import clip
from bmi_gym.simulation.config import configure


def test_the_raster_sweep_wraps_around():
    counts = np.zeros((10, 4))
    counts[-1, 0] = 5
    image = clip.render_raster(counts, np.zeros(10, bool), 10, first_bin=23)
    columns = np.nonzero(np.array(image.convert("L"))[25:295, 25:295] < 70)[1]
    assert 0.19 * 270 < columns.min() < columns.max() < 0.31 * 270


def test_the_gif_shows_exactly_the_frames_that_were_drawn():
    recorded = clip.record_clip(configure("Cursor2D-v0"), bmi_gym.make_agent("oracle"), 0, 0, 0, 1)
    with Image.open(io.BytesIO(clip.encode_gif(recorded))) as gif:
        for actual, expected in zip(
            ImageSequence.Iterator(gif), recorded.frames.values(), strict=True
        ):
            np.testing.assert_array_equal(actual.convert("RGB"), expected.convert("RGB"))
