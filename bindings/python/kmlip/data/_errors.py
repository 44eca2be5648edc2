"""The errors of reading and training."""


class DataError(ValueError):
    """A fault in the user's files or options. The command shows it without a traceback."""


class FrameError(ValueError):
    """A fault of one frame, which is counted from the start of its file."""

    def __init__(self, frame: int, cause: str) -> None:
        super().__init__(cause)
        self.frame = frame
