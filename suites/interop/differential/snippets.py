"""The pieces that generated files are made of."""

SCALARS = (
    r"""
1|0|-7|0644|-010|089|0o17|0x1F|1e3|1.5|1.0e+3|12:30|1_000|.inf|10.0.0.1|2024-01-02|2024-01-02 03:04:05
y|on|no|True|NULL|~|word|two words|café|'it''s'|"a\tb"|"007"|a#b|x # note|http://h:80/p|-dash|!!str 5|!!binary /w==
[]|{}|[1, 2]|[2, 3, 3]|[a, {b: c}]|{a: 1, b: [x]}|{2: two, on: true}|{a: {c: 2}}|{b: null}
""".replace("\n", "|")
    .strip("|")
    .split("|")
)

# Each is the inside of a `{{ }}` that stands for a value.
PRINTED = r"""
grains.id
grains['os']
grains.get('absent')
grains.location
grains.ipv4
{'none': None, 'text': 'a\nb', 'list': [{'x': 'c\td'}]}
opts.id
opts['site_name']
saltenv
grains | json
grains.location | yaml
{'b': 1, 'a': [None, 'é']} | yaml
odict([('b', 1), ('a', 2)]) | yaml
{'b': '<&>', 'a': 'é'} | tojson
{'b': 'é', 'a': 1} | json
'é: x' | yaml
'a "b"\n' | yaml_dquote
"it's" | yaml_squote
None | yaml_encode
'yes' | yaml_encode
[1, 2] | python
""".strip().splitlines()

