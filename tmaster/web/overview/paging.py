"""The parameters `offset` and `limit`."""

from typing import TypeVar

from tmaster.web.exchange import Request

T = TypeVar("T")

DEFAULT_PAGE, MAX_PAGE = 100, 1000


def limit_of(request: Request) -> int:
    return request.count("limit", DEFAULT_PAGE, 1, MAX_PAGE)


def page_of(request: Request, items: list[T]) -> list[T]:
    offset = request.count("offset", 0, 0, 10**9)
    return items[offset : offset + limit_of(request)]
