"""What each native function and filter is called with: for every parameter, the values to choose from.

A filter's name starts with `|`, and `it` is what it is applied to. `rest` holds choices for `*args`.
HERE stands for the site's folder, and URL for its web server on the loopback interface.
"""

YES_NO = [True, False]
TEXTS = ["", "word", "two words", "é ✓", "a\nb\n", 'it\'s <b> & "c"', "x" * 90]
HASHED = [*TEXTS, b"\xff\x00", 7]
ENCODED = ["", "d29yZA==", "w6k=", "/wA=", "d29y\nZA==\n", "d29yZA", b"d29yZA=="]
SCALARS = [None, True, False, 0, 7, -1, 1.5, 1e20, "", "yes", "007", "é", "a: b", "a\nb", "it's"]
MAPS = [
    {},
    {"a": 1},
    {"b": {"x": [1, 2]}, "a": {"y": None}},
    {"a": {"y": [2, 3], "z": "é"}, "b": {"x": [2, 3, 3]}, 80: "<&>"},
    {"a": [1], "b": {"x": {"deep": 1}}},
]
LISTS = [[], [1], [3, 1, 2, 1], ["b", "A", "c", "b"], [2, 3, 4], [{"a": 1}, [1], {"a": 1}]]
GROUPS = [*LISTS, (1, 2), (2, 3), "ab"]
DATA = [*SCALARS, *MAPS, *LISTS, (1, "a")]
DEFAULTS = [None, "", "fallback", 0, [], [1, 9], {"own": 1, "list": [0, 1]}]
DELIMITERS = [":", ":", "|"]
PATHS = [f"HERE/files/{name}" for name in ("plain.txt", "crlf.txt", "binary", "empty", "absent", "sub", "link")]
STRATEGIES = ["smart", "recurse", "overwrite", "aggregate", "list", "none", "other"]
ADDRESSES = [
    *("10.1.2.3", "8.8.8.8", "127.0.0.1", "169.254.0.1", "224.0.0.1", "0.0.0.0", "100.64.0.1", "240.0.0.1"),
    *("::1", "fe80::1", "FD00:0::1", "2606:4700::1", "fec0::1", "ff02::1", "fe80::1%eth0"),
    *("10.0.0.0/30", "10.0.0.5/30", "2606:4700::/126", "name", "", "10.1", None, 5),
]
MANY_ADDRESSES = [*ADDRESSES, [], ["name"], ADDRESSES[:4], ADDRESSES[7:12], ADDRESSES[15:19], ("::1", "10.1.2.3")]
PROPERTIES = [None, "public", "private", "global", "lo", "ll", "sl", "multicast", "reserved", "unspecified"]
PROPERTIES += ["private, lo", "link-local", "other"]
GRAIN_KEYS = ["os", "location", "location:rack", "location|rack", "ipv4:1", "ipv4:-1", "ipv4:9", "disks:size"]
GRAIN_KEYS += ["ports:80", "absent", "os:x", "nothing", "", 0]
PILLAR_KEYS = ["app", "app:port", "app|port", "app:list", "app:list:0", "users", "tier", "absent", "app:none", ""]
OPTION_KEYS = ["id", "site_name", "tree", "tree:a", "tree|a", "os", "location:rack", "tier", "app", "absent", "secret"]
TABLES = [
    {"Deb*": {"p": "apt", "l": [1]}, "default": {"p": "yum"}, "common": {"q": 1, "l": [0]}},
    {"b": 1, "gold": 2, "other": 3},
    {"Debian": None, "gold": None, "default": {"d": 1}},
    {2: "two", "r?": {"rack": 1}, 443: "port"},
]
TARGETS = ["web*", "db*", "the_master", "web1", "web1,db1", "^w.b\\d$", "G@os:Debian and not db*", "I@tier:gold"]
TARGETS += ["L@web1,x or E@db.", "S@10.0.0.0/8", "N@webs", "( web* or db* ) and P@os:Deb", "and", "*"]
DATA_TARGETS = ["os:Deb*", "os:debian", "os:D.b", "location:rack:r7", "location|rack|r*", "tags:b", "location:rack"]
DATA_TARGETS += ["tier:gold", "tier:g.*", "app:port:443", "app|port|44?", "users:ada", "absent:*", "os"]
MINIONS = [None, "db1", "web1", 7]
BY_TARGET = {"tgt_type": ["compound", "glob", "pcre", "list_"], "minion_id": MINIONS}
MERGED = {"merge": [None, {}, {"m": 1, "l": [5]}], "merge_lists": YES_NO}
URLS = ["URL/json", "URL/yaml", "URL/text", "URL/absent", "URL/echo", "URL/echo?a=1"]
SOURCES = ["salt://hello.txt", "salt://hello.txt?saltenv=dev", "salt:///hello.txt", "salt://absent", "URL/text"]
SOURCES += ["URL/moved", "URL/absent", "HERE/files/plain.txt", "file://HERE/files/crlf.txt", "HERE/files/absent"]
FORMATS = ["%Y-%m", "%d %B", "plain"]

