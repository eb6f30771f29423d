"""Renderers, tags and functions. `interop/` compares many more with stock Salt."""

import http.server
import os
import pwd
import shutil
import ssl
import subprocess
import threading
from unittest import mock

from tmaster.errors import TmasterError
from tmaster.worker.render import sources
from tmaster.worker.render.functions.network import default_routes

from ..fileserver.site import need
from .site import TOP, PillarTestCase, failed, write


class JinjaTests(PillarTestCase):
    def test_imports_see_each_minions_grains_and_keep_nothing(self):
        files = {
            "top.sls": "base: {'*': [app]}",
            "app/init.sls": """
                {% from './lib.jinja' import seen, me %}{% import_yaml 'data.yaml' as data %}
                {% do seen.append(1) %}{% do opts.nodegroups.update({grains.id: 1}) %}
                v: {{ [me, seen, data, opts.nodegroups, slspath] | json }}
            """,
            "app/lib.jinja": "{% set seen = [] %}{% set me = grains.id %}",
            "data.yaml": "mode: 0644\nid: {{ grains.id }}",
        }
        for id in ("web1", "web2"):
            self.assertEqual(self.pillar(files, id), {"v": [id, [1], {"id": id, "mode": 644}, {id: 1}, "app"]})

    def test_options_from_the_configuration_and_from_the_file(self):
        self.configure(jinja_sls_env={"variable_start_string": "${", "variable_end_string": "}"})
        self.assertEqual(self.rendered("a: ${ 1 + 1 }"), {"a": 2})
        self.assertEqual(self.rendered('#jinja2: {"variable_start_string": "@{"}\na: @{ 3 }'), {"a": 3})

    def test_the_log_names_the_file_and_line_but_quotes_no_source(self):
        self.write({"lib.jinja": "\n{% set x = nothing.y %}"})
        self.assertEqual(self.rendered("token: hunter2\n{% import 'lib.jinja' as l %}"), {"_errors": [failed("a")]})
        self.assertIn(f"{self.root}/lib.jinja:2: Jinja variable 'nothing' is undefined", self.log.text)
        self.assertNotIn("hunter2", self.log.text)

    def test_details_on_request(self):
        self.configure(pillar_safe_render_error=False)
        (error,) = self.rendered("a: 1\nb: {{ x }}")["_errors"]
        self.assertIn("'x' is undefined; line 2\n\n---\na: 1\nb: {{ x }}    <====", error)

    def test_an_undefined_name_inside_a_value_fails(self):
        for printed in ("{'k': x} | json", "[x] | json", "[x] | yaml", "x | tojson", "[x] | python", "x | yaml_encode"):
            self.assertEqual(self.rendered("a: {{ " + printed + " }}"), {"_errors": [failed("a")]}, printed)


class FilterTests(PillarTestCase):
    def test_filters_that_look_outside_run_for_each_pillar_even_on_constants(self):
        watched = self.dir / "watched"
        filters = ("file_hashsum", "is_empty", "is_text_file")
        looks = [f"'{watched}' | {name}" for name in filters] + [f"'{self.dir}/new' | which", "32 | random_str"]
        watched.write_text("")
        self.write({"top.sls": TOP, "a.sls": "".join(f"{n}: {{{{ {look} }}}}\n" for n, look in enumerate(looks))})
        first = self.pillar()
        watched.write_bytes(b"\0")
        (self.dir / "new").touch(0o755)
        second = self.pillar(id="web2")
        self.assertEqual([key for key in first if first[key] != second[key]], list(range(len(looks))))

    def test_the_rarer_ones(self):
        folder = write(self.dir / "some", {"a/text": "caf\xe9", "blob": b"\xff\xfe\x01a"})
        for expression, expected in {
            "{'a': [{'n': 1}, {'n': 2}]} | json_query('a[?n > `1`].n')": [2],
            "['web1', 'web2', 'db'] | map('check_whitelist_blacklist', ['*b?'], 'w.b2') | list": [True, False, False],
            "'61:62:63:64:65:66' | mac_str_to_bytes | base64_encode": "YWJjZGVm",
            "'02:00:00' | gen_mac is match('02:00:00(:[0-9A-F]{2}){3}$')": True,
            f"('{folder}' | list_files) | map('is_bin_file') | list": [False, False, False, True],
            "'2002/12/25' | strftime('%d.%m.')": "25.12.",
            "show_full_context().grains.id": "web1",
        }.items():
            self.assertEqual(self.value(expression), expected, expression)


