"""The dashboard and the alert rules, on a real Prometheus that scrapes a real master."""

import json
import re
import shutil
import urllib.request

import yaml

from suites.cluster.postgres import Postgres
from suites.harness import Group, Lab, Site, Skip, contains, equal, write_tree
from suites.harness.stock import CHECKOUT
from tests.ports import LOOPBACK, free_port

RULES, DASHBOARD = (CHECKOUT / "packaging/monitoring" / name for name in ("alerts.yml", "dashboard.json"))
TOKEN = "a-token-that-opens-only-the-metrics"

monitoring = Group("monitoring", lambda lab: lab)


@monitoring.scenario()
def every_query_fits_the_real_metrics(lab: Lab) -> None:
    if not (promtool := shutil.which("promtool")):
        raise Skip("Prometheus is not installed")
    lab.run(promtool, "check", "rules", RULES).expect()
    web, server = free_port(), f"{LOOPBACK}:{free_port()}"
    ours = {"database": Postgres().start().url(), "web": {"port": web, "metrics_token": TOKEN}}
    site = Site(lab, auto_accept=True, tmaster=ours)
    write_tree(site.master.states, {"motd": "hello"})
    site.master.start()
    scrape = {"job_name": "tmaster", "authorization": {"credentials": TOKEN}}
    scrape |= {"scrape_interval": "1s", "static_configs": [{"targets": [f"{LOOPBACK}:{web}"]}]}
    config = {"global": {"evaluation_interval": "1s"}, "rule_files": [str(RULES)], "scrape_configs": [scrape]}
    write_tree(lab.dir, {"prometheus.yml": json.dumps(config)})
    flags = f"--config.file={lab.dir}/prometheus.yml", f"--storage.tsdb.path={lab.dir}/series"
    lab.spawn([str(shutil.which("prometheus")), *flags, f"--web.listen-address={server}"])
    site.enrol(site.minion("web"))
    site.ask("web", "cp.get_file_str", "salt://motd")

    def found(query: str) -> bool:
        query = query.replace("$instance", ".*").replace("$__rate_interval", "1m")
        return bool(lab.run(promtool, "query", "instant", "-o", "json", f"http://{server}", query).expect().json())

    request = urllib.request.Request(f"http://{LOOPBACK}:{web}/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
    with urllib.request.urlopen(request) as reply:
        declared = re.findall(r"^# TYPE (\w+)", reply.read().decode(), re.MULTILINE)
    alerts = [rule["expr"] for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
    panels = [target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]]
    for name in re.findall(r"tmaster_\w+", " ".join(alerts + panels)):
        contains(declared, re.sub("_(bucket|count)$", "", name), "the metrics")
    for query in panels:
        if "refused" not in query and "failures" not in query:  # A sound master has no such series.
            lab.eventually(lambda query=query: equal(found(query), True, f"whether {query} has data"))
        else:
            found(query)
    equal([query for query in alerts if found(query)], [], "the alerts of a sound master")
    site.master.stop()
    lab.eventually(lambda: equal(found('ALERTS{alertname="TmasterDown"}'), True, "whether the stop is noticed"))