COMMANDS = [f"cmd.{name}" for name in ("retcode", "run", "run_all", "run_stderr", "run_stdout", "shell")]
COMMAND = {
    "cmd": [
        *("echo 'a  b' | tr a c", "printf ' x \\n\\n'", "cat", "pwd", "false", "no-such-program", "echo é"),
        *("sh -c 'echo out; echo err >&2; exit 3'", "sh -c 'echo $ADDED $KEPT'", ["echo", "a b", 1]),
    ],
    "cwd": [None, "HERE/files", "HERE/files", "HERE/absent"],
    "stdin": ["", "in", "a\\nb"],
    "runas": [None],
    "shell": ["/bin/sh"],
    "python_shell": [None, True, False],
    "env": [None, {"ADDED": "yes"}, [{"ADDED": 1}], {"ADDED": None}],
    "clean_env": [False, False, True],
    "rstrip": YES_NO,
    "timeout": [None, 30],
    "redirect_stderr": YES_NO,
    "ignore_retcode": YES_NO,
    "success_retcodes": [None, [3], "1,3", 1],
    "raise_err": YES_NO,
    "output_loglevel": ["debug", "quiet"],
    "quiet": YES_NO,
}
QUERY = {
    "method": ["GET", "GET", "POST", "PUT"],
    "params": [None, {"q": "a b", "n": 1}],
    "data": [None, "text", {"k": "v w"}],
    "header_dict": [None, {"X-Test": "one"}],
    "header_list": [None, ["X-Test: two"]],
    "username": [None, "ada"],
    "password": ["secret"],
    "decode": YES_NO,
    "decode_type": ["auto", "auto", "json", "yaml", "plain"],
    "status": YES_NO,
    "headers": YES_NO,
    "text": YES_NO,
    "verify_ssl": [None, True, False],
    "ca_bundle": [None],
    "timeout": [30],
    "backend": [None, "tornado"],
}
LINES = {"path": ["HERE/out", "HERE/absent/out"], "rest": [[], ["one"], ["é", 2]], "args": ["one", ["a", "b"]]}
SIGNED = {"string": ["word", "é"], "shared_secret": ["key", b"key"]}

