from twisted.trial.unittest import SynchronousTestCase

from tmaster.fleet.keys.rotation import Rotation

FLEET = [f"m{number}" for number in range(20)]


class SettlingTests(SynchronousTestCase):
    def wave(self, signing_in, seconds):
        rotation = Rotation()
        rotation.rotated(FLEET)
        rotation.published(set(FLEET), 0)
        for minion in signing_in:
            rotation.handed_out(minion, seconds)
        return rotation

    def assert_settles_at(self, rotation, moment):
        self.assertEqual([rotation.has_settled(moment - 0.1), rotation.has_settled(moment + 0.1)], [False, True])

    def test_a_quick_wave_is_over_at_once_and_other_sign_ins_do_not_prolong_it(self):
        rotation = self.wave(FLEET, 2)
        rotation.handed_out("m1", 2.2)
        self.assert_settles_at(rotation, 2.3)

    def test_a_straggler_is_awaited_briefly_and_a_crowd_until_it_could_ask_again(self):
        self.assert_settles_at(self.wave(FLEET[1:], 1), 4)
        self.assert_settles_at(self.wave(FLEET[10:], 1), 7)

    def test_a_slow_wave_lasts_while_sign_ins_are_repeated_but_not_for_ever(self):
        rotation = self.wave(FLEET, 5)
        self.assert_settles_at(rotation, 11)
        for second in range(6, 100):
            rotation.handed_out("m1", second)
        self.assert_settles_at(rotation, 65)
