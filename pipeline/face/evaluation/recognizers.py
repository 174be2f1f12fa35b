"""The face recogniser that the user names: an ONNX embedding model, or a command."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol
from uuid import uuid4

import numpy as np

from biorestore.face.alignment import Points
from biorestore.face.embedding import Embedding, FaceEmbedder, cosine_distances, five_point_crop
from biorestore.images.pixels import Pixels, to_png
from pipeline.core.errors import UserError
from pipeline.face.params import FaceEvaluateParams
from pipeline.metrics.matcher_command import Files, MatcherCommand, Scores

CALIBRATION_FACES = 16
Templates = Sequence[Any]  # Only the recogniser that made them reads them. None never matches.


class Recognizer(Protocol):
    @property
    def name(self) -> str: ...

    def calibrate(self, faces: Sequence[tuple[Pixels, Points]]) -> None:
        """Called first, with a few sharp faces of different people."""

    def template(self, face: Pixels, landmarks: Points) -> object: ...

    def distances(self, requests: Sequence[tuple[Templates, Templates]]) -> list[Scores]:
        """A table (probes, gallery) for each request. Lower is more alike, and NaN is a failure."""


@dataclass(frozen=True)
class EmbeddingRecognizer:
    name: str
    embedder: FaceEmbedder

    def calibrate(self, faces: Sequence[tuple[Pixels, Points]]) -> None:
        self.embedder.calibrate([five_point_crop(*face) for face in faces])

    def template(self, face: Pixels, landmarks: Points) -> Embedding:
        return self.embedder([five_point_crop(face, landmarks)])[0]

    def distances(self, requests: Sequence[tuple[Templates, Templates]]) -> list[Scores]:
        return [cosine_distances(*request) for request in requests]


class CommandRecognizer:
    """Its files are kept in `folder`. If the scores are similarities, their sign is changed."""

    def __init__(self, command: MatcherCommand, folder: Path) -> None:
        self.command, self.folder, self.name = command, folder, f"`{command.command}`"

    def calibrate(self, faces: Sequence[tuple[Pixels, Points]]) -> None:
        files = [self.template(*face) for face in faces]
        self._sign = self.command.sign_of(self.command.scores(files, files), np.eye(len(files)) > 0)

    def template(self, face: Pixels, landmarks: Points) -> Path:
        (file := self.folder / f"{uuid4().hex}.png").write_bytes(to_png(face))
        return file

    def distances(self, requests: Sequence[tuple[Files, Files]]) -> list[Scores]:
        return [self._sign * table for table in self.command.score_tables(requests)]


def load_embedder(file: Path) -> FaceEmbedder:
    try:
        return FaceEmbedder(file)
    except ValueError as error:
        raise UserError(
            f"{file} isn't an ONNX model that takes one float input of (1, 3, 112, 112): give a "
            f"face embedding model such as SFace or ArcFace. ONNX Runtime says: {error}"
        ) from None


@contextmanager
def open_recognizer(params: FaceEvaluateParams) -> Iterator[Recognizer | None]:
    if params.recognizer:
        file = Path(params.recognizer)
        yield EmbeddingRecognizer(file.name, load_embedder(file))
    elif params.matcher:
        command = MatcherCommand(params.matcher, "fix it, or clear face_evaluate.matcher")
        with TemporaryDirectory(prefix="biorestore-faces-") as folder:
            yield CommandRecognizer(command.checked(), Path(folder).resolve())
    else:
        yield None
