import tempfile
from pathlib import Path

from tmaster.config.schema import options_of


def folder_with(case, files):
    """A temporary folder, with a short path, that holds the given text or bytes under each name."""
    temporary = tempfile.TemporaryDirectory()
    case.addCleanup(temporary.cleanup)
    folder = Path(temporary.name).resolve()
    write_files(folder, files)
    return folder


def section_of(section, **values):
    """A section with its defaults, and the given fields as they would be written in YAML."""
    parsed = {name: declared.parse(values.pop(name, declared.default)) for name, declared in options_of(section)}
    return section(**parsed, **values)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
