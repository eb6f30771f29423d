from twisted.trial.unittest import SynchronousTestCase

from tmaster.runtime.cache import Cache, SizedCache


class CacheTests(SynchronousTestCase):
    def test_cache_drops_what_was_used_least_recently(self):
        cache = Cache(10)
        cache.put("a", 1, 4)
        cache.put("b", 2, 4)
        cache.get("a")
        self.assertEqual(cache.put("c", 3, 4), [2])
        self.assertEqual(cache.put("d", 4, 99), [1, 3])

    def test_sized_cache_counts_the_entries_themselves(self):
        cache = SizedCache(1000)
        for key in "abcd":
            cache.put(key, key, 0)
        self.assertEqual([cache.get(key) for key in "abcd"], [None, "b", "c", "d"])

    def test_value_too_large_for_a_sized_cache_drops_only_the_one_it_replaces(self):
        cache = SizedCache(1000)
        cache.put("a", "old", 1)
        cache.put("b", "other", 1)
        cache.put("a", "new", 1000)
        self.assertEqual(cache.items(), [("b", "other")])