FUNCTIONS = {
    **dict.fromkeys(COMMANDS, COMMAND),
    "config.get": {
        "key": OPTION_KEYS,
        "default": DEFAULTS,
        "delimiter": DELIMITERS,
        "merge": [None, None, "recurse", "overwrite"],
        **{f"omit_{name}": [False, False, True] for name in ("opts", "pillar", "master", "grains")},
    },
    "config.option": {
        "value": [*OPTION_KEYS, "site_*", "ti?r"],
        "default": DEFAULTS,
        "wildcard": YES_NO,
        **{f"omit_{name}": [False, False, True] for name in ("opts", "pillar", "master", "grains", "all")},
    },
    "cp.get_file_str": {"path": SOURCES, "saltenv": [None, "base", "dev"]},
    "cp.get_url": {
        "path": SOURCES,
        "dest": [None, "HERE/out"],
        "saltenv": [None, "dev"],
        "makedirs": YES_NO,
    },
    "defaults.deepcopy": {"source": DATA},
    "defaults.merge": {
        **dict.fromkeys(("dest", "src"), (*MAPS, None)),
        **dict.fromkeys(("merge_lists", "in_place", "convert_none"), YES_NO),
    },
    "defaults.update": {
        "dest": [None, {}, {"n": MAPS[2], "m": MAPS[3]}, {"n": None}],
        "defaults": [*MAPS, None],
        **dict.fromkeys(("merge_lists", "in_place", "convert_none"), YES_NO),
    },
    **{f"dnsutil.{kind}": {"host": ["known", "absent"], "nameserver": [None, "127.0.0.1"]} for kind in ("A", "AAAA")},
    "environ.get": {"key": ["KEPT", "ABSENT"], "default": DEFAULTS},
    "environ.has_value": {"key": ["KEPT", "ABSENT"], "value": [None, "kept", "other"]},
    "environ.item": {"keys": ["KEPT", ["KEPT", "ABSENT"], []], "default": DEFAULTS},
    **{f"file.{name}": {"path": [*PATHS, "a/b/", "~"]} for name in ("basename", "dirname")},
    **{f"file.{name}": {"path": [*PATHS, "~"]} for name in ("directory_exists", "file_exists")},
    **{f"file.{name}": LINES for name in ("append", "write")},
    "file.find": {
        "path": ["HERE/files", "HERE/files/", "HERE/files/s*", "HERE/files/plain.txt", "HERE/absent"],
        "name": ["*.txt", "sub", "[ce]*"],
        "iname": ["*.TXT"],
        "regex": [r".*\.txt", "p"],
        "iregex": ["P.*"],
        "type": ["f", "d", "fd", "l"],
        "mindepth": [0, 1, 2],
        "maxdepth": [0, 1, 2],
        "print": ["path", "name"],
    },
    "file.join": {"rest": [["a"], ["/a", "b/"], ["a", "/b"]]},
    "file.read": {"path": PATHS, "binary": YES_NO},
    "file.readdir": {"path": ["HERE/files/sub", "HERE/files/plain.txt", "HERE/absent"]},
    "file.touch": {"name": ["HERE/out", "HERE/absent/out"], "atime": [None, 5], "mtime": [None, 1000, "1000"]},
    "grains.equals": {"key": GRAIN_KEYS, "value": ["Debian", "r7", "", None]},
    **{
        f"grains.{name}": {"key": GRAIN_KEYS, "default": DEFAULTS, "delimiter": DELIMITERS, "ordered": YES_NO}
        for name in ("fetch", "get")
    },
    "grains.filter_by": {
        "lookup_dict": TABLES,
        "grain": ["os", "tags", "num_cpus", "location:rack", "absent"],
        "merge": [None, {}, {"m": 1, "l": [5]}],
        "default": ["default", "other", "common"],
        "base": [None, "common", "default"],
    },
    "grains.has_value": {"key": GRAIN_KEYS},
    "grains.item": {"rest": [[], ["os"], GRAIN_KEYS], "default": DEFAULTS, "delimiter": DELIMITERS},
    "grains.items": {},
    "grains.ls": {},
    **{f"hashutil.base64_{name}": {"instr": ENCODED} for name in ("b64decode", "decodestring")},
    **{f"hashutil.base64_{name}": {"instr": HASHED} for name in ("b64encode", "encodestring")},
    "hashutil.base64_decodefile": {"instr": ["", "d29yZA==", "w6k=\n"], "outfile": ["HERE/out"]},
    "hashutil.base64_encodefile": {"fname": PATHS},
    "hashutil.digest": {"instr": HASHED, "checksum": ["md5", "sha256", "sha512", "sha1"]},
    "hashutil.digest_file": {"infile": PATHS, "checksum": ["md5", "sha256", "sha1"]},
    "hashutil.github_signature": {**SIGNED, "challenge_hmac": ["sha256=HEXDIGEST", "sha1=00", "none"]},
    "hashutil.hmac_compute": SIGNED,
    "hashutil.hmac_signature": {**SIGNED, "challenge_hmac": ["SIGNATURE", "wrong"]},
    **{f"hashutil.{name}_digest": {"instr": HASHED} for name in ("md5", "sha256", "sha512")},
    "http.query": {"url": URLS, **QUERY},
    **{f"log.{level}": {"message": ["word", {"a": 1}]} for level in ("critical", "debug", "error", "info", "warning")},
    **{f"match.{kind}": {"tgt": TARGETS, "minion_id": MINIONS} for kind in ("compound", "glob", "pcre")},
    "match.list": {"tgt": [*TARGETS, ["web1"], ["db1", "x"]], "minion_id": MINIONS},
    **{
        f"match.{kind}": {"tgt": DATA_TARGETS, "delimiter": DELIMITERS}
        for kind in ("grain", "grain_pcre", "pillar", "pillar_pcre")
    },
    "match.data": {"tgt": DATA_TARGETS},
    "match.ipcidr": {"tgt": ["10.0.0.0/8", "10.1.2.3", "10.1.2.4", "192.168.0.0/16", "::1", "::2"]},
    "match.filter_by": {
        "lookup": [{"db*": {"l": [1]}, "web*": {"l": [2]}, "default": 3}, {"G@os:Debian": None}, {"x": 1, "other": 2}],
        "default": ["default", "other"],
        **BY_TARGET,
        **MERGED,
    },
    "match.ifelse": {
        "rest": [[1], ["db*", {"l": [1]}, "web*", {"l": [2]}, {}], [False, {}, "web1", {"l": [2]}, {}], ["web*", 1]],
        **BY_TARGET,
        **MERGED,
    },
    "match.search_by": {"lookup": [{"w": ["web*", "G@os:Debian"], "d": ["db*", "db1"]}, {"x": ["x"]}], **BY_TARGET},
    "network.default_route": {"family": [None, "inet", "inet6", "other"]},
    "network.ip_in_subnet": {
        "ip_addr": [*ADDRESSES[:2], "::1", "name", ADDRESSES[:2]],
        "cidr": ["10.0.0.0/8", "10.1.2.3", "10.1.2.3/8", "::/0", "name"],
    },
    **{f"network.{name}": {"ip_addr": ADDRESSES} for name in ("is_loopback", "is_private")},
    **{
        f"pillar.{name}": {
            "key": PILLAR_KEYS,
            "default": DEFAULTS,
            "merge": YES_NO,
            "merge_nested_lists": [None, True, False],
            "delimiter": DELIMITERS,
            "unmask": [True],
        }
        for name in ("fetch", "get")
    },
    "pillar.file_exists": {"path": ["top.sls", "only_dev.sls", "absent", ""], "saltenv": [None, "base", "dev", "qa"]},
    "pillar.filter_by": {
        "lookup_dict": TABLES,
        "pillar": ["tier", "app:port", "users", "absent"],
        "merge": [None, {"m": 1}],
        "default": ["default", "other"],
        "base": [None, "common"],
    },
    "pillar.item": {
        "rest": [[], ["tier"], PILLAR_KEYS],
        "default": DEFAULTS,
        "delimiter": DELIMITERS,
        "unmask": [True],
    },
    "pillar.keys": {"key": ["app", "tree", "app:port", "absent"], "delimiter": DELIMITERS, "unmask": [True]},
    "pillar.raw": {"key": [None, *PILLAR_KEYS], "unmask": [True]},
    "sdb.get": {
        "uri": ["sdb://files/lookup:b", "sdb://files/absent", "sdb://system/KEPT", "sdb://none/x", "sdb://files", "x"],
        "strict": YES_NO,
    },
    "slsutil.boolstr": {"value": SCALARS, "true": ["on", 1], "false": ["off", None]},
    "slsutil.merge": {
        **dict.fromkeys(("obj_a", "obj_b"), MAPS),
        "strategy": STRATEGIES,
        "renderer": ["yaml", "jinja|yamlex"],
        "merge_lists": YES_NO,
    },
    "slsutil.merge_all": {
        "lst": [[], MAPS, MAPS[::-1], MAPS[2:4]],
        "strategy": STRATEGIES,
        "renderer": ["yaml", "jinja|yamlex"],
        "merge_lists": YES_NO,
    },
    "slsutil.renderer": {
        "path": [None, None, None, "salt://data.sls", "HERE/states/data.sls"],
        "string": [None, "a: {{ n | default(0) + 1 }}", "#!json\n[1]", "{{ [grains.os, saltenv, sls, opts.id] }}"],
        "default_renderer": ["jinja|yaml", "jinja"],
        "saltenv": ["base", "dev"],
        "sls": ["name"],
        "context": [{"n": 4}],
        "n": [2],
    },
    "slsutil.update": {"dest": MAPS, "upd": [*MAPS, None], "recursive_update": YES_NO, "merge_lists": YES_NO},
    "status.time": {"format": FORMATS},
    "test.echo": {"text": TEXTS},
    "test.ping": {},
}

