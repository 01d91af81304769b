"""What bundle.py must do besides, for a manylinux wheel whose libraries are those of conda-forge.

They need only an old glibc, but a newer C++ runtime than any manylinux promises. A process may have
loaded the system's runtime already, as NumPy does, so the wheel's becomes a private library.
"""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from elftools.elf.elffile import ELFFile  # type: ignore[import-not-found]

CERTIFICATES = b"/etc/ssl/certs/ca-certificates.crt"


def origins(prefix: Path) -> Callable[[Path], tuple[str, list[Path]]]:
    """Gives the name and version of the package that has a file, and its licence files."""
    found: dict[Path, tuple[str, list[Path]]] = {}
    for record in (prefix / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        licences = [*Path(package["extracted_package_dir"], "info/licenses").rglob("*")]
        licences += [prefix / file for file in package["files"] if "share/licenses/" in file]
        origin = f"{package['name']} {package['version']}", list(filter(Path.is_file, licences))
        found |= {prefix.resolve() / file: origin for file in package["files"]}
    return lambda path: found[path.resolve()]


def forget_prefix(binary: Path, prefix: Path) -> None:
    """OpenSSL and others would read settings from the builder's folder, whoever owns it by then.

    Every text keeps its length, by way of extra slashes.
    """
    data = binary.read_bytes()
    bundle = bytes(prefix / "ssl/cacert.pem")
    for old, new in ((bundle, CERTIFICATES), (bytes(prefix), b"/nonexistent")):
        if len(old) < len(new):
            raise SystemExit(f"the name {prefix} is too short to be replaced")
        data = data.replace(old, new.rjust(len(old), b"/"))
    binary.write_bytes(data)


def cpp_symbols(binary: Path) -> set[str]:
    """The C++ symbols that it defines, with the runtime's own, such as __cxa_throw."""
    start = "_" if binary.name.startswith("libstdc++") else "_Z"
    with binary.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        return {
            s.name for s in symbols if s["st_shndx"] != "SHN_UNDEF" and s.name.startswith(start)
        }


def needs_new_libgcc(binary: Path) -> bool:
    """As Highway does, for arithmetic on half floats. manylinux_2_28 promises that of GCC 7.

    All others keep to the system's, since glibc unwinds the stack of an ending thread with that.
    """
    with binary.open("rb") as file:
        names = ELFFile(file).get_section_by_name(".dynstr").data()
    return any(int(major) > 7 for major in re.findall(rb"\0GCC_(\d+)\.", names))


def rename_versions(binary: Path, versions: bytes) -> None:
    """Puts them in lower case, since one such as GLIBCXX_3.4.30 would mean the system's library.

    The loader only compares the hashes of these names with each other, so those can stay.
    """
    with binary.open("r+b") as file:
        names = ELFFile(file).get_section_by_name(".dynstr")
        text = re.sub(rb"\0(%b)_" % versions, lambda name: name[0].lower(), names.data())
        file.seek(names["sh_offset"])
        file.write(text)


def make_private(binaries: list[Path], prefix: Path, patchelf: str, libgcc: str) -> None:
    """Afterwards, these bind their C++ symbols to each other, and nothing else binds to them.

    `libgcc` is the name of the wheel's copy of that library.
    """
    symbols = sorted(set().union(*map(cpp_symbols, binaries)))
    with tempfile.NamedTemporaryFile("w") as names:
        names.writelines(f"{symbol} {symbol}.chainring\n" for symbol in symbols)
        names.flush()
        for binary in binaries:
            forget_prefix(binary, prefix)
            rename_versions(binary, b"GLIBCXX|CXXABI")
            subprocess.run([patchelf, "--rename-dynamic-symbols", names.name, binary], check=True)
            if needs_new_libgcc(binary):
                rename_versions(binary, b"GCC")
                replace = ["--replace-needed", "libgcc_s.so.1", libgcc]
                subprocess.run([patchelf, *replace, binary], check=True)
