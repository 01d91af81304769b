"""The topic model in examples/lda, on real clusters."""

import fcntl
import math
import os
import random
import subprocess
from collections import defaultdict

from cluster import Cluster, read_line
from support import DATA, PATIENT, Case

TOPICS = 5
WORDS = 200
FLAGS = ["--arcs", 8, "--durability", "async", *PATIENT]


def generated_text():
    """Returns documents that follow the model, and the perplexity of knowing how they were made."""
    rng = random.Random(1)

    def dirichlet(size, prior):
        draws = [rng.gammavariate(prior, 1) for _ in range(size)]
        return [draw / sum(draws) for draw in draws]

    topics = [dirichlet(WORDS, 0.1) for _ in range(TOPICS)]
    lines, surprise = [], []
    for number in range(400):
        mixture = dirichlet(TOPICS, 0.1)
        chances = [
            sum(share * topic[word] for share, topic in zip(mixture, topics, strict=True))
            for word in range(WORDS)
        ]
        words = rng.choices(range(WORDS), chances, k=60)
        lines.append(" ".join(f"w{word}" for word in words) + "\n")
        if number % 10 == 9:
            surprise += [-math.log(chances[word]) for word in words[1::2]]
    return "".join(lines), math.exp(sum(surprise) / len(surprise))


class Lda(Case):
    def start_lda(self, *args, **streams):
        return self.spawn([os.environ["LDA"], *map(str, args)], **streams)

    def perplexity_of(self, process):
        done = self.finish(process)
        self.assertEqual(done.returncode, 0, done.stderr)
        return float(done.stdout.split()[-1])

    def test_the_counts_equal_the_assignments_after_a_server_is_killed(self):
        text, ideal = generated_text()
        run = [self.write("text", text), "--topics", TOPICS, "--sweeps", 120]
        cluster = self.enterContext(Cluster(3, manager_flags=FLAGS))
        shared = [*run, "--workers", 3, "--batches", 2, "--manager", cluster.address]
        files = [self.folder / f"assignments{number}" for number in range(3)]
        workers = [self.start_lda(*shared, "--assignments", files[0])]
        # Its reports fill this pipe well before its last sweep, which so comes after the kill.
        fcntl.fcntl(workers[0].stderr, fcntl.F_SETPIPE_SZ, 4096)
        workers += [self.start_lda(*shared, "--assignments", file) for file in files[1:]]
        while not (line := read_line(workers[0].stderr)).startswith("sweep 5 "):
            self.assertTrue(line)
        cluster.servers[0].kill()
        (perplexity,) = {self.perplexity_of(worker) for worker in workers}

        expected = defaultdict(lambda: [0] * TOPICS)
        totals = []
        for file in files:
            totals.append([0] * TOPICS)
            for key, topic in map(str.split, file.read_text().splitlines()):
                expected[int(key)][int(topic)] += 1
                totals[-1][int(topic)] += 1
        self.assertEqual(sum(map(sum, totals)), 360 * 60)
        stored = cluster.pull_all("lda")
        vocabulary = len(set(text.split()))
        self.assertCountEqual([stored.pop(vocabulary + rank) for rank in range(3)], totals)
        self.assertEqual(stored, expected)

        alone = self.perplexity_of(self.start_lda(*run, "--workers", 0))
        self.assertLess(alone, 1.1 * ideal)
        # The workers' timing varies, and a run may get stuck with two of the few topics merged.
        one_topic = self.perplexity_of(self.start_lda(run[0], "--topics", 1, "--workers", 0))
        self.assertLess(perplexity, 0.75 * one_topic)

        again = self.finish(self.start_lda(*run, "--manager", cluster.address))
        self.assertEqual(again.returncode, 2)
        self.assertIn("has rows", again.stderr)

    def test_on_real_text_it_is_within_5_percent_of_one_machine(self):
        if not (DATA / "rcv1").is_dir():
            self.skipTest(f"there is no {DATA / 'rcv1'}")
        rows = [
            row.split()[1:]
            for part in ("train", "test")
            for row in (DATA / "rcv1" / f"{part}.libsvm").read_text().splitlines()
        ]
        text = "".join(" ".join(cell.split(":")[0] for cell in row) + "\n" for row in rows)
        run = [self.write("text", text), "--sweeps", 100]
        quiet = {"stderr": subprocess.DEVNULL}
        cluster = self.enterContext(Cluster(1, manager_flags=FLAGS))
        shared = [*run, "--workers", 4, "--manager", cluster.address]
        workers = [self.start_lda(*shared, **quiet) for _ in range(4)]
        (together,) = {self.perplexity_of(worker) for worker in workers}
        alone = self.perplexity_of(self.start_lda(*run, "--workers", 0))
        print(f"perplexity {together} with four workers, and {alone} alone")
        self.assertLess(together, 1.05 * alone)
        # They usually do a little better, but far better would be a fault of the scoring.
        self.assertGreater(together, 0.9 * alone)

    def test_text_reads_the_same_however_it_was_saved(self):
        plain = "".join(f"café {n % 3} tea {n % 4}\n" for n in range(20))
        saved = "\ufeff" + plain.replace("tea", "TEA,").replace("\n", ".\r\n\r\n").rstrip()
        first, second = (
            self.finish(self.start_lda(self.write("text", text), "--workers", 0))
            for text in (plain, saved)
        )
        self.assertEqual((first.returncode, first.stdout), (0, second.stdout))

    def test_mistakes(self):
        good = self.write("good", "a b\n" * 10)
        for args, words in [
            ([self.folder / "absent"], "cannot open"),
            ([self.folder], "cannot read"),
            ([self.write("short", "a b\n")], "under 10 documents"),
            ([self.write("wide", "a b\n".encode("utf-16"))], "not UTF-8"),
            ([good, "--topics", 0], "--topics must be from 1"),
            ([good, "--alpha", "nan"], "--alpha"),
            ([good, "--sweeps"], "needs a value"),
        ]:
            with self.subTest(words):
                done = self.finish(self.start_lda(*args))
                self.assertEqual(done.returncode, 2)
                self.assertIn(words, done.stderr)
