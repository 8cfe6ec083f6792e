"""`bmi-gym watch`"""

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Option

from bmi_gym.cli import options
from bmi_gym.cli.output import print_text

MAX_FRAMES = 6_000


def watch(
    env: options.Env,
    agent: Annotated[str, Option(help="A name, mine.py:Mine, or a trained directory.")] = "rml",
    subject: Annotated[int, Option(help="The individual.")] = 0,
    skip: Annotated[int, Option(help="Trials that pass before the clip starts.")] = 50,
    trials: Annotated[int, Option(help="Trials in the clip.")] = 4,
    scenario: options.Scenario = None,
    channels: options.Channels = None,
    seed: options.Seed = 0,
    config: options.ConfigFile = None,
    changes: options.Changes = None,
    out: Annotated[Path | None, Option(help="A .gif file; by default a new one in runs/.")] = None,
) -> None:
    """Render a clip of an agent and its spike raster. A tone task also writes a WAV file."""
    from bmi_gym.agent import as_batch
    from bmi_gym.agents.registry import get_label, make_agent
    from bmi_gym.errors import wrap_agent_errors
    from bmi_gym.noise import create_rng
    from bmi_gym.report import clip
    from bmi_gym.settings import InputError, validate_integer
    from bmi_gym.simulation.config import configure_one_subject
    from bmi_gym.storage.output_directory import OutputDirectory
    from bmi_gym.studies.study import WHOLE_DAY, check_trial_count

    settings = options.parse_settings(changes, config=config, scenario=scenario, channels=channels)
    for name in settings.keys() & {"env", "subject", "trials_per_session"}:
        raise InputError(f"A clip sets {name} itself. See `bmi-gym watch --help`.")
    given = configure_one_subject(env, subject, **settings)
    chosen = dataclasses.replace(given, trials_per_session=WHOLE_DAY)
    frames = chosen.task.longest_s / chosen.dt_s / clip.count_bins_per_frame(chosen)
    validate_integer("trials", trials, 1, max(int(MAX_FRAMES / frames), 1))
    validate_integer("skip", skip, 0, 10**6)
    validate_integer("seed", seed)
    validate_integer("subject", subject)

    gif = (out or options.output_folder(None, "watch").with_suffix(".gif")).expanduser()
    if gif.suffix.lower() != ".gif":
        raise InputError(f"--out {gif} must end in .gif.")
    files = {gif: clip.encode_gif}
    if chosen.plant.control == "position":
        files[gif.with_suffix(".wav")] = clip.encode_wav
    for path in filter(Path.exists, files):
        raise InputError(f"{path} exists already. Choose another --out, or rename that file.")

    decoder, label = make_agent(agent), get_label(agent)
    check_trial_count([decoder], 1, [skip + trials])
    if decoder.capabilities.validates_rig:
        as_batch(decoder).reset(chosen.rig, [create_rng(seed, purpose="agent")])
    for caveat in decoder.get_caveats([subject]):
        print_text(f"{label} {caveat}")
    gif.parent.mkdir(parents=True, exist_ok=True)
    with wrap_agent_errors(label):
        footage = clip.record_clip(chosen, decoder, subject, seed, skip, trials)
    print_text(
        f"{label} hit {footage.hits} of {trials}, after {skip} trials with subject {subject}."
    )
    for path, encode in files.items():
        OutputDirectory(path.parent).write(path.name, encode(footage))
        print_text(f"Wrote {path}")
