"""The errors that users see. A message names the file, the cause and the remedy."""


class DscaError(Exception):
    """Work that could not be finished; the command line prints the message and exits with `exit_status`."""

    exit_status = 1


class InputError(DscaError):
    """Bad input or settings: the user has something to change."""

    exit_status = 2


class SlideError(DscaError):
    """One slide cannot be read. It fails alone, and the others go on."""
