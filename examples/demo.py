"""Compare the coadaptive agents with the baselines on the tone, cursor and arm tasks."""

import sys
from pathlib import Path

import bmi_gym
from bmi_gym.cli.compare import show_result
from bmi_gym.cli.options import output_folder
from bmi_gym.report import comparison_page

TASKS = {
    "Tone-v0": {"trials": 100, "experience": "trained"},
    "Cursor2D-v0": {"trials": 60},
    "ArmGrasp-v0": {"trials": 60},
}


def main(output_directory: Path) -> None:
    """Run each of `TASKS`, and write one report for all into `output_directory`."""
    results = []
    for env, settings in TASKS.items():
        result = bmi_gym.compare(
            env,
            subjects=range(100, 112),
            null_draws=19,
            workers=2,
            out=output_directory / env,
            **settings,
        )
        show_result(result, output_directory / env)
        print()
        results.append(result)
    (output_directory / "report.html").write_text(comparison_page(results), encoding="utf-8")
    print(f"All three in one page: {output_directory / 'report.html'}")


if __name__ == "__main__":
    main(output_folder(Path(sys.argv[1]) if sys.argv[1:] else None, "demo"))
