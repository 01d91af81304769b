"""The failures of the SDK. Each message names its cause in one line."""

import builtins


class Error(Exception):
    """Any failure of Chainring."""


class InvalidArgument(Error, ValueError):
    """Bad input or usage. The call changed nothing."""


class SettingsMismatch(InvalidArgument):
    """The table exists with other fixed settings."""


class NotFound(Error, LookupError):
    """There is no such table, or it was dropped."""


class Timeout(Error, TimeoutError):
    """A wait reached its deadline. A push stays queued, and is still applied once."""


class ConnectionError(Error, builtins.ConnectionError):
    """The cluster cannot be reached, or refused this client."""


class ResourceExhausted(Error):
    """A limit of the cluster was reached. What was refused is not applied."""


class Overflow(Error, OverflowError):
    """A push would have made rows infinite or NaN. Those are unchanged; its others are applied."""


class SessionEnded(Error):
    """The client or worker was closed or fell silent, or the cluster rolled back."""