class WithoutSaltTests(PillarTestCase):
    def assert_needs_salt(self, text, cause):
        self.assertEqual(self.rendered(text), {"_errors": [failed("a")]})
        self.assertRegex(self.log.text, cause + ".* set tmaster.salt_helper.enabled")

    def test_a_filter(self):
        self.assert_needs_salt("a: {{ {'b': 1} | xml }}", "filter .*xml")

    def test_an_argument(self):
        self.assert_needs_salt(
            "a: {{ salt['cmd.run']('true', umask='077') }}", "cmd.run.*unexpected keyword argument 'umask'"
        )

    def test_a_python_file(self):
        self.assert_needs_salt("#!py\nimport salt.utils.data\ndef run(): return {}", "imports salt")


class CommandTests(PillarTestCase):
    def test_runas(self):
        user = "nobody" if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name
        self.assertEqual(self.value(f"salt['cmd.run']('id -un', runas='{user}')"), user)
        self.assertEqual(self.rendered("a: {{ salt['cmd.run']('id', runas='no one') }}"), {"_errors": [failed("a")]})

    def test_the_shell_is_that_of_the_masters_environment(self):
        shell = write(self.dir, {"shell": "#!/bin/sh\necho mine"}) / "shell"
        shell.chmod(0o755)
        self.enterContext(mock.patch.dict(os.environ, SHELL=str(shell)))
        self.assertEqual(self.value("salt['cmd.shell']('true')", grains={"shell": "/bin/false"}), "mine")

    def test_success_retcodes(self):
        self.assertEqual(self.value("salt['cmd.retcode']('false', success_retcodes=[1])"), 0)


class RendererTests(PillarTestCase):
    def test_shebangs(self):
        self.assertEqual(self.rendered('#!jinja|json\n{"a": {{ 1 }}}'), {"a": 1})
        self.assertEqual(self.rendered("#!yaml\na: '{{ 1 }}'"), {"a": "{{ 1 }}"})
        self.assertEqual(self.rendered("#!py\ndef run(): return {'a': __salt__['grains.get']('id')}"), {"a": "web1"})
        self.assertEqual(self.rendered("#!jinja|nonesuch\na: {{ undefined }}"), {})

    def test_what_only_salt_has_is_an_error_that_names_it(self):
        for text, name in (("#!mako|yaml\na: 1", "mako"), ("a: {{ salt['vault.read']('x') }}", "vault.read")):
            self.assertEqual(self.rendered(text), {"_errors": [failed("a")]})
            self.assertRegex(self.log.text, f"{name}.* needs Salt")

    def test_a_blacklisted_renderer_is_skipped(self):
        self.configure(renderer_blacklist=["jinja"])
        self.assertEqual(self.rendered("a: '{{ 1 }}'"), {"a": "{{ 1 }}"})

    def test_site_modules_and_renderers(self):
        files = {
            "modules/grains.py": "def get(key): return __grains__['id'] + key",
            "renderers/loud.py": "def render(data, saltenv, sls, **kw): return {'a': data['a'].upper()}",
        }
        write(self.dir / "extmods", files)
        self.assertEqual(self.rendered("#!jinja|yaml|loud\na: {{ salt.grains.get('x') }}"), {"a": "WEB1X"})

    def test_one_file_with_given_variables(self):
        self.configure()
        write(self.dir, {"r/go.sls": "{% import_yaml 'n.yaml' as n %}a: {{ [data.x, n] | json }}", "r/n.yaml": "5"})
        render = self.area.service.render_file
        rendered = self.result(render(str(self.dir / "r/go.sls"), {"data": {"x": "{{ 7 * 7 }}"}}))
        self.assertEqual(rendered, {"a": ["{{ 7 * 7 }}", 5]})
        self.assertRaises(TmasterError, render("/no/such.sls", {}).send, None)


