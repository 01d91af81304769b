"""The leading manager freezes in the middle of a failover, and wakes as a standby."""

from standby import lose_leaders_in_failovers
from trial import Trial


def run(trial: Trial) -> None:
    lose_leaders_in_failovers(trial, trial.freeze)
