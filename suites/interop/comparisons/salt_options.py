"""Finds, in Salt's source, every option that its master reads.

Salt's table of defaults is not enough: many options are only ever read with `opts.get`, or under a name that is put
together at run time.
"""

import re
from collections.abc import Iterator
from pathlib import Path

# What never runs in a master, and helpers of plug-ins that only ever run under Salt.
ELSEWHERE = """beacons cloud client/ssh executors ext metaproxy netapi/rest_ output proxy queues resources roster spm
states thorium utils/aws utils/cloud utils/dns utils/dockermod utils/kickstart utils/msazure utils/namecheap
utils/napalm utils/pkg utils/preseed utils/reclass utils/slack utils/vault"""
# Of each kind of plug-in, those that tmaster replaces. The others run under Salt, with the whole configuration.
REPLACED = {
    "auth": "auto file ldap pam sharedsecret",
    "cache": "localfs localfs_key",
    "engines": "reactor",
    "fileserver": "gitfs minionfs roots",
    "grains": "core extra opts",
    "modules": "cmdmod config cp defaults dnsutil environ event file grains hashutil log match mine mod_random network"
    " pillar saltutil sdb slsutil",
    "pillar": "cmd_json cmd_yaml cmd_yamlex file_tree git_pillar gpg nodegroups stack",
    "renderers": "gpg jinja json py yaml",
    "returners": "local_cache",
    "runners": "auth cache config event fileserver git_pillar jobs manage mine pillar reactor salt saltutil",
    "sdb": "env yaml",
    "tokens": "localfs",
    "tops": "",
}
# Keys of other maps that Salt also calls `opts` or `config`.
OTHER_MAPS = """backend cert enabled endpoint engine_module export_interval_seconds exporter headers
histogram_boundaries host insecure outdir port prometheus resource_attributes s3. sampler sampler_arg service_name
socktype verify_ssl x"""
# What a command line, or Salt itself, puts among the options at run time.
RUN_TIME = """arg argv async batch batch_wait caller chunked conf_dir configure_console_logger configure_ext_handlers
configure_file_logger configure_granular_levels delimiter dest detect_mode doc eauth fun gen_keys gzip hash_id
include_accepted include_all include_denied include_rejected jid key kwargs loaded_base_name local_masters local_state
log_file_key logger master_ip master_list master_uri master_uri_list match match_dict metadata minion_id mktoken
multimaster no_parse no_return_event password pool_index pool_name pool_worker_count preserve_minions print_metadata
profiles profiling_enabled profiling_path proxyid proxyminion proxymodule quiet raw resource_type resources
resources_dispatch resources_tgt resources_tgt_type ret retcode_passthrough secrets selected_target_option src
subproxy tgt tgt_type token uid username workers_ipc_name yes"""
# The folders of these kinds have another name, such as `runner_dirs`, or none.
MISNAMED = """clouds_dirs modules_dirs output_dirs queues_dirs rawmodule_dirs runners_dirs"""

_NAME = r"""\s*["']([A-Za-z][\w.-]*)(?::[^"']*)?["']"""
_READS = [
    re.compile(rf"opts(?:__)?(?:\.get\(|\.pop\(|\[){_NAME}(?!\]\s*=[^=])"),
    re.compile(rf"""config\.(?:get|option|merge)["']\]\({_NAME}"""),
    re.compile(rf"self\.config(?:\.get\(|\[){_NAME}(?!\]\s*=[^=])"),
    re.compile(r'"([A-Za-z][\w.]*)"\s+(?:not\s+)?in\s+[\w.]*opts(?:__)?\b(?![\[.])'),
]


def options_read(salt: Path) -> set[str]:
    """`salt` is the package's folder."""
    texts = (file.read_text("utf-8") for file in salt.rglob("*.py") if _runs_in_master(file.relative_to(salt)))
    found = {name for text in texts for pattern in _READS for name in pattern.findall(text)}
    return (found | set(_declared(salt)) | set(_composed(salt))) - set(f"{OTHER_MAPS} {RUN_TIME} {MISNAMED}".split())


def _runs_in_master(file: Path) -> bool:
    if file.parts[0] in REPLACED:
        return file.stem in ("__init__", *REPLACED[file.parts[0]].split())
    return not str(file).startswith(tuple(ELSEWHERE.split()))


def _declared(salt: Path) -> Iterator[str]:
    text = (salt / "config/__init__.py").read_text("utf-8")
    for table in ("VALID_OPTS", "DEFAULT_MASTER_OPTS"):
        yield from re.findall(r'(?m)^ {8}"([^"]+)":', re.search(rf"(?ms)^{table} = .*?^\)", text)[0])


def _composed(salt: Path) -> Iterator[str]:
    def found(file: str, pattern: str) -> list[str]:
        return re.findall(pattern, (salt / file).read_text("utf-8"))

    for tag in found("loader/__init__.py", r'\btag="(\w+)"'):
        yield from (f"{tag}_dirs", f"disable_{tag.removesuffix('s')}s")
    for key in found("auth/ldap.py", r'_config\(\s*"(\w+)"') + found("auth/ldap.py", r'"auth\.ldap\.(\w+)"'):
        yield f"auth.ldap.{key}"
    for key in found("utils/gitfs.py", r'opts(?:\.get\(|\[)f"{self\.role}_(\w+)"'):
        yield from (f"gitfs_{key}", f"git_pillar_{key}")
    yield from (name for file in salt.glob("log_handlers/*.py") for name in found(str(file), r'"(\w+_handler)"'))
