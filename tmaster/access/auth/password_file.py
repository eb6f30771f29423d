"""The `file` back end. The file is read at each login, so an edit counts at once."""

import hashlib

from tmaster.config.access import PasswordFile
from tmaster.errors import LimitExceeded
from tmaster.sansio.salt_yaml import YamlError, decode_text
from tmaster.storage.files.disk import read_regular

from .backends import BackendError, same_secret

MAX_FILE_BYTES = 16 * 2**20


def read_password_file(file: PasswordFile) -> list[str]:
    try:
        text = decode_text(read_regular(file.filename, MAX_FILE_BYTES))
    except (OSError, YamlError, LimitExceeded) as error:
        raise BackendError(f"cannot read the password file {file.filename}: {error}") from None
    return [line.strip() for line in text.replace("\r", "\n").split("\n")]


def check_password_file(file: PasswordFile, username: str, password: str) -> bool:
    lines = read_password_file(file)
    if file.filetype == "htpasswd":
        known = _find(lines, ":", {0: username}, 1)
        return known is not None and _matches_htpasswd(password, known)
    if file.filetype == "htdigest":
        known = _find(lines, ":", {0: username, 1: file.realm}, 2)
        return known is not None and _matches_digest(f"{username}:{file.realm}:{password}", "md5", known)
    known = _find(lines, file.field_separator, {file.username_field - 1: username}, file.password_field - 1)
    if known is None:
        return False
    return (
        same_secret(password, known)
        if file.hashtype == "plaintext"
        else _matches_digest(password, file.hashtype, known)
    )


def _find(lines: list[str], separator: str, wanted: dict[int, str], column: int) -> str | None:
    """That column of the first line whose other columns are as wanted."""
    for line in lines:
        fields = line.split(separator)
        if line.startswith("#") or len(fields) <= max(column, *wanted):
            continue
        if all(fields[index] == value for index, value in wanted.items()):
            return fields[column]
    return None


def _matches_digest(secret: str, algorithm: str, known: str) -> bool:
    return same_secret(hashlib.new(algorithm, secret.encode()).hexdigest(), known.lower())


def _matches_htpasswd(password: str, known: str) -> bool:
    try:
        from passlib.apache import htpasswd_context  # type: ignore[import-untyped]
    except ImportError:
        raise BackendError("htpasswd files need the extra tmaster[htpasswd]") from None
    return bool(htpasswd_context.verify(password, known))
