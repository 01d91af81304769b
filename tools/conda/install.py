"""Makes an environment from conda-forge with py-rattler, for a machine that has no micromamba."""

import argparse
import asyncio
from pathlib import Path

import rattler  # type: ignore[import-not-found]


async def install(prefix: Path, specs: list[str], cache: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache, execute_link_scripts=True, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="where packages are kept")
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+")
    args = parser.parse_args()
    asyncio.run(install(args.prefix, args.specs, args.cache))


if __name__ == "__main__":
    main()
