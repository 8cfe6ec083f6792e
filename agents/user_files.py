"""Loads an agent class from a user's file."""

from pathlib import Path
from typing import Any

from bmi_gym.agent import Agent, BatchAgent
from bmi_gym.errors import wrap_agent_errors
from bmi_gym.settings import look_up
from bmi_gym.user_code.importing import check_file_exists, import_file


def load_agent_class(path: Path, name: str) -> Any:
    """Execute the file again, and return its class `name`, bound to the file's import scope."""
    check_file_exists(path)
    with wrap_agent_errors(name):
        variables, scope = import_file(path)
    classes = {
        key: value
        for key, value in variables.items()
        if isinstance(value, type) and value not in (Agent, BatchAgent)
    }
    scope.bind_class(agent_class := look_up(f"class in {path}", name, classes))
    return agent_class
