"""What every MinionStore does. A test case supplies `make_store()`, which opens the same data each time."""

from tmaster.sansio.wire.codec import pack
from tmaster.storage.minions import NOTHING, Document, Update

ONE, TWO = pack({"number": 1}), pack({"number": 2, 7: b"\xff"})


class MinionStoreContract:
    def setUp(self):
        self.store = self.make_store()
        self.store.open()

    def write(self, minion="web", **documents):
        (versions,) = self.store.write(
            [Update(minion, {Document[name.upper()]: each for name, each in documents.items()})]
        )
        self.assertEqual(self.store.versions([minion]), [versions])
        return versions

    def test_an_unknown_minion_has_nothing(self):
        self.assertEqual(self.store.versions(["web"]), [NOTHING])
        self.assertEqual([self.store.read(document, ["web"]) for document in Document], [[None]] * len(Document))

    def test_documents_are_apart_and_last(self):
        contents = {document: pack({"kind": document.value}) for document in Document}
        self.store.write([Update("web", {document: content}) for document, content in contents.items()])
        self.setUp()
        for document, content in contents.items():
            self.assertEqual(self.store.read(document, ["db", "web"]), [None, content])
        self.assertEqual([self.store.holders(each) for each in (Document.MINE, Document.RESOURCES)], [["web"]] * 2)

    def test_versions_change_with_their_documents_only(self):
        first = self.write(grains=ONE, pillar=ONE, mine=ONE)
        self.assertEqual(self.write(grains=ONE, mine=ONE), first)
        second = self.write(pillar=TWO)
        self.assertEqual((second.facts == first.facts, second.mine == first.mine), (False, True))
        third = self.write(mine=TWO)
        self.assertEqual((third.facts == second.facts, third.mine == second.mine), (True, False))

    def test_deleting(self):
        before = self.write(grains=ONE, pillar=TWO, mine=ONE, former_key=ONE)
        self.assertNotEqual(self.write(grains=None), before)
        self.assertEqual(self.store.read(Document.GRAINS, ["web"]), [None])
        self.assertEqual(self.store.read(Document.PILLAR, ["web"]), [TWO])
        self.assertEqual(self.write(pillar=None, mine=None, former_key=None), NOTHING)
        self.assertEqual(self.store.holders(Document.FORMER_KEY), [])

    def test_a_batch_is_applied_in_order(self):
        self.store.write([Update("web", {Document.MINE: content}) for content in (ONE, None, TWO)])
        self.assertEqual(self.store.read(Document.MINE, ["web"]), [TWO])
