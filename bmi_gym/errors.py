"""Errors raised by agents."""

import contextlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bmi_gym.settings import InputError


class AgentError(RuntimeError):
    """An agent raised an exception or returned an invalid action."""

    result: Any = None
    """The partial result of the agents that did not fail."""


def raise_failures(errors: Sequence[AgentError], result: Any) -> None:
    """If `errors` is not empty, raise one `AgentError` that lists them and holds `result`."""
    if errors:
        failure = AgentError("\n".join(map(str, errors)))
        failure.result = result
        raise failure from errors[0].__cause__


@contextlib.contextmanager
def wrap_agent_errors(name: str) -> Iterator[None]:
    """Re-raise any exception as an `AgentError` with the agent's name and the user's code line."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        library_prefixes = (str(Path(__file__).parent), sys.prefix, sys.base_prefix)
        user_frames = [frame for frame in frames if not frame.filename.startswith(library_prefixes)]
        user_frames = [frame for frame in user_frames if frame.filename == user_frames[0].filename]
        last = user_frames[-1] if user_frames else None
        location = f" in {last.name} ({last.filename}:{last.lineno})" if last else ""
        type_prefix = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise AgentError(f"Agent {name!r} failed{location}. {type_prefix}{error}") from error