class GpgTests(PillarTestCase):
    def setUp(self):
        super().setUp()
        self.home = self.dir / "-g h"  # CVE-2020-16846: no shell, and no value that becomes an option.
        self.home.mkdir(0o700)
        gpg = [need("gpg"), "--homedir", self.home, "--batch", "--quiet"]
        self.addCleanup(subprocess.run, ["gpgconf", "--homedir", self.home, "--kill", "all"])
        key = ["--passphrase=", "--quick-generate-key", "p", "future-default", "default", "never"]
        subprocess.run([*gpg, *key], check=True, capture_output=True)
        sealed = subprocess.run([*gpg, "-aer", "p"], input=b"sesame\n", check=True, capture_output=True).stdout
        self.sealed = sealed.decode()
        self.text = "door: |\n  " + self.sealed.replace("\n", "\n  ")

    def test_renderer_cache_and_masking(self):
        self.configure(gpg_keydir=self.home)
        self.assertEqual(self.rendered("#!yaml|gpg\n" + self.text), {"door": "sesame"})
        path = os.environ["PATH"]
        self.addCleanup(os.environ.__setitem__, "PATH", path)
        os.environ["PATH"] = "/nowhere"
        self.assertEqual(self.pillar(), {"door": "sesame"})
        self.assertEqual(self.show(), {"door": "**********"})
        os.environ["PATH"] = path
        shutil.rmtree(self.home / "private-keys-v1.d")
        self.assertEqual(self.pillar(), {"_errors": [failed("a")]})

    def test_decrypt_pillar_and_the_override(self):
        self.configure(gpg_keydir=self.home, decrypt_pillar=["door"])
        self.assertEqual(self.rendered(self.text), {"door": "sesame"})
        self.assertEqual(self.rendered("", pillar_override={"door": self.sealed}), {"door": self.sealed})
        self.configure(gpg_keydir=self.home, ext_pillar=[{"gpg": {}}])
        self.assertEqual(self.pillar(pillar_override={"door": self.sealed}), {"door": self.sealed})
        self.configure(gpg_keydir=self.home, decrypt_pillar=["door"], tmaster={"pillar": {"override_last": False}})
        self.assertEqual(self.pillar(pillar_override={"door": self.sealed}), {"door": "sesame"})

    def test_a_value_that_does_not_open_fails_its_file_as_in_the_minions_release(self):
        self.write({"top.sls": TOP, "a.sls": "#!yaml|gpg\n" + self.text})
        kept, lost = {"door": self.sealed.rstrip("\n")}, {"_errors": [failed("a")]}
        for option, old, new in ((None, kept, lost), (True, lost, lost), (False, kept, kept)):
            self.configure(gpg_keydir=self.dir / "no-keys", gpg_decrypt_must_succeed=option)
            self.assertEqual([self.pillar(grains={"saltversion": v}) for v in ("3006.9", "3007.1")], [old, new])
        self.assertIn("It stays encrypted", self.log.text)


