"""Tables whose weights are stored in two bytes."""

import tempfile
import unittest
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import chainring
from support import ClusterCase


class Setting(ClusterCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_it_is_given_by_name_or_by_type_and_is_fixed(self):
        self.assertEqual(self.table(dtype=np.float16).settings().dtype, "float16")
        for same in ("float16", np.dtype("float16"), None):
            self.assertEqual(self.table(dtype=same).settings().dtype, "float16")
        with self.assertRaisesRegex(chainring.SettingsMismatch, "dtype float16, not bfloat16"):
            self.table(dtype="bfloat16")
        for wrong in ("fp16", np.int8, float, 16):
            with self.assertRaisesRegex(chainring.InvalidArgument, "float32, float16, bfloat16"):
                self.table(dtype=wrong)

    def test_snapshots_and_exports_keep_it(self):
        keys, rows = [1, 2**64 - 1], [[0.5, -3], [256, 2**-10]]
        for dtype in ("float16", "bfloat16"):
            table = self.client.table(dtype, dim=2, dtype=dtype, updater=chainring.AdaGrad())
            table.set(keys, rows).wait()
            self.client.snapshot(self.folder / dtype)
            self.client.restore(self.folder / dtype, dtype, new_name=f"restored {dtype}")
            table.export(self.folder / f"{dtype}.safetensors")
            self.client.import_table(f"imported {dtype}", self.folder / f"{dtype}.safetensors")
            for how in ("restored", "imported"):
                copy = self.client.open_table(f"{how} {dtype}")
                self.assertEqual(copy.settings().dtype, dtype)
                assert_array_equal(copy.pull(keys), rows)

    def test_what_float16_cannot_hold_is_refused_before_anything_is_written(self):
        with self.assertRaisesRegex(chainring.InvalidArgument, "beyond 65504"):
            self.table(dtype="float16", initializer=chainring.Constant(70_000))
        table = self.table(dtype="float16")
        file = self.folder / "rows.txt"
        file.write_text("1 1\n2 -70000\n")
        for write in (
            lambda: table.set([1, 2], [1, -70_000]),
            lambda: table.set_range(1, [1, -70_000]),
            lambda: self.client.import_table(self.name, file),
        ):
            self.assertRaisesRegex(chainring.InvalidArgument, "key 2 is beyond 65504", write)
        self.assertEqual(list(table.scan()), [])
        table.set([1], [-65_504]).wait()
        self.assertEqual(table.pull([1]).item(), -65_504)


if __name__ == "__main__":
    unittest.main()
