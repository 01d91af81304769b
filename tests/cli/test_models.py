"""With no flags, train gives a good model of everyday files."""

import gzip
import itertools
import json
import math
import os
import random
import unittest
from statistics import fmean, pstdev
from unittest import mock

from cluster import Cluster
from support import PATIENT, Case, output

BIAS_KEY = 2**64 - 1
# This keeps a run from ending with the exact fit, and so tests the steps that any long run takes.
ONLINE = ["--no-shuffle"]


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


class Models(Case):
    @classmethod
    def setUpClass(cls):
        flags = [*PATIENT, "--arcs", 4]
        cls.cluster = cls.enterClassContext(Cluster(1, manager_flags=flags))
        cls.names = (f"model-{number}" for number in itertools.count())

    def setUp(self):
        super().setUp()
        self.random = random.Random(1)

    def coin(self, log_odds):
        return int(self.random.random() < sigmoid(log_odds))

    def file(self, lines):
        return self.write(next(self.names), "".join(f"{line}\n" for line in lines))

    def train(self, file, *flags):
        self.table = ["--table", next(self.names)]
        return self.cluster.json("train", file, *self.table, "--workers", 1, *flags)

    def predict(self, file):
        return list(map(float, self.cluster.run("predict", file, *self.table).stdout.split()))

    def stored_table(self):
        tables = self.cluster.json("table", "list")["tables"]
        return next(table for table in tables if table["name"] == self.table[1])

    def stored_columns(self):
        """Each column's role and, if it has them, its center and scale."""
        columns = json.loads(self.stored_table()["attributes"]["input_columns"])
        return {name: rest for name, *rest in columns}

    def assert_near_truth(self, rows, header=(), flags=(), count=6000, first=()):
        """`rows` gives a true log-odds and the text after the label."""
        samples = [[(z, self.coin(z), text) for z, text in rows(n)] for n in (count, 2000)]
        train, test = ([f"{y}{text}" for _, y, text in sample] for sample in samples)
        best = -fmean(math.log(sigmoid(z if y else -z)) for z, y, _ in samples[1])
        train, test = self.file([*header, *first, *train]), self.file([*header, *test])
        for mode, margin in ([], 1.02), (ONLINE, 1.06):
            with self.subTest(mode=mode):
                report = self.train(train, "--test", test, *flags, *mode)
                self.assertEqual(report["exact"], not mode)
                self.assertLess(report["test"]["log_loss"], best * margin)
        evaluated = self.cluster.json("evaluate", test, *self.table)
        self.assertEqual(evaluated, report["test"] | {"skipped_rows": 0})

    def measurements(self, count):
        for _ in range(count):
            a, b, c = (self.random.gauss(0, 1) for _ in range(3))
            yield a - b + c, f" 1:{a * 1e5:.6g} 2:{b * 1e-5:.6g} 3:{2000 + 10 * c:.6g}"

    def test_features_of_any_scale(self):
        self.assert_near_truth(self.measurements)

    def test_a_raw_feature_that_first_comes_late(self):
        first = [f"{n % 2} 9:1" for n in range(10_500)]

        def rows(count):
            for z in (self.random.gauss(0, 2) for _ in range(count)):
                yield z, f" 1:{z * 1e4:.6g}"

        self.assert_near_truth(rows, first=first)

    def test_a_large_file_of_correlated_measurements(self):
        samples = [(self.random.gauss(0, 2), self.random.gauss(0, 30)) for _ in range(3000)]
        rest = " ".join(f"{key}:1" for key in range(3, 40))
        rows = [(z, self.coin(z), f" 1:{x + z:.2f} 2:{x:.2f} {rest}") for z, x in samples]
        best = -fmean(math.log(sigmoid(z if y else -z)) for z, y, _ in rows)
        test = self.file(f"{y}{text}" for _, y, text in rows)
        report = self.train(self.write("large", test.read_text() * 18), "--test", test)
        self.assertFalse(report["exact"])
        self.assertLess(report["test"]["log_loss"], best * 1.05)

    def test_an_import_leaves_no_scale_of_the_model_before(self):
        plain = self.file(["1 1:1", "0 2:1"] * 10)
        self.train(plain)
        expected, exported = self.predict(plain), self.folder / "plain.safetensors"
        self.cluster.run("export", self.table[1], exported)
        self.train(self.file(["1 1:500", "0 2:500"] * 10))
        self.cluster.run("import", self.table[1], exported)
        self.assertEqual(self.predict(plain), expected)

    def test_whole_numbers_are_quantities_or_ids(self):
        def rows(count):
            for _ in range(count):
                amount, shop = self.random.randrange(10**6), self.random.randrange(10)
                yield amount / 2e5 - 3.5 + 2 * (shop % 2), f",{amount},{shop}"

        self.assert_near_truth(rows, ["label,amount,shop"])

    def test_a_column_that_starts_empty(self):
        def rows(count):
            for z in (self.random.gauss(0, 2) for _ in range(count)):
                yield z, f",s,{z * 300:.2f}"

        self.assert_near_truth(rows, ["y,site,late"], first=[f"{n % 2},s," for n in range(10_500)])

    def test_quantities_with_a_word_for_those_that_are_unknown(self):
        for share, digits in (0.2, 0), (0.2, 2), (0.6, 2):

            def rows(count, share=share, digits=digits):
                for z in (self.random.gauss(0, 2) for _ in range(count)):
                    known = self.random.random() > share
                    yield (z, f",{5000 + 900 * z:.{digits}f}") if known else (0, ",unknown")

            self.assert_near_truth(rows, ["y,amount"])

    def test_a_file_in_order_of_a_skewed_column(self):
        amounts = [math.exp(self.random.gauss(0, 0.8)) for _ in range(40_000)]
        rows = [(x, self.coin(x - 1.5)) for x in amounts]
        best = -fmean(math.log(sigmoid(x - 1.5 if y else 1.5 - x)) for x, y in rows)
        file = self.file(["y,amount", *(f"{y},{x:.4f}" for x, y in sorted(rows))])
        for flags in [], ["--model", "fm"]:
            with self.subTest(flags=flags):
                report = self.train(file, "--test", file, *flags)
                self.assertLess(report["test"]["log_loss"], best * 1.005)
        column = self.stored_columns()["amount"]
        self.assertAlmostEqual(column[1] / fmean(amounts), 1, 4)
        self.assertAlmostEqual(column[2] / pstdev(amounts), 1, 4)

    def test_a_late_outlier_leaves_the_scale_of_its_column(self):
        self.train(self.file(["y,x", *["0,0.5", "1,2.5"] * 6000, "1,1e12"]))
        self.assertEqual([round(x, 6) for x in self.stored_columns()["x"][1:]], [1.5, 1])

    def test_a_number_that_stands_for_unknown_does_not_erase_its_column(self):
        good = [(y, 0.5 + 2 * y + self.random.random()) for y in [0, 1] * 6000]
        odd = [(y, 999999) for y in [0, 1] * 40]
        for place, rows in ("first", odd + good), ("last", good + odd):
            for header, line in (["y,x"], "{},{}"), ([], "{} 1:{}"):
                with self.subTest(place=place, line=line):
                    file = self.file([*header, *(line.format(*row) for row in rows)])
                    test = self.file([*header, *(line.format(*row) for row in good)])
                    self.assertLess(self.train(file, "--test", test)["test"]["log_loss"], 0.4)

    def test_an_outlier_does_not_set_the_scale_of_a_column_that_drifts(self):
        times = range(1_700_000_000, 1_700_050_000)
        self.train(self.file(["y,time", *(f"{t % 2},{t}.5" for t in times), "1,1700050000000.5"]))
        self.assertAlmostEqual(self.stored_columns()["time"][2] / pstdev(times), 1, delta=0.1)

    def test_numbers_among_many_placeholders_show_their_decimal_mark(self):
        for delimiter, cells, mean in (",", ["950", '"1,234"'], 1092), (";", ["12,50", "7,50"], 10):
            rows = [f"{y}{delimiter}{x}" for y in (0, 1) for x in [*cells, *["unknown"] * 3]]
            self.train(self.file([f"y{delimiter}amount", *rows * 20]))
            self.assertAlmostEqual(self.stored_columns()["amount"][1], mean)

    def test_a_short_sorted_stream_needs_no_room_to_rise(self):
        self.train(self.file(["y,x", *(f"{x % 2},{x}.5" for x in range(6000))]), *ONLINE)
        self.assertAlmostEqual(self.stored_columns()["x"][2] / pstdev(range(6000)), 1)

    def test_the_time_stamps_of_a_stream_stay_small(self):
        times = range(1_700_000_000, 1_700_050_000)
        text = "y,time,x\n" + "".join(f"{t % 2},{t},{t % 2}.5\n" for t in times)
        for flags in ONLINE, ["--group", "stamps"]:
            self.train(self.write("log", text), "--epochs", 1, *flags)
            _, center, scale = self.stored_columns()["time"]
            self.assertLess((times[-1] - center) / scale, 1)
            self.assertAlmostEqual(self.stored_columns()["x"][2], 0.5)

    def test_narrow_weights(self):
        file = self.file(f"{self.coin(z)}{text}" for z, text in self.measurements(500))
        self.train(file)
        expected = self.predict(file)
        self.train(file, "--dtype", "float16")
        self.assertEqual(self.stored_table()["dtype"], "float16")
        for got, wanted in zip(self.predict(file), expected, strict=True):
            self.assertAlmostEqual(got, wanted, delta=0.005)
        done = self.cluster.run("train", file, *self.table, "--dtype", "float32", check=False)
        self.assert_error(done, 2, "float16")

    def test_crosses(self):
        def rows(count):
            for _ in range(count):
                a, b = self.random.randrange(4), self.random.randrange(4)
                yield 2 - 4 * ((a + b) % 2), f",a{a},b{b}"

        self.assert_near_truth(rows, ["y,user,site"], ["--cross", "user:site"])

    def test_rare_clicks_and_sampled_negatives_are_calibrated(self):
        rare = self.file(f"{int(n % 400 == 0)} | s{n % 7}" for n in range(8000))
        sampled = self.file(f"{'-1 399' if n % 2 else '1'} | s{n % 7}" for n in range(8000))
        for file, mode in itertools.product([rare, sampled], [[], ONLINE]):
            with self.subTest(file=file.name, mode=mode):
                self.train(file, *mode)
                self.assertAlmostEqual(400 * fmean(self.predict(rare)), 1, delta=0.25)

    def test_quantities_and_counts(self):
        xs = [self.random.uniform(0, 100) for _ in range(6000)]
        means = {"squared": lambda x: 3e5 + 2e3 * x, "poisson": lambda x: math.exp(1 + x / 25)}
        query = self.file(["x", 20.5, 80.5])
        for (loss, mean), mode in itertools.product(means.items(), [[], ONLINE]):
            with self.subTest(loss=loss, mode=mode):
                rows = (f"{round(mean(x) * self.random.uniform(0.9, 1.1))},{x:.3f}" for x in xs)
                file = self.file(["y,x", *rows])
                report = self.train(file, "--loss", loss, "--test", file, *mode)
                predicted = self.cluster.json("predict", query, *self.table)["predictions"]
                for x, value in zip([20.5, 80.5], predicted, strict=True):
                    self.assertAlmostEqual(value / mean(x), 1, delta=0.05)
                labels = [float(line.split(",")[0]) for line in file.read_text().split()[1:]]
                errors = [p - y for p, y in zip(self.predict(file), labels, strict=True)]
                rmse = math.sqrt(fmean(error**2 for error in errors))
                self.assertAlmostEqual(report["test"]["rmse"] / rmse, 1, 4)
                self.assertAlmostEqual(report["test"]["mae"] / fmean(map(abs, errors)), 1, 4)
        # The table remembers its loss.
        self.assertEqual(self.cluster.json("train", file, *self.table)["loss"], "poisson")

    def test_a_pipe_an_archive_and_a_file_give_one_model(self):
        file = self.file(f"{self.coin(z) + 1}{text}" for z, text in self.measurements(500))
        self.assertEqual(self.train(file)["classes"], ["1", "2"])
        expected = self.predict(file)
        self.train(self.write("packed", gzip.compress(file.read_bytes())))
        self.assertEqual(self.predict(file), expected)
        self.table = ["--table", next(self.names)]
        self.cluster.run("train", "-", *self.table, "--delay", 0, stdin=file.read_text())
        for got, wanted in zip(self.predict(file), expected, strict=True):
            self.assertAlmostEqual(got, wanted, 5)

    def test_a_fitted_model_takes_a_small_update_of_one_class_in_its_stride(self):
        self.train(self.file(f"{self.coin(n % 2 * 2 - 1)} {n % 2}:1" for n in range(4000)))
        quiet = self.file(["0 1:1"] * 5)
        before = self.predict(quiet)[0]
        self.assertFalse(self.cluster.json("train", quiet, *self.table)["exact"])
        self.assertTrue(before - 0.1 < self.predict(quiet)[0] < before)

    def test_a_factorization_machine_follows_the_manuals_formula(self):
        def row():
            ids = self.random.sample(range(6), 5)
            return (
                f"{self.coin(ids[0] - 2)} " + " ".join(f"{i}:1" for i in ids) + f" 7:{900 + ids[0]}"
            )

        self.train(self.file(row() for _ in range(2000)), "--model", "fm")
        exported = self.folder / "model.txt"
        self.cluster.run("export", self.table[1], exported)
        lines = [line.split() for line in exported.read_text().splitlines() if line[0] != "#"]
        rows = {int(key): list(map(float, values)) for key, *values in lines}
        center, scale = map(float, self.stored_table()["attributes"]["scale.7"].split())

        x = {1: 2, 2: 1, 3: 1, 7: (903 - center) / scale}
        pairs = sum(
            x[i] * x[j] * sum(a * b for a, b in zip(rows[i][1:], rows[j][1:], strict=True))
            for i, j in itertools.combinations(x, 2)
        )
        self.assertGreater(abs(pairs), 1e-3)
        score = rows[BIAS_KEY][0] + sum(rows[i][0] * x[i] for i in x)
        score += min(1, 4 / sum(value**2 for value in x.values())) * pairs
        query = ["1:2 2:1 3:1 7:903", "1:1 7:900 2:1 1:1 3:1 7:3", "1:2 2:1 3:1 7:903 99:1"]
        for predicted in self.predict(self.file(query)):
            self.assertAlmostEqual(predicted, sigmoid(score), 5)

    def test_admission_counts_rows(self):
        # The id n is in n rows running, and twice in each.
        file = self.file(f"{i % 2} {n}:1 {n}:1" for n in range(1, 9) for i in range(n))
        for flags in [], ["--batch", 1], ["--batch", 3, "--epochs", 7], ["--group", "g"]:
            with self.subTest(flags=flags):
                self.train(file, "--admit-after", 4, *flags)
                admitted = set(self.cluster.pull_all(self.table[1]))
                self.assertEqual(admitted, {4, 5, 6, 7, 8, BIAS_KEY})

    def test_eviction_keeps_the_frequent_rows(self):
        def row():
            once = (f"{self.random.randrange(1000, 10**12)}:1" for _ in range(10))
            return f"{self.coin(0)} {self.random.randrange(100)}:1 {' '.join(once)}"

        file = self.file(row() for _ in range(4000))
        for batch in 50, 500:
            with self.subTest(batch=batch):
                self.train(file, "--max-rows", 400, "--batch", batch, "--epochs", 1)
                kept = set(self.cluster.pull_all(self.table[1]))
                self.assertLessEqual(len(kept), 400)
                self.assertLessEqual(set(range(100)), kept)

    def test_parquet_says_what_it_needs(self):
        with mock.patch.dict(os.environ, PATH=str(self.folder)):
            done = self.cluster.run("train", self.write("a", b"PAR1\x15\x04"), check=False)
        self.assert_error(done, 2, "pip install pyarrow")

    @unittest.skipUnless(
        os.environ.get("CHAINRING_TEST_FULL") == "1", "not for this run: it downloads pyarrow"
    )
    def test_parquet_reads_as_the_same_rows_in_text(self):
        tools = self.folder / "venv/bin"
        output("python3", "-m", "venv", tools.parent)
        output(tools / "pip", "install", "--quiet", "--no-compile", "pyarrow")
        self.enterContext(mock.patch.dict(os.environ, PATH=f"{tools}:{os.environ['PATH']}"))
        convert = "import sys, pyarrow.json as j, pyarrow.parquet as p\n"
        convert += "p.write_table(j.read_json(sys.argv[1]), sys.argv[2], row_group_size=100)"
        for town in 'a, "b"', ["a", "b"]:
            xs = [self.random.gauss(0, 1) for _ in range(300)]
            rows = [{"town": town if x > 0 else None, "x": x, "y": bool(self.coin(x))} for x in xs]
            text, parquet = self.file(map(json.dumps, rows)), self.folder / "rows.parquet"
            output(tools / "python", "-c", convert, text, parquet)
            self.train(text)
            expected = self.predict(text)
            self.train(parquet)
            self.assertEqual(self.predict(parquet), expected)
            packed = self.write("packed", gzip.compress(parquet.read_bytes()))
            self.assertEqual(self.predict(packed), expected)
        cut = self.write("cut", parquet.read_bytes()[:-20])
        self.assert_error(self.cluster.run("train", cut, check=False), 2, "cut is Parquet", "Arrow")