class Server(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if "gone" in self.path else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(f'["{self.path}", "{self.headers["Authorization"]}"]'.encode())

    def log_message(self, *args):
        pass


class FunctionTests(PillarTestCase):
    def serve(self, context=None):
        server = http.server.HTTPServer(("127.0.0.1", 0), Server)
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    def test_http(self):
        address = self.serve()
        answer = self.value(f"salt.http.query('http://u:p@{address}/', params={{'q': 'a b'}}, decode=True)")
        self.assertEqual(answer["dict"], ["/?q=a+b", "Basic dTpw"])
        self.assertEqual(self.value(f"salt.http.query('http://{address}/gone')")["status"], 404)
        self.assertEqual(self.value(f"salt.cp.get_url('http://{address}/x', None)"), '["/x", "None"]')
        self.assertEqual(self.value(f"salt.file.read(salt.cp.get_url('http://{address}/y'))"), '["/y", "None"]')

    def test_the_configured_proxy_is_used(self):
        """Only a proxy is sent the whole address."""
        self.enterContext(mock.patch.dict(os.environ, no_proxy="", NO_PROXY=""))
        address = self.serve()
        proxy = dict(zip(("proxy_host", "proxy_port"), address.split(":"), strict=True))
        for exempt, asked in (([], f"http://{address}/x"), (["127.0.0.1"], "/x")):
            self.configure(**proxy, no_proxy=exempt)
            self.assertEqual(self.value(f"salt.http.query('http://{address}/x', decode=True).dict[0]"), asked)

    def test_a_self_signed_server_is_refused(self):
        """CVE-2020-28972, CVE-2020-35662"""
        pem = self.dir / "server.pem"
        request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            [need("openssl"), *request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        url = f"https://{self.serve(context)}/"
        self.assertIn("CERTIFICATE_VERIFY_FAILED", self.value(f"salt.http.query('{url}')")["error"])
        self.assertEqual(list(self.value(f"salt.http.query('{url}', ca_bundle='{pem}')")), ["body"])

    def test_what_calls_out_is_run_afresh(self):
        counter = f"salt.cmd.shell('echo >> {self.dir}/n; wc -l < {self.dir}/n')"
        self.assertEqual([self.value(counter) for _ in range(3)], ["1", "2", "3"])

    def test_runners_and_the_file_server(self):
        self.configure()
        self.workers.workers.serve("runner", lambda asked: asked)
        asked = self.value("salt.saltutil.runner('mine.get', ['*', 'n=1'], fun='ip', saltenv='qa')")
        keywords = {"fun": "ip", "n": 1, "saltenv": "qa"}
        self.assertEqual(asked, {"fun": "mine.get", "arg": ["*"], "kwarg": keywords, "optional": ["saltenv"]})
        write(self.dir / "states", {"map.sls": "id: {{ grains.id }}"})
        self.assertEqual(self.value("salt.slsutil.renderer('salt://map.sls')"), {"id": "web1"})

    def test_functions_see_the_minions_id(self):
        calls = (
            "[salt.match.glob('web*'), salt.match.glob('boss*'), salt.match.glob('db*', 'db1'), ifelse('web*', 1, 2)]"
        )
        self.assertEqual(self.value(calls), [True, False, True, 1])
        self.assertEqual(self.value("salt.config.get('id')"), "web1")

    def test_a_minion_cannot_name_an_sdb_secret(self):
        address = "sdb://system/PATH"
        self.configure(system={"driver": "env"})
        calls = "[salt.config.get('saltenv'), salt.config.get('own'), salt.config.get('grains:own', merge='recurse')]"
        self.assertEqual(self.value(calls, saltenv=address, grains={"own": address}), [address] * 3)

    def test_cmd_safe_off_gives_a_shell_to_calls_that_do_not_say(self):
        calls = "[salt.cmd.run('echo a | tr a b'), salt.cmd.run('echo a | tr a b', python_shell=False)]"
        self.assertEqual(self.value(calls), ["a | tr a b"] * 2)
        self.configure(cmd_safe=False)
        self.assertEqual(self.value(calls), ["b", "a | tr a b"])

    def test_addresses(self):
        self.enterContext(mock.patch.dict(os.environ, PATH="/no/dig/here"))
        self.assertEqual(self.value("salt.dnsutil.A('127.0.0.1')"), ["127.0.0.1"])
        table = "Iface Destination Gateway Flags R U M Mask\neth0 00000000 0A00000A 0003 0 0 0 00000000\n"
        (route,) = default_routes("inet", table + "eth0 0000000A 00000000 0001 0 0 0 000000FF\n")
        self.assertEqual((route["gateway"], route["flags"], route["interface"]), ("10.0.0.10", "UG", "eth0"))


class FileTests(PillarTestCase):
    def test_as_people_save_them(self):
        clean = {
            "top.sls": "base:\n  '*':\n    - a\n",
            "a.sls": "#!jinja|yaml\n{% import_yaml 'd' as d %}\nv: {{ d }}\n",
        }
        clean["d"] = "é: |\n  one\n  two\nn: 1\n"
        for change in (
            lambda text: "\ufeff" + text,
            lambda text: text.replace("\n", "\r\n"),
            lambda text: text.replace("\n", "\r"),
            lambda text: text.rstrip("\n"),
            lambda text: text.replace(":\n", ":  \n").replace("yaml\n", "yaml \n"),
            lambda text: text.replace("- a\n", "- a\n  'web*':\ndev:\n"),
        ):
            pillar = self.pillar({name: change(text).encode() for name, text in clean.items()})
            self.assertEqual(pillar, {"v": {"é": "one\ntwo\n", "n": 1}})

    def test_mistakes_are_logged_with_file_line_and_cause(self):
        for content, message in {
            b"a:\n\tb: 1": "a.sls:2: a tab",
            b"a: 1\na: 2": "a.sls:2: the key 'a' appears twice",
            "a: 1\nb: é".encode("latin-1"): "a.sls:2: the file is not UTF-8 text",
            "a: 1".encode("utf-16"): "a.sls:1: the file is not UTF-8 text",
            b"a: 1\n{% if %}": "a.sls:2: Jinja syntax error",
        }.items():
            self.assertEqual(self.rendered(content), {"_errors": [failed("a")]})
            self.assertIn(message, self.log.text)

    def test_edits_count_at_once_whatever_is_cached(self):
        self.patch(sources, "SETTLE_NANOSECONDS", -1_000_000_000)
        self.write({"top.sls": "base: {'*': ['d.*']}", "d/a.sls": "a: 1"})
        self.assertEqual([self.pillar() for _ in range(3)], [{"a": 1}] * 3)
        self.assertEqual(self.pillar({"d/a.sls": "a: 22"}), {"a": 22})
        self.write({"d/e/b.sls": "b: 1"})
        os.utime(self.root / "d", ns=(1, 1))
        self.assertEqual(self.pillar(), {"a": 22, "b": 1})

    def test_a_fresh_file_is_read_again_even_if_stat_says_the_same(self):
        self.patch(sources, "_signature", lambda status: (1, 1, 1, status.st_ctime_ns // 10**12))
        self.assertEqual([self.rendered(f"a: {n}") for n in range(3)], [{"a": 0}, {"a": 1}, {"a": 2}])

    def test_reloaded_roots(self):
        self.assertEqual(self.rendered("a: 1"), {"a": 1})
        self.configure(pillar_roots={"base": [write(self.dir / "new", {"top.sls": TOP, "a.sls": "a: 2"})]})
        self.assertEqual(self.pillar(), {"a": 2})

    def test_ten_megabytes_and_the_limit(self):
        text = "".join(f"k{number}: {'x' * 5000}\n" for number in range(2000)).encode()
        self.assertEqual(len(self.rendered(text)), 2000)
        self.configure(tmaster={"limits": {"pillar_bytes": 1000}})
        self.assertEqual(self.pillar(), {"_errors": [failed("a")]})
        (error,) = self.rendered("a: {{ 'x' * 2000 }}")["_errors"]
        self.assertIn("tmaster.limits.pillar_bytes", error)
