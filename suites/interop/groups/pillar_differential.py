"""Generated pillar trees give the same values, key order and errors in stock Salt's compiler and in tmaster's."""

import json
import shlex
import shutil
from pathlib import Path

from suites.harness import Failure, Group, Lab, Skip, write_tree
from suites.interop import differential
from suites.interop.differential.generate import Case

TREES = 300
SECONDS = 900
SCRIPTS = Path(differential.__file__).parent

group = Group("differential", lambda lab: lab)


def generate(lab: Lab) -> list[Path]:
    home = lab.dir / "gpg"
    home.mkdir(mode=0o700)
    gpg = ("gpg", "--homedir", home, "--batch", "--quiet")
    lab.run(*gpg, "--passphrase=", "--quick-generate-key", "pillar", "future-default", "default", "never").expect()
    plain = write_tree(lab.dir, {"plain": "open sesame\n"}) / "plain"
    sealed = lab.run(*gpg, "--armor", "--output=-", "--recipient=pillar", "--encrypt", plain).expect().stdout
    folders = [lab.dir / "cases" / str(seed) for seed in range(TREES)]
    for seed, folder in enumerate(folders):
        Case(folder, seed, home, sealed).generate()
    return folders


def first_difference(stock: object, ours: object, where: str = "") -> str | None:
    if isinstance(stock, dict) and isinstance(ours, dict) and list(stock) == list(ours):
        return next(filter(None, (first_difference(stock[key], ours[key], f"{where}[{key}]") for key in stock)), None)
    if isinstance(stock, dict) and isinstance(ours, dict):
        return f"the keys of pillar{where} are {list(ours)}, and in stock {list(stock)}"
    return None if json.dumps(stock) == json.dumps(ours) else f"pillar{where} is {ours}, and in stock {stock}"


@group.scenario()
def generated_trees_compile_alike(lab: Lab) -> None:
    if not lab.options.master_command or lab.line != "3008":
        raise Skip("it compares tmaster with Salt 3008")
    launcher = shutil.which(shlex.split(lab.options.master_command)[0])
    if launcher is None:
        raise Failure("the master's command was not found")
    folders = generate(lab)
    pythons = {"stock": lab.stock("python"), "ours": Path(launcher).with_name("python")}
    running = [
        lab.spawn([python, SCRIPTS / f"{side}.py", lab.dir / f"{side}.json", *folders], as_caller=side == "ours")
        for side, python in pythons.items()
    ]
    for process in running:
        process.finish(SECONDS).expect()
    stock, ours = (json.loads((lab.dir / f"{side}.json").read_text()) for side in pythons)
    found = [f"seed {seed}: {text}" for seed in stock if (text := first_difference(stock[seed], ours[seed]))]
    if found:
        raise Failure(f"{len(found)} of {TREES} trees differ:\n" + "\n".join(found[:10]))
    whole = sum("'_errors'" not in pillar and len(pillar) > 3 for pillar in stock.values())
    if whole < TREES // 4:
        raise Failure(f"only {whole} trees compile without errors, so the comparison says little")
