"""What holds for every declared option."""

from twisted.trial.unittest import SynchronousTestCase

from tmaster.config.loader import config_from_mapping, parse_option
from tmaster.config.manual import tables
from tmaster.config.model import sections
from tmaster.config.schema import BadValue, options_of
from tmaster.errors import ConfigError

SCALARS = [None, True, -1, 10**400, 1.5, float("nan"), float("inf"), "", "a", "(", "\0", "a{9999999999}", b"\xff"]
ODD_VALUES = [
    *SCALARS,
    set(),
    *([value] for value in SCALARS),
    *([[value]] for value in SCALARS),
    *({value: value} for value in SCALARS),
    *({"a": value} for value in SCALARS),
    *({"a": [value]} for value in SCALARS),
    *({"a": {value: [value]}} for value in SCALARS),
    *([{value: value}] for value in SCALARS),
    *([{"git": [{"a": [{value: value}]}]}] for value in SCALARS),
]
OPTIONS = [option for _, section in sections() for _, option in options_of(section)]


class EveryOptionTests(SynchronousTestCase):
    def test_an_odd_value_is_taken_or_refused_but_never_crashes(self):
        crashes = {}
        for option in OPTIONS:
            for value in ODD_VALUES:
                try:
                    parse_option(option, value)
                except BadValue:
                    continue
                except Exception as error:  # noqa: BLE001
                    crashes[".".join(option.path)] = f"{value!r:.60}: {error!r}"
        self.assertFalse(crashes)

    def test_the_loader_itself_bears_with_odd_values(self):
        names = "id root_dir cachedir log_dir log_file extension_modules utils_dirs append_domain environment tmaster"
        for value in (1.5, "\0", b"\xff", [None], {1: 1}):
            self.assertRaises(ConfigError, config_from_mapping, dict.fromkeys([*names.split(), None, 1], value))

    def test_each_is_in_the_manual_once(self):
        page = tables()
        for option in OPTIONS:
            self.assertEqual(page.count(f"\n| `{'.'.join(option.path)}` |"), 1, option.path)
            self.assertTrue(option.doc, option.path)
