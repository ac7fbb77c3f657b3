"""From an encoder's settings to its files on this node."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dsca_ray import storage
from dsca_ray.cache import NodeCache
from dsca_ray.config.encoder import EncoderSettings, names_a_folder
from dsca_ray.encoders import hub
from dsca_ray.encoders.checkpoint import CONFIG, PREPROCESSOR, WEIGHT_FILES, Checkpoint
from dsca_ray.encoders.presets import find_preset
from dsca_ray.errors import InputError


@contextmanager
def located(settings: EncoderSettings) -> Iterator[Checkpoint]:
    """The encoder's files, which stay in place inside the block."""
    hub.disable_telemetry()
    origin = settings.weights or (settings.name if names_a_folder(settings.name) else None)
    with ExitStack() as stack:
        if origin is None:
            preset = find_preset(settings.name)
            origin = preset.repository if preset else hub.repository_of(settings.name)
            checkpoint = hub.fetch(origin)
        elif not storage.is_dir(origin):
            raise InputError(f"{origin}: no such folder. Give the folder that holds the encoder's {CONFIG}.")
        elif storage.is_remote(origin):
            checkpoint = Checkpoint(stack.enter_context(_local_copy(origin)))
        else:
            checkpoint = Checkpoint(Path(origin))
        if missing := checkpoint.missing():
            raise InputError(
                f"{origin} lacks {' and '.join(missing)}. An encoder is a {CONFIG} with {WEIGHT_FILES[0]} or "
                f"{WEIGHT_FILES[-1]}, as timm saves it; a transformers model also needs its {PREPROCESSOR}."
            )
        yield checkpoint


@contextmanager
def _local_copy(folder: str) -> Iterator[Path]:
    files = [
        file
        for file in storage.list_files(folder)
        if storage.parent(file.path) == folder and file.path.endswith((".json", ".safetensors", *WEIGHT_FILES))
    ]

    def download(target: Path) -> None:
        for file in files:
            storage.download(file.path, str(target / storage.name(file.path)))

    key = hashlib.sha256(repr(files).encode()).hexdigest()
    with NodeCache("encoders").entry(key, sum(file.size for file in files), download) as copy:
        yield copy
