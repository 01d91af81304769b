"""A mix of faults for --seconds, chosen by --seed, up to three of them at a time.

Any number of processes may be dead, frozen or cut off at once, since the default durability
promises to survive that. A disk is lost only while every arc has another complete copy. Folders are
copied in the middle of other faults, and each copy is started some time later.
"""

import signal
import time
from collections import Counter
from functools import partial
from random import Random

from cluster import Process
from copies import Copy
from isolation import Unavailable
from trial import Trial, Undo


class Mix:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.cluster = trial.cluster
        self.random = Random(trial.options.seed)
        self.servers = list(self.cluster.servers)
        self.counts: Counter[str] = Counter()
        self.overlaps = 0
        self.copies: list[Copy] = []

    def overlapping(self) -> None:
        """Faults on different processes, undone in another order."""
        victims = self.random.sample(
            [self.cluster.manager, *self.servers], self.random.randint(1, 3)
        )
        undos = []
        for victim in victims:
            undos.append(self.strike(victim))
            self.pause()
        self.overlaps += len(victims) - 1
        self.random.shuffle(undos)
        for undo in undos:
            undo()
            self.pause()
        if len(self.copies) < 3:
            self.copies.append(Copy(self.trial, self.random.choice(victims)))

    def start_a_copy(self) -> None:
        if not self.copies:
            return
        copy = self.copies.pop(self.random.randrange(len(self.copies)))
        if self.random.random() < 0.5:
            self.counts[f"copy beside a {copy.original.role}"] += 1
            copy.start_beside()
        else:
            self.counts[f"copy in place of a {copy.original.role}"] += 1
            copy.start_in_place(copy.original.role == "server" and self.random.random() < 0.5)

    def wipe(self, server: Process) -> None:
        """It will start as a new server, of which the earlier copies are no copies."""
        self.trial.wipe(server)
        self.copies = [copy for copy in self.copies if copy.original is not server]

    def strike(self, victim: Process) -> Undo:
        trial, name = self.trial, victim.folder.name
        other = self.random.choice([each for each in self.servers if each is not victim])
        faults = {
            "SIGKILL": partial(trial.kill, victim),
            "SIGINT": partial(trial.kill, victim, how=signal.SIGINT),
            "freeze": partial(trial.freeze, victim),
        }
        if trial.network:
            here, everyone = [victim.host], trial.network.hosts
            faults |= {
                "full partition": partial(trial.isolate, victim),
                "one-way partition": partial(trial.cut, f"mute {name}", here, everyone, False),
                "partial partition": partial(
                    trial.cut, f"cut {name} from {other.folder.name}", here, [other.host]
                ),
            }
        kind = self.random.choice(["SIGKILL", "SIGKILL", *faults])
        self.counts[kind] += 1
        return faults[kind]()

    def pause(self) -> None:
        """The length of a fault: some end before they are noticed, and some are long noticed."""
        time.sleep(self.random.choice([0, 0.02, 0.1, 0.4, 1.6]) * self.random.uniform(0.7, 1.3))

    def kill_everything(self) -> None:
        self.counts["SIGKILL of everything"] += 1
        self.trial.kill(self.cluster.manager, *self.servers)()

    def hand_over(self) -> None:
        self.counts["SIGTERM"] += 1
        self.trial.kill(self.random.choice(self.servers), how=signal.SIGTERM)()

    def lose_disk(self) -> None:
        victim = self.random.choice(self.servers)
        self.trial.healthy()
        number = self.trial.id_of(victim)
        restart = self.trial.kill(victim)
        # A wrong suspicion may just have made it the only copy of some arc.
        if all(set(chain["in_sync"]) - {number} for chain in self.trial.chains()):
            self.counts["lost disk"] += 1
            self.wipe(victim)
        restart()
        self.trial.healthy()

    def drain_and_join(self) -> None:
        self.counts["drain and join"] += 1
        server = self.random.choice(self.servers)
        self.trial.healthy()
        self.trial.drain(server)
        restart = self.trial.kill(server, how=signal.SIGTERM)
        self.wipe(server)
        restart()


def run(trial: Trial) -> None:
    try:
        trial.use_network()
    except Unavailable as error:
        trial.note(f"skipped partitions: {error}")
    trial.start(servers=5, suspicious=True)
    trial.add_load(rate=200, in_flight=1)
    trial.warm_up()

    mix = Mix(trial)
    episodes = [mix.kill_everything, mix.hand_over, mix.lose_disk, mix.drain_and_join]
    episodes += [mix.start_a_copy] * 6 + [mix.overlapping] * 16
    end = time.monotonic() + trial.options.seconds
    try:
        while time.monotonic() < end:
            mix.random.choice(episodes)()
            trial.progress(dwell=0.1)
            # Otherwise the next faults meet a cluster that is still being repaired.
            if mix.random.random() < 0.3:
                trial.healthy()
                trial.verify()
    finally:
        trial.note(
            f"seed {trial.options.seed}: {mix.counts.total()} faults, {mix.overlaps} overlapping"
        )
        trial.note(", ".join(f"{kind} {count}" for kind, count in mix.counts.most_common()))
