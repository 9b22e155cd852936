import reprlib


class CoppiceError(Exception):
    """`code` is stable across releases. `status` is the HTTP status, if the server refused a request."""

    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        super().__init__(code, message, status)  # all three, so that it survives pickling
        self.code = code
        self.message = message
        self.status = status

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]"


def invalid(name: str, expected: str, received: object) -> CoppiceError:
    """The standard complaint: which argument, what was expected and what came."""
    return CoppiceError("INVALID_ARGUMENT", f"{name}: expected {expected}, got {reprlib.repr(received)}")
