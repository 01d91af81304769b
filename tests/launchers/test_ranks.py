"""The manual's commands for torchrun, mpirun and Slurm, under the real launchers."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from cluster import ROOT, wait_until
from support import Case

SLURM = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
NodeName=node1 CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""


class Launchers(Case):
    def assert_recipe_survives_a_crash(self, launcher):
        page = (ROOT / "docs/frameworks.md").read_text()
        [recipe] = re.findall(rf"^{launcher} .* chainring launch .*", page, re.MULTILINE)
        shutil.copy(Path(__file__).with_name("train.py"), self.folder)
        self.write("secret", "open sesame, please")
        variables = {
            "CHAINRING_FAILURE_TIMEOUT": "30",
            "CHAINRING_ARCS": "8",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
            # torchrun 1.13 cannot parse their default under Python 3.11. There is no rank 9.
            "PET_REDIRECTS": "9:1",
            "PET_TEE": "9:1",
        }
        done = self.finish(
            self.spawn(["sh", "-c", recipe], cwd=self.folder, env=os.environ | variables)
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(done.stdout, "counted [20.0, 20.0, 20.0, 20.0] on 3 servers\n")
        self.assertIn("starting it again", done.stderr)

    def test_torchrun(self):
        self.assert_recipe_survives_a_crash("torchrun")

    def test_mpirun(self):
        self.assert_recipe_survives_a_crash("mpirun")

    def test_srun(self):
        os.environ["SLURM_CONF"] = str(self.write("slurm.conf", SLURM))
        self.addCleanup(os.environ.pop, "SLURM_CONF")
        daemons = [self.spawn([name, "-D"], stderr=None) for name in ("slurmctld", "slurmd")]

        def idle():
            self.assertEqual([daemon.poll() for daemon in daemons], [None, None])
            return b"idle" in subprocess.run(["sinfo"], capture_output=True, check=False).stdout

        wait_until(idle, "Slurm's node")
        self.assert_recipe_survives_a_crash("srun")
