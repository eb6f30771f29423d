"""Tokens in `<cachedir>/tokens`, in both of Salt's layouts: `<token>` before 3008, and `<token>.p` since.

A stock logout deletes only the file of its own line. Our tokens therefore say that they come as a pair, and one
missing copy revokes them. A token that salt-master made has one file, and that is enough.
"""

import contextlib
from pathlib import Path
from typing import Any

from tmaster.errors import BadMessage, LimitExceeded, StorageError
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.storage.tokens import StoredToken, is_token

from .disk import make_folder, read_regular, write_atomically

MAX_TOKEN_BYTES = 4 * 2**20
_PAIRED = "tmaster"  # Its value is the version of this convention.
_SECONDS_TO_WRITE_A_PAIR = 60


class FileTokenStore:
    def __init__(self, cachedir: Path) -> None:
        self._folder = cachedir / "tokens"

    def put(self, token: StoredToken) -> None:
        if not is_token(token.token):
            raise BadMessage("a token is a hexadecimal digest")
        # The plain map under both names: 3006's sweep deletes a file that has 3008's wrapper.
        content = pack({**token.to_wire(), _PAIRED: 1})
        try:
            make_folder(self._folder, 0o700)
            for path in self._paths(token.token):
                write_atomically(path, content, sync=True, via=self._folder.parent)
        except OSError as error:
            raise _failure("store", error) from None

    def get(self, token: str) -> StoredToken | None:
        found, whole = self._read(token)
        return found if whole else None

    def delete(self, token: str) -> bool:
        deleted = False
        for path in self._paths(token):
            try:
                path.unlink()
                deleted = True
            except FileNotFoundError:
                pass
            except OSError as error:
                raise _failure("delete", error) from None
        return deleted

    def expire(self, now: float) -> int:
        try:
            names = {path.name.removesuffix(".p") for path in self._folder.iterdir() if not path.is_dir()}
        except FileNotFoundError:
            return 0
        count = 0
        for name in names:
            found, whole = self._read(name)
            if found is None or found.expire <= now or (not whole and now - found.start > _SECONDS_TO_WRITE_A_PAIR):
                count += self.delete(name)
        return count

    def _read(self, token: str) -> tuple[StoredToken | None, bool]:
        """The token, and whether no copy of it is missing."""
        copies = [copy for path in self._paths(token) if (copy := _read_map(path)) is not None]
        with contextlib.suppress(BadMessage):
            if copies:
                return StoredToken.from_wire({**copies[0], "token": token}), len(copies) == 2 or _PAIRED not in copies[
                    0
                ]
        return None, False

    def _paths(self, token: str) -> list[Path]:
        return [self._folder / token, self._folder / f"{token}.p"] if is_token(token) else []


def _read_map(path: Path) -> dict[str, Any] | None:
    try:
        content = unpack(read_regular(path, MAX_TOKEN_BYTES, follow_links=False)) if path.is_file() else None
    except (FileNotFoundError, BadMessage, LimitExceeded):
        return None
    except OSError as error:
        if path.is_symlink():
            return None
        raise _failure("read", error) from None
    if isinstance(content, dict) and "_expires" in content:
        content = content.get("data")
    return content if isinstance(content, dict) else None


def _failure(action: str, error: OSError) -> StorageError:
    """Without the file's name, which is the token."""
    return StorageError(f"cannot {action} a token: {error.strerror}")