ON_ADDRESSES = {"it": MANY_ADDRESSES, "options": PROPERTIES}
AT_KEY = {"it": MAPS, "keys": ["a", "a:y", "b:x", "n:m", "n|m"], "delimiter": DELIMITERS, "ordered_dict": YES_NO}
REGEX = {
    "it": ["web12", "WEB1", "a\nweb3", ""],
    "rgx": [r"([a-z]+)(\d+)", "^web", r"\d", "(x)?web"],
    "ignorecase": YES_NO,
    "multiline": YES_NO,
}
DATES = ["2002/12/25", "2002-12-25 03:04:05", 1040814000, 1040814000.5, "1040814000", "Dec 25 2002", "20021225"]

FILTERS = {
    "append_dict_key_value": {**AT_KEY, "value": [1, [2]]},
    "avg": {"it": [*LISTS, 3, "4", (1, 2)]},
    "base64_decode": {"it": ENCODED},
    **{name: {"it": HASHED} for name in ("base64_encode", "md5", "sha1", "sha256", "sha512")},
    "check_whitelist_blacklist": {
        "it": ["web1", "db1", "a.b"],
        **dict.fromkeys(("whitelist", "blacklist"), (None, [], "web*", ["db\\d", "a.b"], ["*1"], "web|x")),
    },
    **{name: {"it": GROUPS, "r": [0, 2]} for name in ("combinations", "combinations_with_replacement", "permutations")},
    "compare_dicts": {"it": [{}, {"a": 1}], "new": [{}, {"a": 1}, {"a": 2}]},
    "compare_lists": {"it": LISTS, "new": LISTS},
    "compress": {"it": GROUPS, "selectors": [[1, 0, 1], []]},
    **{name: {"it": TEXTS} for name in ("contains_whitespace", "load_text", "quote", "regex_escape", "skip", "uuid")},
    **{name: {"it": DATES, "format": FORMATS} for name in ("date_format", "strftime")},
    "dict_to_sls_yaml_params": {"it": MAPS, "flow_style": YES_NO},
    **{name: {"it": GROUPS, "lst2": GROUPS} for name in ("difference", "intersect", "symmetric_difference", "union")},
    "exactly_n_true": {"it": [*LISTS, [0, 1, ""]], "amount": [0, 1, 3]},
    "exactly_one_true": {"it": [*LISTS, [0, 1, ""]]},
    "extend_dict_key_value": {**AT_KEY, "value": [[1], [], "ab", 1]},
    "file_hashsum": {"it": PATHS, "form": ["sha256", "md5", "other"], "chunk_size": [3]},
    "filter_by_networks": {
        "it": [ADDRESSES[:3], {"eth0": ADDRESSES[:2], "lo": ["::1"]}, ["name"]],
        "networks": [None, [], ["10.0.0.0/8"], ["10.0.0.0/8", "0.0.0.0/0", "::/0"]],
    },
    "flatten": {
        "it": [*LISTS, [1, [2, [3, None, "null"]], (4,), {"k": 5}], [None, "None"]],
        "levels": [None, 0, 1],
        "preserve_nulls": YES_NO,
    },
    "from_entries": {"it": [[], [{"key": "a", "value": 1}, {"Name": "b", "Value": 2}, {"key": 0}, {"key": "c"}]]},
    "gen_mac": {"it": ["AC:DE:48", "00:16"]},
    "get_uid": {"it": ["root", "no-such-user", None]},
    "hmac": {"it": SIGNED["string"], "shared_secret": ["key"], "challenge_hmac": ["SIGNATURE", "wrong"]},
    "hmac_compute": {"it": SIGNED["string"], "shared_secret": SIGNED["shared_secret"]},
    "http_query": {"it": URLS, **QUERY},
    "human_to_bytes": {
        "it": [5, "5", "1.5G", "2 kb", "3MiB", ".5t", "1.k", "7x", "x", "", "-1k"],
        "default_unit": ["B", "M", "kB", "x"],
        "handle_metric": YES_NO,
    },
    "indent": {"it": [*TEXTS, "a\n\nb"], "width": [0, 2], "first": YES_NO, "blank": YES_NO},
    **{name: {**ON_ADDRESSES, "version": [None, 4, 6]} for name in ("ip_host", "network_hosts", "network_size")},
    **dict.fromkeys(("ipaddr", "ipv4", "ipv6"), ON_ADDRESSES),
    "ipwrap": {"it": MANY_ADDRESSES},
    **{name: {"it": PATHS} for name in ("is_bin_file", "is_empty")},
    "is_hex": {"it": ["ff", "0xFF", " -a ", "f_f", "g", "", 5, None]},
    **{name: {"it": ADDRESSES, "options": PROPERTIES} for name in ("is_ip", "is_ipv4", "is_ipv6")},
    "is_iter": {"it": DATA, "ignore": [None, ()]},
    **{name: {"it": DATA} for name in ("is_list", "python", "sequence", "to_bool", "to_entries")},
    "is_text_file": {"it": PATHS, "blocksize": [2, 512]},
    "json": {"it": DATA, "sort_keys": YES_NO, "indent": [None, 2]},
    "json_query": {"it": MAPS, "expr": ["a", "b.x[0]", "*.y", "["]},
    "list_files": {"it": ["HERE/files", "HERE/absent"]},
    "load_json": {"it": ['{"a": [1, null]}', "1", "{", ""]},
    "load_yaml": {
        "it": ["a: [1, 0644, on, 2024-01-02]", "", "a: 1\na: 2", "a: &x [1]\nb: *x", "!!binary d29yZA==", "["]
    },
    "mac_str_to_bytes": {"it": ["00:16:3e:0a:0b:0c", "00-16-3E-0A-0B-0C", "00163e0a0b0c", "00:16"]},
    **{name: {"it": [*GROUPS, MAPS[2]]} for name in ("max", "min", "unique")},
    "method_call": {"it": ["a,b", {"a": 1}], "f_name": ["split", "get", "absent"], "rest": [[","], ["a"]]},
    "path_join": {
        "it": ["/a", "a/", "", "/", "//a"],
        "rest": [[], ["b"], ["/b", "../c"], ["", "b/"]],
        "use_posixpath": YES_NO,
    },
    **{name: {"it": GROUPS, "rest": [[], [[1, 2]], ["ab", [3]]]} for name in ("product", "zip", "zip_longest")},
    **{name: {"it": [9, 99999], "hash_type": [None, "sha256"]} for name in ("rand_str", "random_hash")},
    "random_sample": {"it": [list(range(9)), "abcdef"], "size": [0, 3, 99], "seed": ["web1", "é", b"x", ""]},
    "random_shuffle": {"it": [list(range(9)), []], "seed": ["web1", "é", b"x", ""]},
    "random_str": {"it": [0, 5, 32]},
    **dict.fromkeys(("regex_match", "regex_search"), REGEX),
    "regex_replace": {**REGEX, "val": ["", "-", r"<\g<0>>"]},
    "set_dict_key_value": {**AT_KEY, "value": [1, {"k": 2}]},
    "sorted_ignorecase": {"it": LISTS},
    **{name: {"it": [*SCALARS, " 12 ", "1e3", "1_0", "0x1f"]} for name in ("str_to_num", "to_num")},
    "substring_in_list": {"it": ["a", "", "bc"], "list_to_search": [[], ["abc", "d"], ["x"]]},
    "to_bytes": {"it": HASHED, "encoding": [None, "utf-16-le", "ascii"], "errors": ["strict", "replace"]},
    "to_camelcase": {"it": ["a_b_c", "aB_cD", "", "_a__b"], "uppercamel": YES_NO},
    "to_snake_case": {"it": ["myHTTPServer", "ABc", "a1B", "a_B", "éÉa", "a"]},
    "tojson": {"it": DATA, "indent": [None, 2], "sort_keys": YES_NO, "ensure_ascii": YES_NO},
    "traverse": {
        "it": [*MAPS, [{"a": 1}, 5], "text", None],
        "key": ["a", "a:y", "a|y", "a:y:0", "80", 80, "0", "1", "-1", ["b", "x"], ""],
        "default": DEFAULTS,
        "delimiter": DELIMITERS,
    },
    "update_dict_key_value": {**AT_KEY, "value": [{"k": 1}, {}, 1]},
    "which": {"it": ["sh", "/bin/sh", "no-such-program", "", "chroot"]},
    "yaml": {"it": [*DATA, "word " * 30], "flow_style": [True, False, None]},
    **{name: {"it": [*SCALARS, *TEXTS, [1]]} for name in ("yaml_dquote", "yaml_encode", "yaml_squote")},
}

