"""Requests that salt-api takes."""

from suites.harness import Lab, equal

from .setup import noted, parity, reacting, rest_api


@parity.scenario()
def api_empty_form_arg_is_no_argument(lab: Lab) -> None:
    with rest_api(lab, "arg", "one") as (_, post):
        equal(post("/", "client=local&tgt=one&fun=test.ping&arg="), {"return": [{"one": True}]})


@parity.scenario()
def api_reports_a_listed_id_that_has_no_key(lab: Lab) -> None:
    """Whatever stands for the silent one, the caller must see that it did not run the job."""
    with rest_api(lab, "listed", "one") as (_, post):
        found = post("/", [{"client": "local", "tgt": ["one", "typo"], "tgt_type": "list", "fun": "test.ping"}])
        equal(sorted(found["return"][0]), ["one", "typo"], "the ids in the answer")


@parity.scenario()
def hook_event_names_the_senders_address(lab: Lab) -> None:
    text = """
        record:
          runner.note.keep:
            - args:
              - name: sender
              - value: {{ data['headers'].get('Remote-Addr') | json }}
    """
    with rest_api(lab, "hook", **reacting(lab, "salt/netapi/hook/deploy", text)) as (site, post):
        lab.eventually(lambda: (post("/hook/deploy", {"build": 7}), noted(site, "sender")))
        equal(noted(site, "sender"), "127.0.0.1", "the header Remote-Addr")


@parity.scenario()
def api_runner_passes_over_a_stray_tgt(lab: Lab) -> None:
    """A client that puts `tgt` into every request."""
    with rest_api(lab, "stray") as (_, post):
        found = post("/", [{"client": "runner", "fun": "jobs.lookup_jid", "jid": "20200102030405060708", "tgt": "*"}])
        equal(found, {"return": [{}]})