# Each is printed through `tojson`. `match.*` is told the id, since Salt 3008 would test the master's.
COMPUTED = r"""
[sls, slspath, tpldir, tplfile, slsdotpath, slscolonpath, sls_path, tpldot] if '/' not in sls else sls
pillar.get('a', 'unseen')
salt['pillar.get']('a:b', 'unseen')
salt['pillar.get']('ext', {'own': 1}, merge=True)
salt['pillar.get']('absent')
salt['grains.get']('location:rack')
salt.grains.get('ipv4:1', 'none')
salt.grains.get('disks:size')
salt.grains.get('location|row', delimiter='|')
salt['grains.get']('absent:x', [])
salt['grains.item']('os', 'absent')
salt['grains.has_value']('location:rack')
salt['grains.filter_by']({'Deb*': {'p': 'apt'}, 'default': {'p': 'yum', 'q': 1}}, merge={'m': 1})
salt['grains.filter_by']({'web': {'a': {'x': 1}}, 'all': {'a': {'y': 2}}}, grain='role', base='all')
salt['grains.filter_by']({'b': 1, 'c': 2}, grain='tags', default='c')
salt['config.get']('site_name')
salt['config.get']('location:rack')
salt['config.get']('absent', 5)
salt['config.option']('role')
salt['defaults.merge']({'a': {'l': [1]}}, {'a': {'l': [2], 'b': 1}}, merge_lists=True)
salt['defaults.update']({'n1': {'l': [1]}, 'n2': None}, {'l': [0], 'd': 1})
salt['slsutil.merge']({'a': {'b': 1}}, {'a': {'c': 2}})
salt['slsutil.merge']({'a': {'b': 1}, 'z': 1}, {'a': {'c': 2}}, strategy='overwrite')
salt['slsutil.merge']({'a': 1}, {'a': 2, 'b': 3}, strategy='list')
salt['slsutil.merge_all']([{'a': [1]}, {'a': [2]}], merge_lists=True)
salt['slsutil.renderer'](string='a: {{ n + 1 }}', n=2)
salt['match.glob']('web*', minion_id=grains.id)
salt['match.compound']('G@os:Debian and not L@db1,db2', grains.id)
salt['match.grain']('location:rack:r*')
salt['match.grain_pcre']('os:(Deb|Ubu)')
salt['match.list']('web1,db1', grains.id)
salt['match.pcre']('db\\d', grains.id)
salt['match.ipcidr']('10.1.0.0/16')
salt['match.filter_by']({'db*': {'a': 1}, 'G@role:web': {'a': 2}, 'default': 3}, 'compound', grains.id)
salt['match.search_by']({'w': ['web*', 'G@role:web'], 'd': ['db*']}, minion_id=grains.id)
salt['hashutil.sha256_digest'](grains.id)
salt['hashutil.digest']('x', 'sha512')
salt['hashutil.base64_encodestring']('é' * 40)
salt['hashutil.base64_b64decode']('w6k=')
salt['hashutil.hmac_compute']('a', 'b')
salt['cmd.run']('echo "a  b" | c')
salt['cmd.run']('echo a | tr a b; echo e >&2', python_shell=True)
salt['cmd.run_stdout']('cat', stdin='in')
salt['cmd.retcode']('false')
salt['environ.get']('NOT_SET_ANYWHERE', 'default')
salt['file.file_exists']('/etc/passwd')
salt['file.directory_exists']('/etc/passwd')
salt['file.find'](opts.root_dir ~ '/base', type='f', name='*.yaml', print='name')
salt['cp.get_url']('file://' ~ opts.root_dir ~ '/base/lib/plain.txt', None)
salt['pillar.file_exists']('lib/data.yaml')
salt['log.debug']('hello')
salt['network.ip_in_subnet'](grains.ipv4[0], '10.0.0.0/8')
[salt['network.is_private']('8.8.8.8'), salt['network.is_loopback']('::1')]
salt['sdb.get']('sdb://files/lookup:b')
salt['site.describe']('x')
'grains.get' in salt
'nothing.here' in salt
'a: [1, 0644]' | load_yaml
'{"a": 1}' | load_json
['::1', '10.0.0.1', 'name'] | ipwrap
['fe80::1', '10.0.0.1/8', 'x', '8.8.8.8'] | ipaddr
[grains.ipv4 | ipv4('private'), '::1' | ipv6, 'x' | ipv4, '::1' | is_ip('lo'), 'x' | is_ipv4]
['10.0.0.0/30' | network_hosts, '10.0.0.0/24' | network_size, '10.0.0.1' | ip_host]
grains.ipv4 | filter_by_networks(['10.0.0.0/8'])
[grains.id | base64_encode, 'YQ==' | base64_decode, 'a' | md5, 'a' | sha1, 'a' | sha256, 'a' | uuid]
[grains.id | regex_replace('\\d', 'N'), grains.id | regex_search('([a-z]+)(\\d)'), 'ab' | regex_match('b')]
[grains.id is match('WEB', ignorecase=True), [] is list, 1 is equalto(1)]
[[1, 2, 1] | unique, [1, 2] | union([2, 3]), [2, 1] | intersect([1, 2]), [1, 2] | difference([2])]
[[1, 2] | symmetric_difference([2, 3]), [1, 2] | avg, [3, 1] | min, [3, 1] | max]
[[1, [2, [3, None]]] | flatten, [1, [2, [3]]] | flatten(levels=1), 'x' | sequence]
['Yes' | to_bool, 'on' | to_bool, 2 | to_bool, '1.5' | to_num, 'ff' | is_hex, 'a b' | quote]
['1.5G' | human_to_bytes, '2kb' | human_to_bytes(handle_metric=True), 'x' | human_to_bytes]
['myHTTPServer' | to_snake_case, 'a_b_c' | to_camelcase, '/a' | path_join('/b', '../c')]
grains | traverse('location:rack', 'none')
{} | set_dict_key_value('a:b', 1) | append_dict_key_value('a:l', 2) | update_dict_key_value('d', {'x': 1})
[{'a': 1} | to_entries, [{'Key': 'a', 'value': 1}] | from_entries, [1, 2] | compare_lists([2, 3])]
[['b', 'A'] | sorted_ignorecase, [1, 0] | exactly_one_true, 'a' | substring_in_list(['bac'])]
[[1, 2] | zip('ab') | list, [1, 2] | product([3]) | list, 'a b' | method_call('split')]
1700000000 | strftime('%Y-%m')
'{}-{}'.format(grains.id, grains.num_cpus * 2).split('-')
""".strip().splitlines()