VALUES = FUNCTIONS | {f"|{name}": values for name, values in FILTERS.items()}

# Parameters that are given in every call. Without them the answer is left to chance, or names a master's own cache.
ALWAYS = {"cp.get_url": ["dest"], "|random_sample": ["seed"], "|random_shuffle": ["seed"], "status.time": ["format"]}
ALWAYS |= {"|compare_dicts": ["new"]}
ALWAYS |= {name: ["stdin"] for name in COMMANDS}

# What is struck from an answer before it is compared, as it differs from call to call.
UNSTEADY = {
    **dict.fromkeys(COMMANDS, r"(?<='pid': )\d+| leaving .*"),  # Salt adds to the `env` that it is given.
    **dict.fromkeys(("http.query", "|http_query"), " leaving .*"),  # Salt adds to the `header_dict` that it is given.
    "network.default_route": r"(, )?\{[^{]*'!n'[^}]*\}",  # Salt also lists the kernel's route to nowhere.
    "|gen_mac": r"(?<=:)[0-9A-F]{2}",
    "|rand_str": r"[0-9a-f]",
    "|random_hash": r"[0-9a-f]",
    "|random_str": r"[A-Za-z0-9+/]",
}

# How many calls are made, by the start of the name. Salt starts a process or a loader for the first few.
CALLS_EACH = {
    "match.data": 1,
    "cmd.": 30,
    "slsutil.renderer": 15,
    "network.default": 8,
    "dnsutil.": 8,
    "config.get": 40,
    "": 80,
}

SIGNATURE_ONLY = {"saltutil.runner": "it needs a running master, and the group `parity` compares its results"}

# Which lines to follow, by the start of the name. 3008 gives functions the master's id in place of the minion's, and
# 3006 hides the external pillar from them.
FOLLOWED = {
    **dict.fromkeys(("config.", "match.", "slsutil.renderer"), ("3007",)),
    "pillar.": ("3008", "3007"),
    "": ("3008", "3007", "3006"),
}

# These give an answer for some arguments on which Salt's version trips, such as a tuple beside a list.
LENIENT = ("defaults.update", "grains.fetch", "grains.get", "|symmetric_difference", "|traverse", "|union")

# Salt's parameters that a native function lacks. A call that gives one runs in the Salt helper.
LEFT_TO_SALT = {
    **dict.fromkeys(
        COMMANDS,
        "group template umask output_encoding log_callback hide_output reset_system_locale saltenv use_vt bg password "
        "encoded_cmd prepend_path success_stdout success_stderr",
    ),
    **{f"pillar.{name}": "pillarenv saltenv" for name in ("fetch", "get", "item")},
    "cp.get_url": "source_hash",
    "grains.items": "sanitize",
    "|flatten": "_ids",  # For its own recursion.
}
