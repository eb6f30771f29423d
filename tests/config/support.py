import tempfile
from pathlib import Path


def folder_with(case, files):
    """A temporary folder, with a short path, that holds the given text or bytes under each name."""
    temporary = tempfile.TemporaryDirectory()
    case.addCleanup(temporary.cleanup)
    folder = Path(temporary.name).resolve()
    write_files(folder, files)
    return folder


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
