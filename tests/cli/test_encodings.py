"""--encoding, on the commands that read text. tests/learn/encodings_test.cc has the details."""

from cluster import run
from support import Case

CITIES = "y,Größe,city\n" + "1,groß,Zürich\n0,klein,Besançon\n" * 200


class Encodings(Case):
    def setUp(self) -> None:
        super().setUp()
        self.store = ["--dir", self.folder / "store"]

    def keys(self, table: str) -> list[str]:
        return list(run("pull", table, "--all", *self.store).stdout.split()[::2])

    def test_train_and_predict_read_the_named_encoding_as_they_read_utf8(self) -> None:
        clean = self.write("utf-8", CITIES)
        run("train", clean, *self.store)
        expected = run("predict", clean, *self.store).stdout
        for encoding in ("windows-1252", "utf-16be"):
            with self.subTest(encoding):
                path = self.write(encoding, CITIES.encode(encoding))
                for command in ("train", "predict"):
                    done = run(command, path, *self.store, check=False)
                    self.assert_error(done, 2, "--encoding", after_logs=True)
                flags = ["--encoding", encoding, *self.store]
                self.assertEqual(run("predict", path, *flags).stdout, expected)
                job = ["--group", encoding, "--chunk-size", "1K", "--test", path]
                run("train", path, "--table", encoding, *job, *flags)
                self.assertEqual(self.keys(encoding), self.keys("model"))

    def test_a_pipe_does_not_skip_the_rows_of_an_unnamed_encoding(self) -> None:
        path = self.write("rows", "y,city\n1,Bern\n0,Zürich\n0,Basel\n".encode("latin1"))
        process = self.start("train", "-", *self.store)
        process.stdin.write(path.read_bytes())
        self.assert_error(self.finish(process), 2, "line 3", "--encoding", after_logs=True)

    def test_push(self) -> None:
        run("table", "create", "t", *self.store)
        path = self.write("wide", "1 0.5\n".encode("utf-16le"))
        self.assert_error(run("push", "t", path, *self.store, check=False), 2, "--encoding")
        run("push", "t", path, "--encoding", "UTF-16LE", *self.store)
        run("push", "t", self.write("comment", b"# f\xfcr\n1 2 # \xe9\n"), *self.store)
        self.assertEqual(run("pull", "t", 1, *self.store).stdout, "1 2.5\n")

    def test_import(self) -> None:
        path = self.write("wide", "1 0.5\n".encode("utf-16be"))
        self.assert_error(run("import", "t", path, *self.store, check=False), 2, "--encoding")
        run("import", "t", path, "--encoding", "UTF-16BE", *self.store)
        run("import", "t", self.write("comment", b"# f\xfcr\n2 3\n"), *self.store)
        self.assertEqual(run("pull", "t", "--all", *self.store).stdout, "1 0.5\n2 3\n")

    def test_an_unknown_name_is_refused_before_anything_is_made(self) -> None:
        done = run("train", "-", "--encoding", "klingon", *self.store, check=False)
        self.assert_error(done, 2, "--encoding", "klingon", "iconv -l")
        self.assertFalse((self.folder / "store").exists())
