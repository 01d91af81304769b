"""Copies the shared libraries that a wheel needs into it, with their licences.

The build runs this on the package's folder. glibc stays the system's, and so does the RDMA stack,
which is opened at run time and so is never seen here.
"""

import argparse
import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

GLIBC = re.compile(r"(ld-linux.*|ld64|lib(anl|c|dl|m|mvec|pthread|resolv|rt|util))\.so\.\d+")
# A process must have just one of each, shared with plugins and other modules, so they keep their
# names. The others get new ones, lest they stand in for another package's. With --conda, these two
# are left to conda_libraries.py.
RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")
# Libraries that are compiled in, each by one of its headers.
HEADERS = (
    "CLI/CLI.hpp",
    "boost/asio.hpp",
    "fast_float/fast_float.h",
    "infiniband/verbs.h",
    "nlohmann/json.hpp",
    "rdma/rdma_cma.h",
    "toml++/toml.h",
)


def output(*command: str | Path) -> str:
    """Empty if the program is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout if done.returncode == 0 else ""


def libraries_of(binaries: list[Path]) -> dict[str, Path]:
    libraries = {}
    for binary in binaries:
        listing = subprocess.check_output(["ldd", binary], text=True)
        for name, path in re.findall(r"^\s*(\S+) => (.*?)(?: \(0x\w+\))?$", listing, re.MULTILINE):
            if path == "not found":
                raise SystemExit(f"{binary.name} needs {name}, which was not found")
            if not GLIBC.fullmatch(os.path.basename(name)):
                libraries[name] = Path(path)
    return libraries


def new_name(name: str, path: Path) -> str:
    stem, _, version = name.partition(".so")
    return f"{stem}-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.so{version}"


def relink(patchelf: str, binary: Path, folder: Path, names: dict[str, str]) -> None:
    # Older releases of patchelf make only one kind of change at a time.
    changes = [["--set-rpath", f"$ORIGIN/{os.path.relpath(folder, binary.parent)}"]]
    if binary.parent == folder:
        changes.append(["--set-soname", binary.name])
    needed = subprocess.check_output([patchelf, "--print-needed", binary], text=True).split()
    if renamed := [name for name in needed if names.get(name, name) != name]:
        changes.append([word for old in renamed for word in ("--replace-needed", old, names[old])])
    for change in changes:
        subprocess.run([patchelf, *change, binary], check=True)


def origin_of(path: Path) -> tuple[str, list[Path]]:
    """The name and version of the system's package that has the file, and its licence files."""
    real = str(path.resolve())
    # dpkg may know a file of /usr/lib as one of /lib.
    for known in (real, real.removeprefix("/usr")):
        if owner := output("dpkg-query", "--search", known).partition(": ")[0]:
            source = output("dpkg-query", "-W", "-f", "${source:Package} ${source:Version}", owner)
            notice = Path("/usr/share/doc", owner.partition(":")[0], "copyright")
            return source, [notice] if notice.exists() else []
    source = output("rpm", "-qf", "--qf", "%{NAME} %{VERSION}-%{RELEASE}", real)
    files = map(Path, output("rpm", "-qf", "--licensefiles", real).splitlines())
    return source, [file for file in files if file.is_file()]


def copy_licences(
    files: dict[str, Path], folder: Path, origin: Callable[[Path], tuple[str, list[Path]]]
) -> None:
    (folder / "nanobind").mkdir(parents=True, exist_ok=True)
    for file in importlib.metadata.files("nanobind") or []:
        if file.name == "LICENSE":
            shutil.copyfile(str(file.locate()), folder / "nanobind" / file.name)
    index = [f"compiled in: nanobind {importlib.metadata.version('nanobind')}"]
    for name, path in sorted(files.items()):
        source, notices = origin(path)
        if not notices:
            print(f"warning: found no licence for {path}; add it before you share this wheel")
        index.append(
            f"{name}: {source or 'of no package'}{'' if notices else ', NO LICENCE FOUND'}"
        )
        for notice in notices:
            (home := folder / source.split()[0]).mkdir(exist_ok=True)
            shutil.copyfile(notice, home / notice.name)
            # Debian keeps the usual texts apart.
            for text in Path("/usr/share/common-licenses").glob("*"):
                if str(text) in notice.read_text(errors="replace"):
                    shutil.copyfile(text, folder / text.name)
    (folder / "INDEX").write_text("".join(f"{line}\n" for line in index))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patchelf", required=True)
    parser.add_argument("--strip", required=True)
    parser.add_argument("--conda", type=Path, help="the environment that the libraries come from")
    parser.add_argument("package", type=Path)
    args = parser.parse_args()

    ours = [args.package / "bin" / "chainring", *args.package.glob("_native*.so")]
    libraries = libraries_of(ours)
    names = {name: new_name(name, path) for name, path in libraries.items()}
    if not args.conda:
        names |= {name: name for name in RUNTIME}
    folder = args.package / "lib"
    folder.mkdir(exist_ok=True)
    copies = [shutil.copyfile(path, folder / names[name]) for name, path in libraries.items()]

    renamed, includes = names, Path("/usr/include")
    origin: Callable[[Path], tuple[str, list[Path]]] = origin_of
    if args.conda:
        # Only this kind of build has pyelftools.
        import conda_libraries

        subprocess.run([args.strip, "--strip-unneeded", *copies], check=True)
        libgcc = names["libgcc_s.so.1"]
        conda_libraries.make_private([*ours, *copies], args.conda, args.patchelf, libgcc)
        renamed = names | {"libgcc_s.so.1": "libgcc_s.so.1"}
        includes, origin = args.conda / "include", conda_libraries.origins(args.conda)
    for binary in (*ours, *copies):
        relink(args.patchelf, binary, folder, renamed)

    files = {f"lib/{names[name]}": path for name, path in libraries.items()}
    for header in HEADERS:
        if (path := includes / header).exists():
            files[f"compiled in ({header})"] = path
    copy_licences(files, args.package / "licenses", origin)


if __name__ == "__main__":
    main()
