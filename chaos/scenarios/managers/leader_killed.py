"""SIGKILL of the leading manager in the middle of a failover; a standby finishes it."""

from standby import lose_leaders_in_failovers
from trial import Trial


def run(trial: Trial) -> None:
    lose_leaders_in_failovers(trial, trial.kill)
