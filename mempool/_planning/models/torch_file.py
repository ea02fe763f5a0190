"""Loads what `torch.export.save` wrote."""

import logging
import zipfile
import zlib
from pathlib import Path

from mempool._extras import needs_extra
from mempool._files import wrong_kind

_KIND = "a program saved by torch.export.save"


def load_program(path: Path) -> object:
    _check_archive(path)
    with needs_extra("torch"):
        import torch.export

    # PyTorch logs the cause of a failure with its traceback, and raises an error that lacks it.
    causes: list[BaseException] = []

    def keep_cause(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            causes.append(record.exc_info[1])
        return not record.exc_info

    logger = logging.getLogger("torch.export")
    logger.addFilter(keep_cause)
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        cause = str([*causes, error][0]).strip().partition("\n")[0]
        raise ValueError(f"PyTorch {torch.__version__} cannot load it: {cause}") from None
    finally:
        logger.removeFilter(keep_cause)


def _check_archive(path: Path) -> None:
    with path.open("rb") as file:
        head = file.read(64)
        if not head.startswith(b"PK"):
            raise wrong_kind(_KIND, head)
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
            if not names & {"archive_format", "serialized_exported_program.json"}:
                found = (
                    "what torch.save or TorchScript wrote" if "data.pkl" in names else "no graph"
                )
                raise ValueError(f"not {_KIND}: the archive holds {found}")
            damaged = archive.testzip()
            if damaged:
                raise ValueError(f"the archive is damaged: {damaged} fails its checksum")
    except (EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"the archive is cut short or damaged: {error}") from None