# Whole lines. `KEY` becomes a key that the file does not have yet.
BLOCKS = [
    "{% import_yaml 'lib/data.yaml' as data %}\nKEY: {{ data | json }}",
    "{% import_yaml 'lib/data.yaml' as data %}{% do data.lookup.update(z=1) %}\nKEY: {{ data }}",
    "{% import_json 'lib/data.json' as data %}\nKEY: {{ data | yaml }}",
    "{% import_text 'lib/plain.txt' as text %}\nKEY: |\n  {{ text | indent(2) }}",
    "{% from 'lib/macros.jinja' import user, seen %}{% do seen.append(sls) %}\n"
    "KEY:\n{{ user('ada') }}\n  n: {{ seen }}",
    "{% import 'lib/macros.jinja' as m with context %}\nKEY: {{ m.where | json }}",
    "{% set local = 3 %}\nKEY:\n{% include 'lib/fragment.jinja' %}\n",
    "{% include 'lib/absent.jinja' ignore missing %}\nKEY: 1",
    "{% load_yaml as loaded %}\nb: {{ grains.os }}\na: [1]\n{% endload %}\nKEY: {{ loaded | tojson }}",
    "KEY:\n{% for n in range(9) %}{% if n == 1 %}{% continue %}{% elif n > grains.num_cpus %}{% break %}{% endif %}\n"
    "  - n: {{ n }}\n    odd: {{ n is odd }}\n{% endfor %}\n",
    "KEY:\n  {% if grains.role == 'web' %}\n  web: true\n  {% endif %}\n  last: 1",
    "KEY: |\n  one\n    two\n\n  # three\n",
    "KEY: >-\n  folded\n  text",
    "KEY:\n- a\n- - b\n  - c\n-\n  d: 1\n",
    "KEY:\n  {{ {'b': [1], 'a': {'c': 2}} | yaml(False) | indent(2) }}",
]

LIBRARY = {
    "lib/data.yaml": "lookup: &l\n  b: {{ grains.os }}\n  a: 0644\nalias: *l\n",
    "lib/data.json": '{"z": 1, "id": "{{ grains.id }}"}\n',
    "lib/plain.txt": "first\nsecond\n",
    "lib/macros.jinja": (
        "{% from './inner.jinja' import depth %}{% set seen = [] %}{% set where = [depth, sls, grains.id] %}\n"
        "{% macro user(name) %}  {{ name }}: /home/{{ grains.id }}/{{ name }}{% endmacro %}\n"
    ),
    "lib/inner.jinja": "{% set depth = grains.num_cpus %}",
    "lib/fragment.jinja": "  local: {{ local }}\n  role: {{ grains.role }}\n",
}

# Their errors read the same in both masters even with `pillar_safe_render_error` off.
FAULTS = ["a: 1\nb: {{ undefined_name }}\nc: 2\n", "just words", "- a list", "include: not-a-list\na: 1"]
OTHER_FAULTS = ["a: 1\na: 2", "a:\n\tb: 1", "{% if %}", "a: {{ ''.__class__ }}", "a: {{ salt['no.such']() }}", "a: [1"]
BLANKS = ["", "\n  \n", "# nothing\n", "#!nonesuch\na: 1", "{# nothing #}"]

OTHER_RENDERERS = [
    '#!json\n{"b": {"c": [1, null]}, "a": "json"}',
    '#!jinja|json\n{"a": {"id": "{{ grains.id }}"}}',
    "#!yaml\nc: '{{ left alone }}'\n",
    "#!jinja | yaml\nd: {{ grains.os }}",
    '#jinja2: {"variable_start_string": "<<", "variable_end_string": ">>"}\nb: << grains.role >>\n',
    "#!py\ndef run():\n    return {'a': {'py': __grains__['id']}, 'c': [__salt__['grains.get']('os'), __env__, sls]}",
]

SITE_MODULE = (
    "def describe(word):\n    return [word, __grains__['os'], __salt__['grains.get']('role'), __opts__['site_name']]\n"
)
SITE_PILLAR = """
def ext_pillar(minion_id, pillar, *args, **kwargs):
    if kwargs.get("fail"):
        raise ValueError("the inventory is down")
    return {"ext": {"id": minion_id, "saw": list(pillar), "args": [list(args), kwargs], "os": __grains__["os"]}}
"""
