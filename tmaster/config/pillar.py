"""Options: pillar and rendering."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .schema import (
    MIB,
    BadValue,
    anything,
    describe,
    flag,
    integer,
    is_unset,
    list_of,
    map_of,
    maybe,
    one_of,
    option,
    path,
    text,
    within,
)

JINJA_OPTIONS = {
    **{f"{part}_{end}_string": text for part in ("block", "variable", "comment") for end in ("start", "end")},
    **dict.fromkeys(("line_statement_prefix", "line_comment_prefix"), maybe(text)),
    **dict.fromkeys(("trim_blocks", "lstrip_blocks", "keep_trailing_newline"), flag),
    "newline_sequence": one_of("\n", "\r\n", "\r"),
}


def _folder(value: Any) -> str:
    return str(path(value))


def _jinja_options(value: Any) -> Mapping[str, Any]:
    parsed = {}
    for name, setting in map_of(anything)(value).items():
        parse = JINJA_OPTIONS[within(one_of(*JINJA_OPTIONS), name.lower(), name)]
        if not is_unset(parse, setting):
            parsed[name.lower()] = within(parse, setting, name)
    return parsed


def _external_pillar(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping) or not value:
        raise BadValue(f"expected `- NAME: ARGUMENTS`, found {describe(value)}")
    return map_of(anything)(value)


def _keys_to_decrypt(value: Any) -> Mapping[str, str | None]:
    """A map of keys to renderers, or a list of keys and such maps."""
    parts = list_of(lambda item: map_of(maybe(text))(item) if isinstance(item, Mapping) else {text(item): None})(value)
    return {key: renderer for part in parts for key, renderer in part.items()}


@dataclass(frozen=True)
class PillarConfig:
    """Pillar and rendering"""

    pillar_roots: Mapping[str, tuple[str, ...]] = option(
        {"base": ["/srv/pillar", "/srv/spm/pillar"]},
        map_of(list_of(_folder)),
        "The folders of each environment, or globs of them. `__env__` stands for the one that the minion asks for.",
        live=True,
    )
    state_top: str = option("top.sls", text, "The name of the top file, for pillar and for states.", live=True)
    saltenv: str | None = option(None, maybe(text), "The `saltenv` of a minion that names none.", live=True)
    pillarenv: str | None = option(None, maybe(text), "The `pillarenv` of a minion that names none.", live=True)
    pillarenv_from_saltenv: bool = option(False, flag, "Such a minion's `saltenv` is its `pillarenv`.", live=True)
    pillar_source_merging_strategy: str = option(
        "smart", one_of("smart", "recurse", "aggregate", "overwrite", "none"), "How sources are merged.", live=True
    )
    pillar_merge_lists: bool = option(False, flag, "Join lists, instead of replacing them.", live=True)
    pillar_includes_override_sls: bool = option(False, flag, "An included file wins over its includer.", live=True)
    pillar_opts: bool = option(False, flag, "Give minions Salt's options, secrets too, as `master`.", live=True)
    pillar_safe_render_error: bool = option(True, flag, "Tell only the log why a file failed.", live=True)
    pillar_raise_on_missing: bool = option(False, flag, "`pillar.get` with no default fails on no key.", live=True)
    pillar_cache: bool = option(False, flag, "Keep each minion's pillar, to spare a slow source.", live=True)
    pillar_cache_ttl: int = option(3600, integer(), "Seconds for which it is kept.", live=True)
    pillar_cache_backend: str = option("disk", one_of("disk", "memory"), "Where. Neither is encrypted.", live=True)

    ext_pillar: tuple[Mapping[str, Any], ...] = option(
        [], list_of(_external_pillar), "External pillars, in order, git remotes among them.", live=True, secret=True
    )
    ext_pillar_first: bool = option(False, flag, "Run them before the files, which see them and win.", live=True)
    exclude_ext_pillar: tuple[str, ...] = option([], list_of(text), "External pillars to skip.", live=True)
    on_demand_ext_pillar: tuple[str, ...] = option(
        [], list_of(text), "External pillars that a minion may run with arguments of its own.", live=True
    )
    master_tops: Mapping[str, Any] = option(
        {}, map_of(anything), "Sources of state assignments beside the top file.", live=True, secret=True
    )

    decrypt_pillar: Mapping[str, str | None] = option(
        [], _keys_to_decrypt, "Keys to decrypt in the finished pillar, each with an optional renderer.", live=True
    )
    decrypt_pillar_delimiter: str = option(":", text, "What separates the parts of those keys.", live=True)
    decrypt_pillar_default: str = option("gpg", text, "The renderer for keys that name none.", live=True)
    decrypt_pillar_renderers: tuple[str, ...] = option(["gpg"], list_of(text), "The renderers allowed.", live=True)
    gpg_keydir: str | None = option(
        None, maybe(_folder), "GnuPG's home folder. The default is `gpgkeys` beside this file.", live=True
    )
    gpg_decrypt_must_succeed: bool | None = option(
        None,
        lambda value: None if value is None else flag(value),
        "Fail a file with a value that cannot be decrypted. The default is true, except for minions of Salt 3006.",
        live=True,
    )

    renderer: str = option("jinja|yaml", text, "The renderers of a file without a shebang.", live=True)
    renderer_whitelist: tuple[str, ...] = option([], list_of(text), "Run only these renderers.", live=True)
    renderer_blacklist: tuple[str, ...] = option([], list_of(text), "Skip these renderers.", live=True)
    jinja_env: Mapping[str, Any] = option({}, _jinja_options, "Jinja's options for top files and the like.", live=True)
    jinja_sls_env: Mapping[str, Any] = option({}, _jinja_options, "Jinja's options for SLS files.", live=True)
    jinja_trim_blocks: bool = option(False, flag, "Sets `trim_blocks` in both.", live=True)
    jinja_lstrip_blocks: bool = option(False, flag, "Sets `lstrip_blocks` in both.", live=True)
    allow_undefined: bool = option(False, flag, "An undefined Jinja variable is empty, not an error.", live=True)
    cmd_safe: bool = option(True, flag, "`cmd.run` and its kin use a shell only with `python_shell`.", live=True)

    pinned_grains: tuple[str, ...] = option(
        [],
        list_of(text),
        "Grains that keep the value which a minion first reported with its key.",
        name="tmaster.pillar.pinned_grains",
        live=True,
    )
    assigned_grains: Mapping[str, Mapping[str, Any]] = option(
        {},
        map_of(map_of(anything)),
        "Maps globs of minion ids to grains that replace the minion's own. Later entries win.",
        name="tmaster.pillar.assigned_grains",
        live=True,
    )
    override_last: bool = option(
        True,
        flag,
        "Merge a minion's `pillar=` data only at the end, unseen by top files, templates, external pillars and gpg.",
        name="tmaster.pillar.override_last",
        live=True,
    )
    pillar_bytes: int = option(
        64 * MIB,
        integer(1),
        "The largest pillar, and the largest file or download that a render reads.",
        name="tmaster.limits.pillar_bytes",
        live=True,
    )
