"""`bmi-gym timing`"""

from typing import Annotated

from typer import Option

from bmi_gym.cli import options
from bmi_gym.cli.output import run_summary_command


def timing(
    env: options.Env,
    agents: Annotated[str, Option(help="Such as rml,kalman,mine.py:Mine.")] = "auto,rml,kalman",
    trials: Annotated[int, Option(help="Trials in the timed session.")] = 200,
    subject: Annotated[int | None, Option(help="The individual; by default 0.")] = None,
    channels: options.Channels = None,
    config: options.ConfigFile = None,
    changes: options.Changes = None,
    out: options.Out = None,
) -> None:
    """Time each agent's bins and updates against the bin width, as on a rig."""
    from bmi_gym.live.timing import timing
    from bmi_gym.live.timing_specification import TimingSpecification

    settings = options.parse_settings(changes, config=config, channels=channels, subject=subject)
    chosen_subject = settings.pop("subject", 0)
    options.check_env_settings(settings, timing)
    specs = options.parse_agents(agents)
    specification = TimingSpecification(env, specs, trials, chosen_subject, settings)
    run_summary_command(specification, options.output_folder(out, "timing"))
