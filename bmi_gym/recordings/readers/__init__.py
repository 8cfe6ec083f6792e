"""One reader for each file format. Each returns `Variable`s, and none unpickles."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bmi_gym.recordings.public import PUBLIC_SETS, download_public_set
from bmi_gym.recordings.readers.delimited import read_csv
from bmi_gym.recordings.readers.kilosort import read_kilosort
from bmi_gym.recordings.readers.matlab import read_mat
from bmi_gym.recordings.readers.npz import read_npz
from bmi_gym.recordings.readers.nwb import read_nwb
from bmi_gym.recordings.variables import Variable, escape_text
from bmi_gym.settings import InputError

type File = str | os.PathLike[str]
type Reader = Callable[[Path, contextlib.ExitStack], Iterable[Variable]]

READERS: dict[str, Reader] = {
    ".nwb": read_nwb,
    ".mat": read_mat,
    ".npz": read_npz,
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_csv),
}


@contextlib.contextmanager
def open_variables(files: File | Sequence[File]) -> Iterator[list[Variable]]:
    """Yield the variables of `files`. With several files, each path starts with the file's stem."""
    paths = [_resolve_path(f) for f in ([files] if isinstance(files, str | os.PathLike) else files)]
    stems = [path.stem for path in paths]
    with contextlib.ExitStack() as stack:
        variables = []
        for path in paths:
            reader = read_kilosort if path.is_dir() else READERS.get(path.suffix.lower())
            if reader is None:
                raise InputError(
                    f"Cannot read {escape_text(path.name)}. Save it as: {', '.join(READERS)}."
                )
            prefix = path.name if stems.count(path.stem) > 1 else path.stem if paths[1:] else ""
            with _wrap_read_errors(path):
                variables += [_bind_to_file(v, path, prefix) for v in reader(path, stack)]
        yield variables


def _resolve_path(file: File) -> Path:
    path = Path(file).expanduser()
    if str(file) in PUBLIC_SETS and not path.is_file():
        return download_public_set(PUBLIC_SETS[str(file)])
    if not path.exists():
        raise InputError(f"There is no file {path}. The public sets are: {', '.join(PUBLIC_SETS)}.")
    return path


def _bind_to_file(variable: Variable, path: Path, prefix: str) -> Variable:
    return replace(
        variable,
        path=escape_text(f"{prefix}/{variable.path}".lstrip("/")),
        read=_wrap_read_errors(path)(variable.read),
        columns=tuple(map(escape_text, variable.columns)),
        clock=variable.clock and _bind_to_file(variable.clock, path, prefix),
        file_name=escape_text(path.name),
    )


@contextlib.contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    name = escape_text(str(path))
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern variables that are unused.
            yield
    except InputError, MemoryError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except Exception as error:  # Each library raises its own types for a corrupt file.
        raise InputError(
            f"{name} is truncated, damaged, or not in the format that its name implies "
            f"({escape_text(str(error).strip()[:100])}). Copy or save it again."
        ) from None
